//! The CPU kernels of `kale::nn` and `kale::optim`, on slices of `f32`.
//!
//! This crate depends only on libc, so it compiles in parallel with candle, and its tests run under
//! an emulator.
//!
//! Input and output images are `(batch, channels, height, width)`. Sizes that do not match their
//! slices are a bug in the caller, and cause a panic. No result depends on the number of threads.
//!
//! The public interface is safe. Internally, `unsafe` has four uses:
//!
//! - `simd` calls SIMD intrinsics.
//! - `product` and `sparse` check their bounds once, outside their inner loops.
//! - `hints` issues memory hints.
//! - A kernel ends by asserting, with a justification, that it has initialised all of its
//!   `Unwritten` result.

mod activation;
mod buffer;
mod conv;
mod cpu;
mod dense;
mod dropout;
mod elementwise;
mod hints;
mod layout;
mod loss;
mod norm;
mod pool;
mod prefetch;
mod product;
mod simd;
mod sparse;
#[cfg(test)]
mod tests;
mod unwritten;
mod update;

pub use activation::Activation;
pub use conv::Convolution;
pub use cpu::Cpu;
pub use dense::Dense;
pub use dropout::Mask;
pub use elementwise::add;
pub use hints::keep_freed_memory;
pub use loss::cross_entropy;
pub use norm::{Normalisation, Statistic};
pub use pool::{Pooling, Window};
pub use simd::Isa;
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
}
