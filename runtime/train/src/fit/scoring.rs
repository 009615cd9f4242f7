//! The loss and the metrics of one batch.

use candle_core::{DType, Result, Tensor};

use super::predictions::Predictions;
use crate::nn::loss::Classes;
use crate::roles::{Averaging, Score};
use crate::{failure, number, scalar};

pub(super) const LOSS: &str = "loss";

/// A batch's mean for the epoch's metrics, with the value still on the device.
pub(super) struct Mean {
    name: String,
    value: Tensor,
    weight: f64,
}

impl Mean {
    pub fn new(name: &str, (value, weight): &(Tensor, f64)) -> Result<Mean> {
        Ok(Mean { name: name.into(), value: scalar(name, value)?, weight: *weight })
    }
}

/// Each mean's name, value and weight. On a GPU, this call synchronises with the device.
pub(super) fn read(means: &[Mean]) -> Result<Vec<(&str, f64, f64)>> {
    means.iter().map(|it| Ok((&*it.name, it.value.to_scalar()?, it.weight))).collect()
}

#[derive(Default)]
pub(crate) enum Loss {
    #[default]
    CrossEntropy,
    Nll,
    Other(Score),
}

#[derive(Default)]
pub(super) struct Scoring {
    pub loss: Loss,
    pub classes: Classes,
    pub metrics: Vec<(String, Score)>,
}

impl Scoring {
    /// The loss, unless it is known to be a mean.
    pub fn unknown_loss(&self) -> Option<&Score> {
        match &self.loss {
            Loss::Other(score) if score.averaging == Averaging::Unknown => Some(score),
            _ => None,
        }
    }

    /// The metrics that are not known to be means.
    pub fn unknown_metrics(&self) -> Vec<(String, Score)> {
        self.metrics.iter().filter(|it| it.1.averaging == Averaging::Unknown).cloned().collect()
    }

    /// The loss and its weight. Labels on the host are checked there, with no device
    /// synchronisation.
    pub fn loss(&self, Predictions { outputs, targets }: &Predictions) -> Result<(Tensor, f64)> {
        match &self.loss {
            Loss::Other(score) => score.apply("the loss", outputs, targets),
            Loss::Nll => self.classes.nll(outputs, self.labels(outputs, targets)?),
            Loss::CrossEntropy => {
                self.classes.cross_entropy(outputs, self.labels(outputs, targets)?)
            }
        }
    }

    /// The metrics that are means.
    pub fn means(&self, Predictions { outputs, targets }: &Predictions) -> Result<Vec<Mean>> {
        let (outputs, mut means) = (&outputs.detach(), Vec::new());
        if self.classifies(outputs, targets) && self.metrics.iter().all(|it| it.0 != "accuracy") {
            let mut classes = Classes { weights: None, ..self.classes };
            if let (Loss::Other(_), None) = (&self.loss, classes.ignore_index) {
                // An out-of-range label can only be a label that the custom loss ignores.
                let (labels, count) =
                    (kale_nn::to_vec(&targets.to_dtype(DType::I64)?)?, outputs.dim(1)?);
                classes.ignore_index =
                    labels.into_iter().find(|it| !(0..count as i64).contains(it));
            }
            means.push(Mean::new("accuracy", &classes.accuracy(outputs, targets)?)?);
        }
        for (name, metric) in self.metrics.iter().filter(|it| it.1.averaging == Averaging::Mean) {
            means.push(Mean::new(name, &metric.apply(&describe(name), outputs, targets)?)?);
        }
        Ok(means)
    }

    /// Whether to report an accuracy. Only shapes and types decide this. If the label values did,
    /// an epoch's accuracy would cover only some of its batches.
    fn classifies(&self, scores: &Tensor, targets: &Tensor) -> bool {
        // With a custom loss, a sequence of labels may hold padding that only that loss recognises.
        let are_labels = targets.rank() == 1 || !matches!(self.loss, Loss::Other(_));
        let has_classes = matches!(scores.dims(), [rows @ .., (2..)] if rows == targets.dims());
        targets.dtype().is_int() && are_labels && has_classes
    }

    /// Returns `targets` if they are class indices and `scores` has a column for each class.
    fn labels<'a>(&self, scores: &Tensor, targets: &'a Tensor) -> Result<&'a Tensor> {
        if !targets.dtype().is_int() {
            return Err(failure(format!(
                "the loss needs class numbers of an integer type, not {:?} of shape {:?}. \
                 Convert them with `to_dtype`, or choose another loss with `.loss(…)`",
                targets.dtype(),
                targets.dims()
            )));
        }
        let mut numbers = kale_nn::to_vec::<i64>(&targets.to_dtype(DType::I64)?)?;
        numbers.retain(|&number| Some(number) != self.classes.ignore_index);
        let (lowest, highest) =
            numbers.iter().fold((0, 0), |(low, high), &each| (each.min(low), each.max(high)));
        if lowest < 0 {
            return Err(failure(format!(
                "labels number the classes from 0, but one is {lowest}. If it marks padding, add `.ignore_index({lowest})`"
            )));
        }
        if !matches!(scores.dims(), [rows @ .., classes] if rows == targets.dims() && *classes as i64 > highest)
        {
            return Err(failure(format!(
                "the model must give a score for each class, in the shape {:?}, but it gave {:?}",
                [targets.dims(), &[(highest as usize).saturating_add(1)]].concat(),
                scores.dims()
            )));
        }
        Ok(targets)
    }
}

pub(super) fn value(name: &str, score: &Score, of: &Predictions) -> Result<f64> {
    number(name, &score.apply(&describe(name), &of.outputs, &of.targets)?.0)
}

/// What `part` contributes to a mean over `total` examples.
pub(super) fn share(name: &str, score: &Score, part: &Predictions, total: usize) -> Result<f64> {
    Ok(value(name, score, part)? * part.examples() as f64 / total as f64)
}

/// Whether the `sum` of the parts' shares is the `whole` batch's value, as it is for a mean.
pub(super) fn adds_up(sum: f64, whole: f64, tolerance: f64) -> bool {
    (sum - whole).abs() <= tolerance * (whole.abs() + 0.01)
}

/// Describes the loss or metric `name` for an error message.
pub(super) fn describe(name: &str) -> String {
    if name == LOSS { "the loss".into() } else { format!("the metric `{name}`") }
}
