//! Averaging gradients that stay on their device, while the backward pass still runs.
//!
//! Parameters are grouped into buckets, and each bucket is summed on another thread as soon as its
//! layers have handed their gradients over. A bucket's members follow from names and sizes alone,
//! so a restart sums the same numbers together. Only the order of the buckets is learnt.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Sender};
use std::thread;

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, TensorId, Var};
use kale_collective::{Reduction, Values};

use super::Worker;
use super::collectives::digest;
use super::gradients::{Means, Parameters, Part};
use super::route::Route;
use crate::{failure, nn, variables};

/// The most elements in a bucket of several parameters: 4 MiB of `f32`.
pub(super) const CAPACITY: usize = 1 << 20;

/// Splits parameters of these `sizes` into runs of at most `capacity` elements, or of one parameter.
fn split(sizes: impl IntoIterator<Item = usize>, capacity: usize) -> Vec<Range<usize>> {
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

impl Worker {
    /// As [`Worker::average`]. `weight` and `loss` are this worker's.
    pub(super) fn average_in_buckets(
        &mut self,
        route: &Route,
        parameters: &Parameters,
        part: Part<'_>,
        (weight, loss): (f64, f64),
    ) -> Result<Option<Means>> {
        let what = format!("the gradients of the parameters {}", digest(parameters, |_, _| {}));
        let sizes = parameters.iter().map(|(_, parameter)| parameter.elem_count());
        let buckets = split(sizes, self.bucket_capacity).into_iter();
        let buckets = &Vec::from_iter(buckets.map(|members| &parameters[members]));
        let (mut gradients, sums, sent) = self.sum_buckets(route, &what, buckets, part)?;

        // The host knows these numbers, so they go by the ring: for each bucket, whether more came
        // after it had left, and when rank 0 had it ready.
        let mut notes = vec![weight, weight * loss];
        for (index, bucket) in buckets.iter().enumerate() {
            let has_rest = bucket.iter().any(|(_, parameter)| gradients.get(parameter).is_some());
            let place = sent.iter().position(|&each| each == index).filter(|_| self.rank() == 0);
            notes.extend([f64::from(has_rest), place.unwrap_or(0) as f64]);
        }
        self.collective(|group| group.all_reduce(&what, Values::F64(&mut notes), Reduction::Sum))?;
        let (total, of_buckets) = (notes[0], Vec::from_iter(notes[2..].chunks(2)));
        if total == 0.0 {
            return Ok(None);
        }

        for (index, bucket) in buckets.iter().enumerate() {
            let mut sum = sums[&index].clone();
            if of_buckets[index][0] > 0.0 {
                let rest = bucket.iter().map(|(_, parameter)| {
                    gradients.remove(parameter).map_or_else(|| parameter.zeros_like(), Ok)
                });
                let rest = flatten(&rest.collect::<Result<Vec<_>>>()?)?;
                let what = format!("the rest of bucket {index} of {what}");
                sum = (sum + self.sum_by(route, &what, rest)?)?;
            }
            let (means, mut start) = ((sum / total)?, 0);
            for (_, parameter) in *bucket {
                let mean = means.narrow(0, start, parameter.elem_count())?;
                let mean = mean.reshape(parameter.shape())?.to_dtype(parameter.dtype())?;
                gradients.insert(parameter, mean);
                start += parameter.elem_count();
            }
        }
        let mut order = Vec::from_iter(0..buckets.len());
        order.sort_by_key(|&index| of_buckets[index][1] as usize);
        self.orders.insert(what, order);
        Ok(Some(Means { gradients, loss: notes[1] / total }))
    }

    /// The sum of a flat tensor, which may be overwritten.
    pub(super) fn sum_by(&mut self, route: &Route, what: &str, values: Tensor) -> Result<Tensor> {
        let sum = route.sum(&mut *self.communicator, what, values, self.settings.timeout)?;
        self.heed(sum)
    }

    /// Gives what is left of the gradients, the buckets' sums, and the order in which those were ready.
    fn sum_buckets(
        &mut self,
        route: &Route,
        what: &str,
        buckets: &[&Parameters],
        part: Part<'_>,
    ) -> Result<(GradStore, HashMap<usize, Tensor>, Vec<usize>)> {
        // All workers must keep to one order. That of the last step is the best guess.
        let backwards = || (0..buckets.len()).rev().collect();
        let order = self.orders.get(what).cloned().unwrap_or_else(backwards);
        let (group, timeout) = (&mut *self.communicator, self.settings.timeout);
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
                match route.sum(group, &format!("bucket {index} of {what}"), values, timeout)? {
                    Ok(sum) => sums.insert(index, sum),
                    Err(error) => return Ok(Err(error)),
                };
            }
            Ok(Ok(sums))
        };
        let (own, sums) = thread::scope(|scope| {
            let summer = scope.spawn(sum_in_order);
            let own = fill(buckets, part, sender);
            (own, summer.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let ((gradients, sent), sums) = (own?, sums?);
        Ok((gradients, self.heed(sums)?, sent))
    }
}

/// Works out this worker's gradients, and sends each bucket once. What has been sent is not in the
/// result, which also has the order of the sending.
fn fill(
    buckets: &[&Parameters],
    part: Part<'_>,
    sender: Sender<(usize, Tensor)>,
) -> Result<(GradStore, Vec<usize>)> {
    let id = |(_, parameter): &(String, Var)| parameter.id();
    let homes = buckets.iter().enumerate();
    let homes: HashMap<TensorId, usize> =
        homes.flat_map(|(index, bucket)| bucket.iter().map(move |it| (id(it), index))).collect();
    let send = |index: usize, from: &mut GradStore| -> Result<()> {
        let values = flatten(&variables::gradients_of(buckets[index], from)?)?;
        buckets[index].iter().for_each(|(_, parameter)| drop(from.remove(parameter)));
        // If the other thread has failed, it has the error.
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
                    send(index, &mut gradients)?;
                    sent.push(index);
                }
                Ok(())
            })?;
            gradients.extend(rest)?;
        }
        Part::Gradients(given) => gradients = given,
        Part::Nothing => {
            for (_, parameter) in buckets.iter().copied().flatten() {
                gradients.insert(parameter, parameter.zeros_like()?);
            }
        }
    }
    let unsent = Vec::from_iter((0..buckets.len()).filter(|index| !sent.contains(index)));
    // So that one error names every parameter without a gradient.
    let members = Vec::from_iter(unsent.iter().flat_map(|&index| buckets[index]).cloned());
    variables::gradients_of(&members, &gradients)?;
    unsent.iter().try_for_each(|&index| send(index, &mut gradients))?;
    Ok((gradients, [sent, unsent].concat()))
}

/// All elements in one row of `f32` or `f64`, which shares its memory with nothing.
pub(super) fn flatten(pieces: &[Tensor]) -> Result<Tensor> {
    let needs_f64 = pieces.iter().any(|piece| piece.dtype() == DType::F64);
    let dtype = if needs_f64 { DType::F64 } else { DType::F32 };
    let rows = pieces.iter().map(|piece| piece.detach().flatten_all()?.to_dtype(dtype));
    match &rows.collect::<Result<Vec<_>>>()?[..] {
        [only] => only.force_contiguous(),
        rows => Tensor::cat(rows, 0),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn small_neighbours_share_a_bucket_and_a_large_parameter_has_its_own() {
        assert_eq!(super::split([3, 7, 1, 25, 2, 2], 10), [0..2, 2..3, 3..4, 4..6]);
    }
}
