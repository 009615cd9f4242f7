//! Outputs that do not have a row for each example, as when a model returns its own loss.
//!
//! Such outputs cannot be concatenated, so their losses and metrics are averaged by example count.
//! This is correct only for a mean over examples, which is checked by running the model on two
//! parts of a batch.

use candle_core::{Result, Tensor};

use super::predictions::Predictions;
use super::scoring::{adds_up, describe, share};
use crate::roles::Score;
use crate::{Batch, BatchModel, failure};

/// Whether to check the batch with this number, from 1. Checks become rarer, because each check
/// runs the model twice.
pub(super) fn is_due(number: usize, batch: &Predictions) -> bool {
    (number <= 8 || number.is_power_of_two()) && batch.form().is_none()
}

/// Fails if one of `scores` is found not to be a mean over the examples of this batch.
pub(super) fn check(
    model: &dyn BatchModel,
    inputs: &Batch,
    batch: &Predictions,
    scores: &[(String, Score)],
) -> Result<()> {
    let examples = batch.examples();
    if scores.is_empty() || examples < 2 {
        return Ok(());
    }
    // Each score of a range of examples, times that range's fraction of the batch.
    let shares = |first, count| -> Result<Vec<f64>> {
        let rows = |it: &Tensor| it.narrow(0, first, count)?.contiguous();
        let outputs = model.forward_batch(&inputs.try_map(rows)?, false)?.detach();
        let part = Predictions { outputs, targets: rows(&batch.targets)? };
        scores.iter().map(|(name, score)| share(name, score, &part, examples)).collect()
    };
    let cut = examples.div_ceil(3);
    let (Ok(whole), Ok(head), Ok(tail)) =
        (shares(0, examples), shares(0, cut), shares(cut, examples - cut))
    else {
        return Ok(());
    };
    for (at, (name, _)) in scores.iter().enumerate().filter(|(at, _)| whole[*at].is_finite()) {
        let is_mean = adds_up(head[at] + tail[at], whole[at], batch.tolerance(1e-3));
        // A stochastic model also differs between two identical calls, which is not an error.
        if !is_mean && shares(0, examples)?[at] == whole[at] {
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
