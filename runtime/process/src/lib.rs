//! The process supervisor behind tasks, workers, launchers and the kernel's cells.
//!
//! A parent starts a [`Child`] and polls its output. A child that must not outlive its parent holds
//! a [`lifeline`]. [`Lines`] and [`rich`] parse the output.

mod child;
pub mod descendants;
pub mod lifeline;
mod lines;
pub mod rich;

pub use child::{Activity, Child, ProcessTree, Stream, Streams};
pub use lines::Lines;
