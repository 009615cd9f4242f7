//! Losses, each the mean over a batch.

use candle_core::{Result, Tensor};

pub use super::classes::Classes;
use crate::device::onto;
use crate::failure;
use crate::graph::Output;
use crate::labels::{check_labels, class_numbers, for_candle};
use crate::machine::cpu;
use crate::values::{is_cpu_f32, values};

/// The cross-entropy of the logits `scores`, of the shape `(n, classes)`, and `n` class indices.
pub fn cross_entropy(scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let numbers = read_labels("cross_entropy", scores, labels)?;
    let scores = scores.contiguous()?;
    if !is_cpu_f32(&scores) {
        return candle_nn::loss::cross_entropy(&scores, &for_candle(labels, &scores)?);
    }
    let (loss, gradient) = kale_kernels::cross_entropy(cpu(), &values(&scores)?, &numbers);
    Output { values: vec![loss], shape: ().into(), is_kept: false }.record(
        [Some(&scores)],
        &[],
        move |pass| Ok([Some(gradient.iter().map(|slope| slope * pass.gradient[0]).collect())]),
    )
}

/// The binary cross-entropy of the logits `scores`, and `targets` from 0 to 1 in the same shape.
pub fn binary_cross_entropy_with_logit(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let targets = onto(targets, scores.device())?.to_dtype(scores.dtype())?;
    candle_nn::loss::binary_cross_entropy_with_logit(scores, &targets)
}

/// The mean of the squared differences.
pub fn mse(outputs: &Tensor, targets: &Tensor) -> Result<Tensor> {
    candle_nn::loss::mse(outputs, &onto(targets, outputs.device())?)
}

/// The negative log-likelihood of class indices, given log-probabilities.
pub fn nll(logarithms: &Tensor, labels: &Tensor) -> Result<Tensor> {
    read_labels("nll", logarithms, labels)?;
    candle_nn::loss::nll(&logarithms.contiguous()?, &for_candle(labels, logarithms)?)
}

/// Huber's loss, which is quadratic up to a difference of `delta` and linear beyond.
pub fn huber(outputs: &Tensor, targets: &Tensor, delta: f64) -> Result<Tensor> {
    candle_nn::loss::huber(outputs, &onto(targets, outputs.device())?, delta)
}

/// Returns the label of each row of `scores`, or an empty list if both tensors are on a GPU.
/// Reading the labels would synchronise with the GPU, where `gather` checks their range anyway.
fn read_labels(loss: &str, scores: &Tensor, labels: &Tensor) -> Result<Vec<usize>> {
    let &[count, classes] = scores.dims() else {
        return Err(failure(format!(
            "{loss} takes scores of the shape (n, classes), not {:?}",
            scores.dims()
        )));
    };
    match scores.device().is_cuda() && labels.device().is_cuda() {
        true => check_labels(labels, count).map(|()| Vec::new()),
        false => class_numbers(labels, count, classes),
    }
}
