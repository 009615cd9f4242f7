//! Losses, each the mean over a batch.

use candle_core::{DType, Result, Tensor};

use super::device::onto;
use crate::failure;
use crate::graph::Output;
use crate::machine::cpu;
use crate::values::{is_served, to_vec, values};

/// The cross-entropy of `scores` from before any softmax, of the shape `(n, classes)`, and `n` class numbers.
pub fn cross_entropy(scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let &[count, classes] = scores.dims() else {
        return Err(failure(format!(
            "cross_entropy takes scores of the shape (n, classes), not {:?}",
            scores.dims()
        )));
    };
    // To read labels from a GPU is to wait for it. There `gather` checks their range.
    let is_unread = scores.device().is_cuda() && labels.device().is_cuda();
    let numbers = match is_unread {
        true => check_labels(labels, count).map(|()| Vec::new())?,
        false => class_numbers(labels, count, classes)?,
    };
    let scores = scores.contiguous()?;
    if !is_served(&scores) {
        return candle_nn::loss::cross_entropy(
            &scores,
            &onto(&labels.to_dtype(DType::U32)?.contiguous()?, scores.device())?,
        );
    }
    let (loss, gradient) = kale_kernels::cross_entropy(cpu(), &values(&scores)?, &numbers);
    Output { values: vec![loss], shape: ().into(), is_kept: false }
        .record([Some(&scores)], move |pass| {
            Ok([Some(gradient.iter().map(|slope| slope * pass.gradient[0]).collect())])
        })
}

/// The cross-entropy of `scores` from before any sigmoid, and `targets` from 0 to 1 in the same shape.
/// Unlike candle-nn's, it stays finite for large scores.
pub fn binary_cross_entropy_with_logit(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let targets = onto(targets, scores.device())?;
    let rest = (scores.abs()?.neg()?.exp()? + 1.0)?.log()?;
    // candle's `relu` and `abs` both take the slope from the right at 0, which makes the sum's slope right there.
    ((scores.relu()? - (scores * targets.to_dtype(scores.dtype())?)?)? + rest)?.mean_all()
}

/// The mean of the squared differences.
pub fn mse(outputs: &Tensor, targets: &Tensor) -> Result<Tensor> {
    candle_nn::loss::mse(outputs, &onto(targets, outputs.device())?)
}

/// The negative log-likelihood of class numbers, given the logarithms of probabilities.
pub fn nll(logarithms: &Tensor, labels: &Tensor) -> Result<Tensor> {
    candle_nn::loss::nll(logarithms, &onto(labels, logarithms.device())?)
}

/// Huber's loss, which is quadratic up to a difference of `delta` and linear beyond.
pub fn huber(outputs: &Tensor, targets: &Tensor, delta: f64) -> Result<Tensor> {
    candle_nn::loss::huber(outputs, &onto(targets, outputs.device())?, delta)
}

fn check_labels(labels: &Tensor, count: usize) -> Result<()> {
    if labels.dims() != [count] || count == 0 {
        return Err(failure(format!(
            "inputs of shape (n, …) need labels of shape (n,), with n at least 1, but n is {count} and the labels are {:?}",
            labels.dims()
        )));
    }
    if !labels.dtype().is_int() {
        let dtype = labels.dtype();
        return Err(failure(format!(
            "labels must be class numbers of an integer type, not {dtype:?}. Convert them with `to_dtype`"
        )));
    }
    Ok(())
}

/// The `count` labels, each of which must be below `classes`.
pub(super) fn class_numbers(labels: &Tensor, count: usize, classes: usize) -> Result<Vec<usize>> {
    check_labels(labels, count)?;
    let number = |label: i64| {
        let number = usize::try_from(label).ok().filter(|&number| number < classes);
        number.ok_or_else(|| {
            failure(format!("labels number {classes} classes from 0, but one of them is {label}"))
        })
    };
    to_vec(&labels.to_dtype(DType::I64)?)?.into_iter().map(number).collect()
}
