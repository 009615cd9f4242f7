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

use super::buckets::{self, Parameters, Summed, flatten, or_zeros, row_type, scatter};
use super::collectives::digest;
use super::{Contribution, Worker};
use crate::variables;

/// Below this many elements, a separate all-reduce costs more time than the overlap saves.
const LARGE: usize = 16 << 10;

/// How the description of each all-reduce of gradients names them.
pub(super) const GRADIENTS: &str = "the gradients of the parameters";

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
        let means = self.average(weights, Contribution::of_loss(loss, weight, false)?)?;
        Ok(means.map(|means| means.gradients).unwrap_or_default())
    }

    /// Replaces the gradient of each of `weights` with its mean over all workers.
    ///
    /// If a parameter has no gradient, the error names the parameter.
    pub fn average_gradients(&mut self, weights: &VarMap, gradients: &mut GradStore) -> Result<()> {
        variables::gradients_of(&variables::parameters(weights)?, gradients)?;
        let means = self.average(weights, Contribution::of_gradients(std::mem::take(gradients)))?;
        *gradients = means.map(|means| means.gradients).unwrap_or_default();
        Ok(())
    }

    /// Returns `None` if no worker had data. A parameter that no worker has used gets no gradient.
    pub(crate) fn average(&mut self, weights: &VarMap, own: Contribution) -> Result<Option<Means>> {
        let parameters = variables::parameters(weights)?;
        self.recent_weights.add(weights);
        self.steps_with_data += usize::from(own.has_data);
        match self.size() {
            1 => average_alone(&parameters, own),
            _ => self.average_with_others(&parameters, own),
        }
    }

    fn average_with_others(
        &mut self,
        parameters: &Parameters,
        mut own: Contribution,
    ) -> Result<Option<Means>> {
        let what = format!("{GRADIENTS} {}", digest(parameters, |_, _| {}));
        let (early, late): (Vec<_>, Vec<_>) = parameters.iter().cloned().partition(|(_, it)| {
            self.is_on_device() || (it.dtype() == DType::F32 && it.elem_count() >= LARGE)
        });
        let capacity = if self.is_on_device() { self.bucket_capacity } else { 0 };
        let sizes = early.iter().map(|(_, parameter)| parameter.elem_count());
        let buckets = buckets::split(sizes, capacity).into_iter();
        let buckets = Vec::from_iter(buckets.map(|members| &early[members]));
        let held = self.held.get(&what).cloned().unwrap_or_default();
        let Summed { sums, sent, grown } =
            self.sum_buckets(&what, parameters, &buckets, &held, &mut own)?;
        let mut gradients = own.gradients;

        // For each bucket, append whether more gradients arrived after the bucket was ready, and the
        // bucket's position in rank 0's sending order. For each parameter, append whether it is used.
        let mut notes = vec![own.weight, own.loss, f64::from(own.has_data)];
        for (index, bucket) in buckets.iter().enumerate() {
            let has_rest = grown.contains(&index)
                || bucket.iter().any(|(_, parameter)| gradients.get(parameter).is_some());
            let place = sent.iter().position(|&each| each == index).filter(|_| self.rank() == 0);
            notes.extend([f64::from(has_rest), place.unwrap_or(0) as f64]);
        }
        notes.extend(parameters.iter().map(|(_, it)| f64::from(own.used.contains(&it.id()))));
        let notes = self.sum_notes(&what, notes, &late, &mut gradients)?;
        let (of_buckets, users) = notes[3..].split_at(2 * buckets.len());
        let (total, of_buckets) = (notes[0], Vec::from_iter(of_buckets.chunks(2)));
        if notes[2] == 0.0 {
            return Ok(None);
        }
        if total == 0.0 {
            return weightless(parameters).map(Some);
        }

        let has_rest = |index: usize| of_buckets[index][0] > 0.0;
        for (index, bucket) in buckets.iter().enumerate() {
            let mut sum = sums[&index].clone();
            if has_rest(index) && !held.contains(&index) {
                let rest = flatten(&or_zeros(bucket, &gradients)?, row_type(bucket))?;
                let what = format!("the rest of {}", buckets::describe(bucket, &what));
                sum = (sum + self.sum(&what, rest)?)?;
            }
            scatter(&divide(sum, total)?, bucket, &mut gradients)?;
        }
        for ((_, parameter), _) in parameters.iter().zip(users).filter(|(_, users)| **users == 0.0)
        {
            gradients.remove(parameter);
        }
        let mut order = Vec::from_iter(0..buckets.len());
        // A held bucket would delay all that follow it.
        order.sort_by_key(|&index| (has_rest(index), of_buckets[index][1] as usize));
        self.held.insert(what.clone(), order.iter().copied().filter(|&it| has_rest(it)).collect());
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
        pieces.extend(or_zeros(late, gradients)?);
        let sums = self.sum(what, flatten(&pieces, row_type(late))?)?;
        let notes = sums.narrow(0, 0, count)?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
        let sums = sums.narrow(0, count, sums.elem_count() - count)?;
        scatter(&divide(sums, notes[0])?, late, gradients)?;
        Ok(notes)
    }
}

fn average_alone(parameters: &Parameters, mut own: Contribution) -> Result<Option<Means>> {
    let total = own.weight;
    if total == 0.0 {
        return own.has_data.then(|| weightless(parameters)).transpose();
    }
    // The gradients of a single batch are the means already.
    let only = own.pending.as_mut().filter(|(_, weight)| *weight == total);
    let divisor = only.map_or(total, |(_, weight)| {
        *weight = 1.0;
        1.0
    });
    own.backward()?;
    own.check_used(parameters)?;
    for (_, parameter) in parameters.iter().filter(|_| divisor != 1.0) {
        if let Some(sum) = own.gradients.remove(parameter) {
            own.gradients.insert(parameter, (sum.detach() / divisor)?);
        }
    }
    Ok(Some(Means { gradients: own.gradients, loss: own.loss / total, has_weight: true }))
}

fn weightless(parameters: &Parameters) -> Result<Means> {
    let mut gradients = GradStore::default();
    for (_, parameter) in parameters {
        gradients.insert(parameter, parameter.zeros_like()?);
    }
    Ok(Means { gradients, loss: 0.0, has_weight: false })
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
