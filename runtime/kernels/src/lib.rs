//! The CPU kernels of `kale::nn`, `kale::optim` and the corrected candle, on slices of `f32`.
//!
//! This crate depends only on libc, so candle can depend on it, and its tests run under an emulator.
//!
//! Input and output images are `(batch, channels, height, width)`. Sizes that do not match their
//! slices are a bug in the caller, and cause a panic. No result depends on the number of threads.
//!
//! The public interface is safe. Internally, `unsafe` has five uses:
//!
//! - `simd` calls SIMD intrinsics.
//! - `product`, `matmul` and `sparse` check their bounds once, outside their inner loops.
//! - `thread_pool` lends a closure to other threads.
//! - `hints` issues memory hints.
//! - A kernel ends by asserting, with a justification, that it has initialised all of its
//!   `Unwritten` result.

mod activation;
mod attention;
mod batch_norm;
mod buffer;
mod conv;
mod cpu;
mod dense;
mod depthwise;
mod dropout;
mod elementwise;
mod embedding;
mod hints;
mod layer_norm;
mod layout;
mod machine;
mod math;
mod matmul;
mod pool;
mod prefetch;
mod product;
mod rope;
mod simd;
mod softmax;
mod sparse;
mod strided;
mod sums;
#[cfg(test)]
mod tests;
mod thread_pool;
mod unwritten;
mod update;

pub use activation::Activation;
pub use attention::{Attention, AttentionInputs};
pub use batch_norm::{Normalisation, Statistic};
pub use conv::Convolution;
pub use cpu::Cpu;
pub use dense::Dense;
pub use depthwise::Depthwise;
pub use dropout::Mask;
pub use embedding::Embedding;
pub use layer_norm::LayerNorm;
pub use matmul::{Matrix, matmul};
pub use pool::{Pooling, Window};
pub use rope::Rope;
pub use simd::Isa;
pub use softmax::{CrossEntropy, Softmax};
pub use strided::{Arithmetic, Elementwise, View};
pub use sums::{column_sums, row_sums};
pub use update::Update;

/// The result of the backward pass of a layer with a weight and a bias.
pub struct Gradients {
    /// The input's gradient, if it was requested.
    pub input: Option<Vec<f32>>,
    /// The weight's gradient, in the weight's layout.
    pub weight: Vec<f32>,
    /// The bias's gradient, which is computed even if the layer has no bias.
    pub bias: Vec<f32>,
}

/// What the backward pass of a layer with a weight reads.
#[derive(Clone, Copy)]
pub struct Backward<'a> {
    /// The input of the forward pass.
    pub input: &'a [f32],
    /// The weight of the forward pass.
    pub weight: &'a [f32],
    /// The output of the forward pass. It is read only if the layer ends in a ReLU.
    pub output: &'a [f32],
    /// The gradient of the output.
    pub gradient: &'a [f32],
    /// Whether to compute the input's gradient. The first layer's input is data, which needs none.
    pub wants_input: bool,
    /// If not, the weight is frozen, and its gradient may be left empty.
    pub wants_weight: bool,
}
