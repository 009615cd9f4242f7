//! Evaluating a classifier.

use candle_core::{ModuleT, Result, Tensor};

use crate::failure;
use crate::labels::{class_numbers, count_correct};

/// Bounds the memory that the activations take.
const BATCH: usize = 250;

/// The fraction of `inputs` for which the model scores the correct label highest.
pub fn accuracy(model: &dyn ModuleT, inputs: &Tensor, labels: &Tensor) -> Result<f64> {
    let count = inputs.dims().first().copied().unwrap_or(0);
    // Require at least two classes, because a single score would always be the highest.
    let needed =
        class_numbers(labels, count, u32::MAX as usize)?.into_iter().fold(1, usize::max) + 1;
    let (inputs, mut correct) = (inputs.detach(), 0.0);
    for start in (0..count).step_by(BATCH) {
        let rows = BATCH.min(count - start);
        let part = |all: &Tensor| all.narrow(0, start, rows)?.contiguous();
        let scores = model.forward_t(&part(&inputs)?, false)?;
        if !matches!(*scores.dims(), [given, classes] if given == rows && classes >= needed) {
            return Err(failure(format!(
                "accuracy needs a score for each class, in the shape [{rows}, {needed}], but the model gave {:?}",
                scores.dims()
            )));
        }
        correct += count_correct(&scores, &part(labels)?)?.to_scalar::<f64>()?;
    }
    Ok(correct / count as f64)
}
