//! Layers and helpers that follow candle-nn's API. They work on ordinary tensors, and can be mixed
//! with candle's own layers.

mod accuracy;
mod activation;
mod attention;
mod batch_norm;
mod classes;
mod conv;
mod dropout;
mod init;
mod linear;
pub mod loss;
mod pool;
pub(crate) mod pretrained;
mod rope;
mod wrappers;

use candle_core::{Result, Tensor};

pub use accuracy::accuracy;
pub use activation::{gelu, gelu_erf, leaky_relu, relu, sigmoid, silu, swiglu, tanh};
pub use attention::{AttentionConfig, attention};
pub use batch_norm::{BatchNorm, batch_norm};
pub use candle_nn::ops::{log_softmax, softmax};
pub use candle_nn::{BatchNormConfig, Conv1dConfig, Conv2dConfig, LayerNormConfig};
pub use conv::{Conv2d, conv2d, conv2d_no_bias};
pub use dropout::{Dropout, dropout, dropout_state, seed_dropout, set_dropout_state};
pub use init::{glorot, seeded_builder};
pub use kale_backend::{backward, backward_with};
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use pool::{
    avg_pool2d, avg_pool2d_with_stride, global_avg_pool2d, max_pool2d, max_pool2d_with_padding,
    max_pool2d_with_stride,
};
pub use pretrained::start_from;
pub use rope::{Rope, rope};
pub use wrappers::{
    Conv1d, Embedding, LayerNorm, RmsNorm, conv1d, embedding, layer_norm, rms_norm,
};

pub use crate::device::set_bf16;
use crate::failure;

/// The number of threads that the layers use: `RAYON_NUM_THREADS`, or else the cores within the
/// cgroup's quota. A job sets that variable to each worker's share of the cores.
pub fn threads() -> usize {
    kale_backend::cpu::cpu().threads
}

/// Makes each example one row, like `flatten_from(1)`, even in an empty batch.
pub fn flatten(examples: &Tensor) -> Result<Tensor> {
    match examples.dims() {
        [count, rest @ ..] => examples.reshape((*count, rest.iter().product::<usize>())),
        [] => Err(failure("flatten takes the shape (batch, …), not a single number")),
    }
}
