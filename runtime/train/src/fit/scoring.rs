//! The loss and the metrics of one batch.

use candle_core::{DType, Result, Tensor};
use kale_nn::{count_correct, onto};

use crate::roles::Score;
use crate::{failure, nn, scalar};

/// A mean that a batch adds to its epoch, while that is still on the device.
pub(super) struct Mean {
    name: String,
    sum: Tensor,
    count: usize,
}

/// Waits for the device, if there is one.
pub(super) fn read(means: &[Mean]) -> Result<Vec<(&str, f64)>> {
    means.iter().map(|it| Ok((&*it.name, it.sum.to_scalar::<f64>()? / it.count as f64))).collect()
}

#[derive(Default)]
pub(super) struct Scoring {
    /// The cross-entropy, if absent.
    pub loss: Option<Score>,
    pub metrics: Vec<(String, Score)>,
}

impl Scoring {
    /// `targets` are checked where they are, so for those on the host nothing is read from a device.
    pub fn score(&self, outputs: &Tensor, targets: &Tensor) -> Result<(Tensor, Vec<Mean>)> {
        let apply =
            |score: &Score, outputs| score(outputs, &onto(targets, Tensor::device(outputs))?);
        let mean = |name: &str, sum, count| Mean { name: name.into(), sum, count };
        let loss = match &self.loss {
            Some(loss) => apply(loss, outputs)?,
            None => nn::loss::cross_entropy(outputs, &labels(outputs, targets)?)?,
        };
        let mut means = vec![mean("loss", scalar("the loss", &loss)?, 1)];
        let outputs = &outputs.detach();
        if classifies(outputs, targets) && self.metrics.iter().all(|(name, _)| name != "accuracy") {
            let correct = count_correct(outputs, targets)?;
            means.push(mean("accuracy", correct, targets.elem_count()));
        }
        for (name, metric) in &self.metrics {
            let value = scalar(&format!("the metric `{name}`"), &apply(metric, outputs)?)?;
            means.push(mean(name, value, 1));
        }
        Ok((loss, means))
    }
}

/// Only shapes and types decide this. If the labels did, an epoch's accuracy would be that of some of its batches.
fn classifies(scores: &Tensor, targets: &Tensor) -> bool {
    targets.dtype().is_int()
        && matches!(*scores.dims(), [rows, classes] if classes > 1 && targets.dims() == [rows])
}

/// The targets as `u32` class numbers, if they are such and `scores` has a column for each.
fn labels(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    if !targets.dtype().is_int() || targets.rank() != 1 {
        return Err(failure(format!(
            "the cross-entropy needs one class number of an integer type for each input, not {:?} of shape {:?}. \
             Convert them with `to_dtype`, or choose another loss with `.loss(…)`",
            targets.dtype(),
            targets.dims()
        )));
    }
    let numbers = targets.to_dtype(DType::I64)?.to_vec1::<i64>()?;
    let (lowest, highest) =
        numbers.iter().fold((0, 0), |(low, high), &each| (each.min(low), each.max(high)));
    if lowest < 0 {
        return Err(failure(format!("labels number the classes from 0, but one is {lowest}")));
    }
    if !matches!(*scores.dims(), [rows, classes] if rows == numbers.len() && classes as i64 > highest)
    {
        return Err(failure(format!(
            "the model must give a score for each class, in the shape [{}, {}], but it gave {:?}",
            numbers.len(),
            highest.saturating_add(1),
            scores.dims()
        )));
    }
    Tensor::from_iter(numbers.into_iter().map(|label| label as u32), targets.device())
}
