//! Layers, losses and optimisers for candle that train fast on a CPU. Notebooks see them as `kale::nn` and
//! `kale::optim`.
//!
//! `f32` tensors on the CPU go to `kale-kernels`. All others get the same results from candle's own operations.

mod backward;
mod crew;
mod graph;
mod machine;
pub mod nn;
pub mod optim;
pub mod random;
mod values;
pub mod variables;

/// An error that says just `cause`. candle's own constructors may add a backtrace.
pub fn failure(cause: impl std::fmt::Display) -> candle_core::Error {
    candle_core::Error::Msg(cause.to_string())
}
