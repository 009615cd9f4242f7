//! All-reduce of gradients, overlapped with the backward pass.
//!
//! Parameters are grouped into buckets, and each bucket is summed on another thread as soon as its
//! layers have reported their gradients. A bucket's members depend only on names and sizes, so a
//! restart sums the same values together. Each step learns from the previous one in which order the
//! buckets are ready, and which are [held](Held).

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Sender};
use std::thread;

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, TensorId, Var};

use super::{Contribution, Worker, route};
use crate::{failure, variables};

pub(super) type Parameters = [(String, Var)];

/// For each set of parameters, the buckets that wait for the end of the backward pass, because in
/// the previous step a worker had more gradients for them after they were ready. All workers hold
/// the same buckets. Holding changes the rounding of a sum, so a checkpoint records them.
pub(super) type Held = BTreeMap<String, Vec<usize>>;

/// The most elements in a bucket of several parameters: 4 MiB of `f32`.
pub(super) const CAPACITY: usize = 1 << 20;

/// Splits parameters of these `sizes` into runs of at most `capacity` elements, or of one
/// parameter.
pub(super) fn split(sizes: impl IntoIterator<Item = usize>, capacity: usize) -> Vec<Range<usize>> {
    let (mut buckets, mut filled) = (Vec::<Range<usize>>::new(), 0);
    for (index, size) in sizes.into_iter().enumerate() {
        match buckets.last_mut().filter(|_| filled + size <= capacity) {
            Some(last) => (last.end, filled) = (index + 1, filled + size),
            None => {
                buckets.push(index..index + 1);
                filled = size;
            }
        }
    }
    buckets
}

/// Describes `bucket`, which is part of `what`, for messages.
pub(super) fn describe(bucket: &Parameters, what: &str) -> String {
    let more = if bucket.len() > 1 { " and its neighbours" } else { "" };
    format!("`{}`{more} among {what}", bucket[0].0)
}

/// A backward pass whose buckets have been summed.
pub(super) struct Summed {
    /// Each bucket's sum, as a flat tensor.
    pub sums: HashMap<usize, Tensor>,
    /// The buckets, in the order in which they were sent.
    pub sent: Vec<usize>,
    /// The held buckets that got more gradients after they were ready.
    pub grown: Vec<usize>,
}

impl Worker {
    /// The sum of a flat tensor, which may be overwritten.
    pub(super) fn sum(&mut self, what: &str, values: Tensor) -> Result<Tensor> {
        let (route, timeout) = (self.route.as_ref(), self.settings.timeout);
        let sum = route::sum(route, &mut *self.communicator, what, values, timeout)?;
        self.check_link(sum)
    }

    /// Computes the gradients of `parameters`, and sums the gradients in `buckets` over all
    /// workers. `own` keeps the gradients that are not included in any sum.
    pub(super) fn sum_buckets(
        &mut self,
        what: &str,
        parameters: &Parameters,
        buckets: &[&Parameters],
        held: &[usize],
        own: &mut Contribution,
    ) -> Result<Summed> {
        // All workers must use the same order. The previous step's order is the best guess.
        let backwards = || (0..buckets.len()).rev().collect();
        let order = self.orders.get(what).cloned().unwrap_or_else(backwards);
        let (route, timeout) = (self.route.as_ref(), self.settings.timeout);
        let group = &mut *self.communicator;
        let (sender, ready) = mpsc::channel();
        let sum_in_order = move || -> Result<kale_collective::Result<_>> {
            let (mut waiting, mut sums) = (HashMap::new(), HashMap::new());
            for index in order {
                let values = loop {
                    if let Some(values) = waiting.remove(&index) {
                        break values;
                    }
                    waiting
                        .extend([ready.recv().map_err(|_| failure("the backward pass failed"))?]);
                };
                match route::sum(route, group, &describe(buckets[index], what), values, timeout)? {
                    Ok(sum) => sums.insert(index, sum),
                    Err(error) => return Ok(Err(error)),
                };
            }
            Ok(Ok(sums))
        };
        let can_overlap = own.pending.is_some() && !buckets.is_empty();
        let fill = || fill(parameters, buckets, held, own, sender);
        let (filled, sums) = match can_overlap {
            false => (fill(), sum_in_order()),
            true => thread::scope(|scope| {
                let summer = scope.spawn(sum_in_order);
                (fill(), summer.join().unwrap_or_else(|panic| resume_unwind(panic)))
            }),
        };
        let ((sent, grown), sums) = (filled?, sums?);
        Ok(Summed { sums: self.check_link(sums)?, sent, grown })
    }
}

