//! Layers, losses and optimisers for candle that train fast on a CPU. Notebooks see them as `kale::nn` and
//! `kale::optim`. All else that is public here is for `kale-train`.
//!
//! `f32` tensors on the CPU go to `kale-kernels`. All others get the same results from candle's own operations.

mod backward;
mod clipping;
mod device;
mod graph;
mod labels;
mod machine;
pub mod nn;
pub mod optim;
pub mod random;
mod thread_pool;
mod values;
pub mod variables;

pub use clipping::clip_on_device;
pub use device::onto;
pub use labels::count_correct;
pub use nn::pretrained::take_warnings;
pub use values::{to_vec, with_values_mut};

/// An error that says just `cause`. candle's own constructors may add a backtrace.
pub fn failure(cause: impl std::fmt::Display) -> candle_core::Error {
    candle_core::Error::Msg(cause.to_string())
}
