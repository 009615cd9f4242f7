//! Outputs that do not have a row for each example, as when a model returns its own loss.
//!
//! Such outputs cannot be concatenated, so their losses and metrics are averaged by example count.
//! This is correct only for a mean over examples, which is checked by running the model on two
//! parts of a batch.

use candle_core::{ModuleT, Result, Tensor};

use super::predictions::Predictions;
use super::scoring::describe;
use crate::roles::Score;
use crate::{failure, number};

/// Whether to check the batch with this number, from 1. Checks become rarer, because each check
/// runs the model twice.
pub(super) fn is_due(number: usize, batch: &Predictions) -> bool {
    (number <= 8 || number.is_power_of_two()) && batch.form().is_none()
}

/// Fails if one of `scores` is found not to be a mean over the examples of this batch.
pub(super) fn check(
    model: &dyn ModuleT,
    inputs: &Tensor,
    Predictions { outputs, targets }: &Predictions,
    scores: &[(String, Score)],
) -> Result<()> {
    let examples = targets.dims().first().copied().unwrap_or(0);
    if scores.is_empty() || examples < 2 || inputs.dims().first() != Some(&examples) {
        return Ok(());
    }
    // Each score of a range of examples, times that range's fraction of the batch.
    let shares = |first, count| -> Result<Vec<f64>> {
        let part = |it: &Tensor| it.narrow(0, first, count)?.contiguous();
        let (outputs, targets) = (model.forward_t(&part(inputs)?, false)?.detach(), part(targets)?);
        let share = |(name, score): &(String, Score)| {
            let value = score.apply(&describe(name), &outputs, &targets)?.0;
            Ok(number(name, &value)? * count as f64 / examples as f64)
        };
        scores.iter().map(share).collect()
    };
    let cut = examples.div_ceil(3);
    let (Ok(whole), Ok(head), Ok(tail)) =
        (shares(0, examples), shares(0, cut), shares(cut, examples - cut))
    else {
        return Ok(());
    };
    let tolerance = if outputs.dtype().size_in_bytes() < 4 { 2e-2 } else { 1e-3 };
    let differs = |a: f64, b: f64| b.is_nan() || (a - b).abs() > tolerance * (a.abs() + 0.01);
    for (at, (name, _)) in scores.iter().enumerate().filter(|(at, _)| whole[*at].is_finite()) {
        // A stochastic model also differs between two identical calls, which is not an error.
        if differs(whole[at], head[at] + tail[at]) && shares(0, examples)?[at] == whole[at] {
            return Err(failure(format!(
                "{} is not a mean over examples, and the model's outputs have no row for each example, so it \
                 cannot be computed over several batches. If it is a mean over something else, such as the tokens \
                 that are not masked, return `(value, weight)` with their number as the weight",
                describe(name)
            )));
        }
    }
    Ok(())
}
