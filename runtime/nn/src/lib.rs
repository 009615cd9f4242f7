//! Layers, losses and optimisers for candle that train fast on a CPU. Notebooks see them as
//! `kale::nn` and `kale::optim`. The other public items are for `kale-train`.
//!
//! `f32` tensors on the CPU use `kale-kernels`. All other tensors use candle's own operations, with
//! the same results.

#![warn(missing_docs)]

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

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clipping::clip_on_device;
pub use device::onto;
pub use nn::pretrained::take_warnings;
pub use values::{to_vec, with_values_mut};

/// An error whose message is exactly `cause`. candle's own constructors may add a backtrace.
pub fn failure(cause: impl std::fmt::Display) -> candle_core::Error {
    candle_core::Error::Msg(cause.to_string())
}

/// Locks `mutex` even if it is poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
