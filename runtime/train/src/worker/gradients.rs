//! Averaging gradients over the workers.
//!
//! Most gradients are summed in [buckets](super::buckets) while the backward pass still runs. On
//! the CPU each large parameter is its own bucket, which needs no copy, and the small parameters
//! share one all-reduce at the end. On a GPU all parameters are in buckets. Which values are summed
//! together never depends on timing, so the result is bitwise reproducible.

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor};
use candle_nn::VarMap;
use kale_collective::{Reduction, Values};
use kale_nn::with_values_mut;

use super::Worker;
use super::buckets::{self, Parameters, Summed, flatten, row_type, scatter};
use super::collectives::digest;
use crate::{nn, variables};

/// Below this many elements, a separate all-reduce costs more time than the overlap saves.
const LARGE: usize = 16 << 10;

/// One worker's contribution to a step.
pub(crate) enum Part<'a> {
    /// A mean loss, and its weight.
    Loss(&'a Tensor, f64),
    /// Like `Loss`, but the mean loss is not reported if it would have to be read from a GPU.
    UnreadLoss(&'a Tensor, f64),
    Gradients(GradStore),
    /// The worker has data, but its total weight is 0.
    Weightless,
    /// The worker has no data, but must still take part in the collective calls.
    Nothing,
}

/// The weighted means over all workers.
pub(crate) struct Means {
    pub gradients: GradStore,
    pub loss: f64,
    /// Whether the total weight is above 0. Otherwise the gradients and the loss are 0.
    pub has_weight: bool,
}

impl Worker {
    /// Returns the gradients of `loss`, with the gradients of `weights` averaged over all workers.
    /// Any optimiser can use the result.
    ///
    /// Gradients that the layers of `kale::nn` have finished are summed while the rest are
    /// computed. If a parameter has no gradient, the error names the parameter.
    pub fn backward(&mut self, weights: &VarMap, loss: &Tensor) -> Result<GradStore> {
        self.backward_weighted(weights, loss, 1.0)
    }

    /// As [`Worker::backward`], where this worker's loss is a mean with the total `weight`, such as
    /// its number of tokens. The loss of a worker whose weight is 0 is ignored.
    pub fn backward_weighted(
        &mut self,
        weights: &VarMap,
        loss: &Tensor,
        weight: f64,
    ) -> Result<GradStore> {
        let means = self.average(weights, Part::UnreadLoss(loss, weight))?;
        Ok(means.map(|means| means.gradients).unwrap_or_default())
    }

    /// Replaces the gradient of each of `weights` with its mean over all workers.
    ///
    /// If a parameter has no gradient, the error names the parameter.
    pub fn average_gradients(&mut self, weights: &VarMap, gradients: &mut GradStore) -> Result<()> {
        variables::gradients_of(&variables::parameters(weights)?, gradients)?;
        let means = self.average(weights, Part::Gradients(std::mem::take(gradients)))?;
        *gradients = means.map(|means| means.gradients).unwrap_or_default();
        Ok(())
    }

    /// Returns `None` if no worker had data.
    pub(crate) fn average(&mut self, weights: &VarMap, part: Part<'_>) -> Result<Option<Means>> {
        let parameters = variables::parameters(weights)?;
        self.recent_weights.add(weights);
        let part = match part {
            Part::Loss(_, weight) | Part::UnreadLoss(_, weight)
                if crate::checked_weight("the loss", weight)? == 0.0 =>
            {
                Part::Weightless
            }
            other => other,
        };
        let (weight, loss) = match &part {
            Part::UnreadLoss(loss, weight) if self.is_on_device() => {
                crate::scalar("the loss", loss).map(|_| (*weight, f64::NAN))?
            }
            Part::Loss(loss, weight) | Part::UnreadLoss(loss, weight) => {
                (*weight, crate::number("the loss", loss)?)
            }
            Part::Gradients(_) => (1.0, f64::NAN),
            Part::Weightless | Part::Nothing => (0.0, 0.0),
        };
        self.steps_with_data += usize::from(!matches!(part, Part::Nothing));
        if self.size() == 1 {
            let gradients = match part {
                Part::Loss(loss, _) | Part::UnreadLoss(loss, _) => nn::backward(loss)?,
                Part::Gradients(gradients) => gradients,
                Part::Weightless => buckets::zeros(&parameters)?,
                Part::Nothing => return Ok(None),
            };
            variables::gradients_of(&parameters, &gradients)?;
            return Ok(Some(Means { gradients, loss, has_weight: weight > 0.0 }));
        }
        self.average_with_others(&parameters, part, weight, loss)
    }

    /// `weight` and `loss` are this worker's.
    fn average_with_others(
        &mut self,
        parameters: &Parameters,
        part: Part<'_>,
        weight: f64,
        loss: f64,
    ) -> Result<Option<Means>> {
        let what = format!("the gradients of the parameters {}", digest(parameters, |_, _| {}));
        let (early, late): (Vec<_>, Vec<_>) = parameters.iter().cloned().partition(|(_, it)| {
            self.is_on_device() || (it.dtype() == DType::F32 && it.elem_count() >= LARGE)
        });
        let capacity = if self.is_on_device() { self.bucket_capacity } else { 0 };
        let sizes = early.iter().map(|(_, parameter)| parameter.elem_count());
        let buckets = buckets::split(sizes, capacity).into_iter();
        let buckets = Vec::from_iter(buckets.map(|members| &early[members]));
        let has_data = !matches!(part, Part::Nothing);
        let Summed { mut gradients, sums, sent } =
            self.sum_buckets(&what, parameters, &buckets, part)?;

        // For each bucket, append whether more gradients arrived after the bucket was sent, and the
        // bucket's position in rank 0's sending order.
        let mut notes = vec![weight, weight * loss, f64::from(has_data)];
        for (index, bucket) in buckets.iter().enumerate() {
            let has_rest = bucket.iter().any(|(_, parameter)| gradients.get(parameter).is_some());
            let place = sent.iter().position(|&each| each == index).filter(|_| self.rank() == 0);
            notes.extend([f64::from(has_rest), place.unwrap_or(0) as f64]);
        }
        let notes = self.sum_notes(&what, notes, &late, &mut gradients)?;
        let (total, of_buckets) = (notes[0], Vec::from_iter(notes[3..].chunks(2)));
        if notes[2] == 0.0 {
            return Ok(None);
        }
        if total == 0.0 {
            let gradients = buckets::zeros(parameters)?;
            return Ok(Some(Means { gradients, loss: 0.0, has_weight: false }));
        }

        for (index, bucket) in buckets.iter().enumerate() {
            let mut sum = sums[&index].clone();
            if of_buckets[index][0] > 0.0 {
                let rest = bucket.iter().map(|(_, parameter)| {
                    gradients.remove(parameter).map_or_else(|| parameter.zeros_like(), Ok)
                });
                let rest = flatten(&rest.collect::<Result<Vec<_>>>()?, row_type(bucket))?;
                let what = format!("the rest of {}", buckets::describe(bucket, &what));
                sum = (sum + self.sum(&what, rest)?)?;
            }
            scatter(&divide(sum, total)?, bucket, &mut gradients)?;
        }
        let mut order = Vec::from_iter(0..buckets.len());
        order.sort_by_key(|&index| of_buckets[index][1] as usize);
        self.orders.insert(what, order);
        Ok(Some(Means { gradients, loss: notes[1] / total, has_weight: true }))
    }

    /// Sums `notes` over the ring. The gradients of `late` share that all-reduce, and are replaced
    /// with their sums divided by the sum of the first note.
    fn sum_notes(
        &mut self,
        what: &str,
        mut notes: Vec<f64>,
        late: &Parameters,
        gradients: &mut GradStore,
    ) -> Result<Vec<f64>> {
        if late.is_empty() {
            let values = Values::F64(&mut notes);
            self.collective(|group| group.all_reduce(what, values, Reduction::Sum))?;
            return Ok(notes);
        }
        let count = notes.len();
        let mut pieces = vec![Tensor::new(notes, self.device())?];
        pieces.extend(variables::gradients_of(late, gradients)?);
        let sums = self.sum(what, flatten(&pieces, row_type(late))?)?;
        let notes = sums.narrow(0, 0, count)?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
        let sums = sums.narrow(0, count, sums.elem_count() - count)?;
        scatter(&divide(sums, notes[0])?, late, gradients)?;
        Ok(notes)
    }
}

/// Divides `sum` by `total`, possibly in place.
fn divide(sum: Tensor, total: f64) -> Result<Tensor> {
    if !sum.device().is_cpu() || sum.dtype() != DType::F32 {
        return sum / total;
    }
    let scale = total.recip() as f32;
    with_values_mut(&sum, |values| values.iter_mut().for_each(|value| *value *= scale))?;
    Ok(sum)
}