/// Computes this worker's gradients, and sends each bucket once. Returns [`Summed::sent`] and
/// [`Summed::grown`].
fn fill(
    parameters: &Parameters,
    buckets: &[&Parameters],
    held: &[usize],
    own: &mut Contribution,
    sender: Sender<(usize, Tensor)>,
) -> Result<(Vec<usize>, Vec<usize>)> {
    let id = |(_, parameter): &(String, Var)| parameter.id();
    let homes = buckets.iter().enumerate();
    let homes: HashMap<TensorId, usize> =
        homes.flat_map(|(index, bucket)| bucket.iter().map(move |it| (id(it), index))).collect();
    let send = |index: usize, from: &mut GradStore, is_handed_over: bool| -> Result<()> {
        let dtype = row_type(buckets[index]);
        let values = match &or_zeros(buckets[index], from)?[..] {
            // A CPU layer keeps no reference to the gradient that it reports, so no copy is needed.
            [only] if is_handed_over && only.device().is_cpu() && only.dtype() == dtype => {
                only.flatten_all()?
            }
            pieces => flatten(pieces, dtype)?,
        };
        buckets[index].iter().for_each(|(_, parameter)| drop(from.remove(parameter)));
        // If the receiving thread has failed, that thread reports the error.
        let _ = sender.send((index, values));
        Ok(())
    };
    // Adding to a gradient gives a tensor with a new id.
    let versions = |index: usize, gradients: &GradStore| {
        Vec::from_iter(buckets[index].iter().map(|(_, it)| gradients.get(it).map(Tensor::id)))
    };
    let mut when_ready = HashMap::new();
    // A gradient may also be left from an earlier batch of the step, and then it is incomplete.
    let (mut reported, mut sent) = (HashSet::new(), Vec::new());
    own.backward_with(|variable, gradients| {
        reported.insert(variable);
        if let Some(&index) = homes.get(&variable)
            && !sent.contains(&index)
            && buckets[index].iter().all(|member| reported.contains(&id(member)))
        {
            if held.contains(&index) {
                when_ready.entry(index).or_insert_with(|| versions(index, gradients));
            } else {
                send(index, gradients, true)?;
                sent.push(index);
            }
        }
        Ok(())
    })?;
    own.check_used(parameters)?;
    when_ready.retain(|&index, earlier| *earlier != versions(index, &own.gradients));
    let unsent = Vec::from_iter((0..buckets.len()).filter(|index| !sent.contains(index)));
    unsent.iter().try_for_each(|&index| send(index, &mut own.gradients, false))?;
    Ok(([sent, unsent].concat(), when_ready.into_keys().collect()))
}

/// Each parameter's gradient, or zeros if it has none.
pub(super) fn or_zeros(parameters: &Parameters, gradients: &GradStore) -> Result<Vec<Tensor>> {
    let found = variables::any_gradients_of(parameters, gradients)?.into_iter().zip(parameters);
    found.map(|(gradient, (_, it))| gradient.map_or_else(|| it.zeros_like(), Ok)).collect()
}

/// The dtype in which these gradients are summed. It depends only on the parameters, which are the
/// same on all workers.
pub(super) fn row_type(parameters: &Parameters) -> DType {
    let needs_f64 = parameters.iter().any(|(_, parameter)| parameter.dtype() == DType::F64);
    if needs_f64 { DType::F64 } else { DType::F32 }
}

/// Concatenates all elements into a flat tensor that shares no memory with `pieces`.
pub(super) fn flatten(pieces: &[Tensor], dtype: DType) -> Result<Tensor> {
    let rows = pieces.iter().map(|piece| piece.detach().flatten_all()?.to_dtype(dtype));
    match &rows.collect::<Result<Vec<_>>>()?[..] {
        [only] => only.force_contiguous(),
        rows => Tensor::cat(rows, 0),
    }
}

/// The reverse of [`flatten`]: the pieces of `row` become the gradients of `parameters`.
pub(super) fn scatter(row: &Tensor, parameters: &Parameters, into: &mut GradStore) -> Result<()> {
    let mut start = 0;
    for (_, parameter) in parameters {
        let piece = row.narrow(0, start, parameter.elem_count())?.reshape(parameter.shape())?;
        into.insert(parameter, piece.to_dtype(parameter.dtype())?);
        start += parameter.elem_count();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn small_neighbours_share_a_bucket_and_a_large_parameter_has_its_own() {
        assert_eq!(super::split([3, 7, 1, 25, 2, 2], 10), [0..2, 2..3, 3..4, 4..6]);
    }
}
