//! All-reduce of gradients, overlapped with the backward pass.
//!
//! Parameters are grouped into buckets, and each bucket is summed on another thread as soon as its
//! layers have reported their gradients. A bucket's members depend only on names and sizes, so a
//! restart sums the same values together. Only the order of the buckets is learnt at run time.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Sender};
use std::thread;

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, TensorId, Var};

use super::gradients::Part;
use super::{Worker, route};
use crate::{failure, nn, variables};

pub(super) type Parameters = [(String, Var)];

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
    /// This worker's gradients that are not included in any sum.
    pub gradients: GradStore,
    /// Each bucket's sum, as a flat tensor.
    pub sums: HashMap<usize, Tensor>,
    /// The buckets, in the order in which they were ready.
    pub sent: Vec<usize>,
}

impl Worker {
    /// The sum of a flat tensor, which may be overwritten.
    pub(super) fn sum(&mut self, what: &str, values: Tensor) -> Result<Tensor> {
        let (route, timeout) = (self.route.as_ref(), self.settings.timeout);
        let sum = route::sum(route, &mut *self.communicator, what, values, timeout)?;
        self.check_link(sum)
    }

    /// Computes the gradients of `parameters`, and sums the gradients in `buckets` over all
    /// workers.
    pub(super) fn sum_buckets(
        &mut self,
        what: &str,
        parameters: &Parameters,
        buckets: &[&Parameters],
        part: Part<'_>,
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
        let can_overlap =
            matches!(part, Part::Loss(..) | Part::UnreadLoss(..)) && !buckets.is_empty();
        let fill = || fill(parameters, buckets, part, sender);
        let (own, sums) = match can_overlap {
            false => (fill(), sum_in_order()),
            true => thread::scope(|scope| {
                let summer = scope.spawn(sum_in_order);
                (fill(), summer.join().unwrap_or_else(|panic| resume_unwind(panic)))
            }),
        };
        let ((gradients, sent), sums) = (own?, sums?);
        Ok(Summed { gradients, sums: self.check_link(sums)?, sent })
    }
}

/// Computes this worker's gradients, and sends each bucket once. Returns the gradients that were
/// not sent, and the order in which the buckets were sent.
fn fill(
    parameters: &Parameters,
    buckets: &[&Parameters],
    part: Part<'_>,
    sender: Sender<(usize, Tensor)>,
) -> Result<(GradStore, Vec<usize>)> {
    let id = |(_, parameter): &(String, Var)| parameter.id();
    let homes = buckets.iter().enumerate();
    let homes: HashMap<TensorId, usize> =
        homes.flat_map(|(index, bucket)| bucket.iter().map(move |it| (id(it), index))).collect();
    let send = |index: usize, from: &mut GradStore, is_handed_over: bool| -> Result<()> {
        let dtype = row_type(buckets[index]);
        let values = match &variables::gradients_of(buckets[index], from)?[..] {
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
    let (mut gradients, mut sent) = (GradStore::default(), Vec::new());
    match part {
        Part::Loss(loss, weight) | Part::UnreadLoss(loss, weight) => {
            let rest = nn::backward_with(&(loss * weight)?, |variable: &Tensor, piece: Tensor| {
                let sum = gradients.get(variable).map_or(Ok(piece.clone()), |it| it + piece)?;
                gradients.insert(variable, sum);
                if let Some(&index) = homes.get(&variable.id())
                    && !sent.contains(&index)
                    && buckets[index].iter().all(|(_, member)| gradients.get(member).is_some())
                {
                    send(index, &mut gradients, true)?;
                    sent.push(index);
                }
                Ok(())
            })?;
            gradients.extend(rest)?;
        }
        Part::Gradients(given) => gradients = given,
        Part::Weightless | Part::Nothing => gradients = zeros(parameters)?,
    }
    // Check all unsent parameters at once, so that one error names every parameter without a
    // gradient.
    let is_here = |it: &&(String, Var)| homes.get(&id(it)).is_none_or(|home| !sent.contains(home));
    let here = Vec::from_iter(parameters.iter().filter(is_here).cloned());
    variables::gradients_of(&here, &gradients)?;
    let unsent = Vec::from_iter((0..buckets.len()).filter(|index| !sent.contains(index)));
    unsent.iter().try_for_each(|&index| send(index, &mut gradients, false))?;
    Ok((gradients, [sent, unsent].concat()))
}

pub(super) fn zeros(parameters: &Parameters) -> Result<GradStore> {
    let mut gradients = GradStore::default();
    for (_, parameter) in parameters {
        gradients.insert(parameter, parameter.zeros_like()?);
    }
    Ok(gradients)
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
