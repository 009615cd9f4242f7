//! Layers and helpers with candle-nn's vocabulary. They work on ordinary tensors, and mix with candle's own.

mod activation;
mod batch_norm;
mod conv;
mod conv_fallback;
mod device;
mod dropout;
mod init;
mod layer_norm;
mod linear;
pub mod loss;
mod pool;
mod pretrained;

use candle_core::{D, DType, ModuleT, Result, Tensor};

pub use activation::{gelu, leaky_relu, relu, sigmoid, silu, tanh};
pub use batch_norm::{BatchNorm, batch_norm};
pub use candle_nn::ops::{log_softmax, softmax};
pub use candle_nn::{BatchNormConfig, Conv2dConfig, LayerNormConfig};
pub use conv::{Conv2d, conv2d, conv2d_no_bias};
pub use device::{onto, set_bf16};
pub use dropout::{Dropout, dropout, dropout_state, seed_dropout, set_dropout_state};
pub use init::{glorot, seeded_builder};
pub use layer_norm::{LayerNorm, layer_norm};
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use pool::{
    avg_pool2d, avg_pool2d_with_stride, global_avg_pool2d, max_pool2d, max_pool2d_with_padding,
    max_pool2d_with_stride,
};
pub use pretrained::start_from;

pub use crate::backward::{backward, backward_with};
use crate::failure;
pub use crate::machine::threads;
pub use crate::values::{to_vec, with_values, with_values_mut};

/// Makes each example one row, like `flatten_from(1)`. Between two of these layers, its backward pass costs nothing.
pub fn flatten(examples: &Tensor) -> Result<Tensor> {
    match examples.dims() {
        [count, rest @ ..] => crate::graph::reshape(examples, &[*count, rest.iter().product()]),
        [] => Err(failure("flatten takes the shape (batch, …), not a single number")),
    }
}

/// The share of `inputs` for which the model's highest score is that of the right label.
pub fn accuracy(model: &dyn ModuleT, inputs: &Tensor, labels: &Tensor) -> Result<f64> {
    /// Bounds the memory that the activations take.
    const BATCH: usize = 250;
    let count = inputs.dims().first().copied().unwrap_or(0);
    loss::class_numbers(labels, count, u32::MAX as usize)?;
    let (inputs, labels) = (inputs.detach(), labels.to_dtype(DType::U32)?);
    let mut correct = 0.0;
    for start in (0..count).step_by(BATCH) {
        let part = |all: &Tensor| all.narrow(0, start, BATCH.min(count - start))?.contiguous();
        let scores = model.forward_t(&part(&inputs)?, false)?;
        correct += count_correct(&scores, &part(&labels)?)?.to_scalar::<f64>()?;
    }
    Ok(correct / count as f64)
}

/// How many rows of `scores` are highest at their label, which is a `u32`. The `f64` stays on their device.
#[doc(hidden)]
pub fn count_correct(scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
    scores.argmax(D::Minus1)?.eq(&onto(labels, scores.device())?)?.to_dtype(DType::F64)?.sum_all()
}

/// Refuses `others` that `layer` could not combine with its `input`.
fn check_alike(layer: &str, input: &Tensor, others: &[Option<&Tensor>]) -> Result<()> {
    let kind = |tensor: &Tensor| (tensor.dtype(), tensor.device().location());
    match others.iter().flatten().find(|other| kind(other) != kind(input)) {
        None => Ok(()),
        Some(other) => Err(failure(format!(
            "{layer} works on {:?}, but was given {:?}. Convert with `to_dtype` or `to_device`",
            kind(other),
            kind(input)
        ))),
    }
}
