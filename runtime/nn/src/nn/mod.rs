//! Layers and helpers that follow candle-nn's API. They work on ordinary tensors, and can be mixed
//! with candle's own layers.

mod accuracy;
mod activation;
mod batch_norm;
mod classes;
mod conv;
mod conv_fallback;
mod dropout;
mod init;
mod layer_norm;
mod linear;
pub mod loss;
mod pool;
pub(crate) mod pretrained;
mod weighted;

use candle_core::{Result, Tensor};

pub use accuracy::accuracy;
pub use activation::{gelu, leaky_relu, relu, sigmoid, silu, tanh};
pub use batch_norm::{BatchNorm, batch_norm};
pub use candle_nn::ops::{log_softmax, softmax};
pub use candle_nn::{BatchNormConfig, Conv2dConfig, LayerNormConfig};
pub use conv::{Conv2d, conv2d, conv2d_no_bias};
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
pub use crate::device::set_bf16;
use crate::failure;
pub use crate::machine::threads;

/// Makes each example one row, like `flatten_from(1)`. Between two `kale::nn` layers, its backward
/// pass costs nothing.
pub fn flatten(examples: &Tensor) -> Result<Tensor> {
    match examples.dims() {
        [count, rest @ ..] => crate::graph::reshape(examples, &[*count, rest.iter().product()]),
        [] => Err(failure("flatten takes the shape (batch, …), not a single number")),
    }
}
