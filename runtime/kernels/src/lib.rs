//! The arithmetic of `kale::nn` and `kale::optim`, on slices of `f32`.
//!
//! This crate depends only on libc, so it compiles while candle does, and its tests run under an emulator.
//!
//! Images are `(batch, channels, height, width)` on the way in and out. Sizes that do not match their slices are a
//! fault of the caller, and panic. No result depends on the number of threads.
//!
//! Its interface is safe. Inside, `unsafe` has four uses:
//!
//! - `simd` calls the processor's instructions.
//! - `product` and `sparse` check their bounds once, and not in their inner loops.
//! - `hints` gives advice on memory.
//! - A kernel ends by saying why it has written all of its `Unwritten` result.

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

/// What the backward pass of a layer with a weight and a bias gives.
pub struct Gradients {
    /// Absent unless it was asked for.
    pub input: Option<Vec<f32>>,
    /// In the weight's order.
    pub weight: Vec<f32>,
    /// Present even if the layer has no bias.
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
    /// The first layer's input is data, which needs no gradient.
    pub wants_input: bool,
}
