//! A custom loss that reports no weight, in a step of several batches.
//!
//! Such a loss need not be a mean over examples, so the workers' own losses may not add up to the
//! loss of the global batch. The workers therefore exchange their outputs. Each worker computes the
//! loss of the global batch, and its gradient with respect to that worker's own outputs.
//! Batches whose gradients are accumulated are never together, so there the loss must be a mean.

use candle_core::{DType, Device, Result, Tensor, Var};

use super::predictions::{Form, Predictions};
use crate::roles::Score;
use crate::{Worker, failure, number};

/// The limit on the outputs of all workers together. Larger outputs would take longer to exchange
/// than the gradients.
pub(super) const MOST_BYTES: usize = 64 << 20;
const WHAT: &str = "the loss";

/// This worker's part of the loss and its weight, if the worker has examples. This call is
/// collective.
pub(super) fn of(
    worker: &mut Worker,
    loss: &Score,
    own: Option<&Predictions>,
    most_bytes: usize,
) -> Result<Option<(Tensor, f64)>> {
    let outline = own.map(|it| (it.form(), it.bytes(), it.examples()));
    let outlines: Vec<(Option<Form>, usize, usize)> =
        worker.gather_values("the outputs' shapes", &outline)?.into_iter().flatten().collect();
    let alone = |own: &Predictions| loss.apply(WHAT, &own.outputs, &own.targets);
    if outlines.len() <= 1 {
        return own.map(alone).transpose();
    }
    let can_join = outlines.iter().all(|(form, ..)| form.is_some() && *form == outlines[0].0);
    // A worker with a single example cannot check the loss without the other workers' examples.
    let is_worth_it = outlines.iter().map(|it| it.1).sum::<usize>() <= most_bytes
        || outlines.iter().all(|it| it.2 == 1);
    if !(can_join && is_worth_it) {
        let mut tried = own.filter(|it| it.form().is_some()).cloned();
        if outlines.iter().all(|it| it.2 == 1) {
            let all = exchange(worker, own)?.into_iter().flatten();
            let all = Predictions::cropped_alike(&Vec::from_iter(all));
            tried = all.and_then(|all| Predictions::joined(&all).ok());
        }
        let own_is_mean = tried.map_or(Ok(true), |it| is_mean(loss, &it))?;
        if worker.gather_values("the check of the loss", &own_is_mean)?.contains(&false) {
            return Err(not_a_mean());
        }
        return own.map(alone).transpose();
    }

    let all = exchange(worker, own)?;
    let Some(own) = own else { return Ok(None) };
    let device = own.outputs.device();
    let mut parts = Vec::new();
    for (rank, part) in all.iter().enumerate().filter_map(|(rank, it)| Some((rank, it.as_ref()?))) {
        let copy = part.copied_to(device)?;
        let outputs = if rank == worker.rank() { own.outputs.clone() } else { copy.outputs };
        parts.push(Predictions { outputs, targets: copy.targets });
    }
    let (whole, examples) = alone(&Predictions::joined(&parts)?)?;
    // The workers' gradients will be averaged by example count, but here they must be summed.
    // Rescale the gradient without changing the loss's value.
    let own_examples = own.examples() as f64;
    let change = ((&whole - whole.detach())? * (examples / own_examples))?;
    Ok(Some(((whole.detach() + change)?, own_examples)))
}

/// Fails if the loss is found not to be a mean over examples. A batch of one example is checked
/// together with `earlier`, the last such batch.
pub(super) fn check_accumulated(
    loss: &Score,
    own: &Predictions,
    earlier: &mut Option<Predictions>,
) -> Result<()> {
    let mut tried = own.form().map(|_| own.clone());
    if tried.is_some() && own.examples() == 1 {
        let earlier = earlier.replace(own.copied_to(own.outputs.device())?);
        let both = earlier.and_then(|earlier| Predictions::cropped_alike(&[earlier, own.clone()]));
        tried = both.and_then(|both| Predictions::joined(&both).ok());
    }
    match tried.map_or(Ok(true), |it| is_mean(loss, &it))? {
        true => Ok(()),
        false => Err(failure(
            "the loss is not a mean over examples, so accumulated gradients would differ from those of one larger \
             batch. If it is a mean over something else, such as the tokens that are not masked, return \
             `(loss, weight)` with their number as the weight. Otherwise remove `.accumulate_gradients(…)`",
        )),
    }
}

/// Each worker's predictions, on the CPU.
fn exchange(worker: &mut Worker, own: Option<&Predictions>) -> Result<Vec<Option<Predictions>>> {
    worker.gather_values("the outputs", &own.map(|own| own.copied_to(&Device::Cpu)).transpose()?)
}

/// In a mean over n examples, each example has 1/n of the gradient that it would have alone.
fn is_mean(loss: &Score, all: &Predictions) -> Result<bool> {
    let gradient = |part: &Predictions| {
        let outputs = Var::from_tensor(&part.outputs.detach())?;
        let found = loss.apply(WHAT, &outputs, &part.targets)?.0.backward()?.remove(&outputs);
        found.map_or_else(|| outputs.zeros_like(), Ok)?.detach().to_dtype(DType::F64)
    };
    let alone = gradient(&all.part(0, 1)?)?;
    let among_all = (gradient(all)?.narrow(0, 0, alone.dim(0)?)? * all.examples() as f64)?;
    let size = |it: &Tensor| number(WHAT, &it.abs()?.max_all()?);
    let tolerance = all.tolerance(1e-4);
    let (difference, scale) = (size(&(&alone - &among_all)?)?, size(&among_all)?);
    // Near a perfect fit, a gradient is a difference of numbers near 1, with their rounding error.
    // A mean over an example's pixels or tokens divides that error by their number.
    let floor = 0.01 * all.examples() as f64 / all.targets.elem_count() as f64;
    let is_alike =
        difference <= tolerance * (scale + floor) && !number(WHAT, &alone.sum_all()?)?.is_nan();
    // A gradient that is NaN for the whole batch gets its own error later.
    Ok(is_alike || number(WHAT, &among_all.sum_all()?)?.is_nan())
}

fn not_a_mean() -> candle_core::Error {
    failure(format!(
        "the loss is not a mean over examples, so several workers would take other steps than one. Their outputs \
         differ in shape or exceed {} MiB, so the loss cannot be computed over all of them. If it is a mean over \
         something else, such as the tokens that are not masked, return `(loss, weight)` with their number as the \
         weight. Otherwise use one worker or smaller batches",
        MOST_BYTES >> 20
    ))
}
