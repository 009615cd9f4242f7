//! Runs a plan's tasks, on a laptop and in pods alike.
//!
//! - [`schedule`] decides when a task starts, and [`attempt`] runs its process once.
//! - [`cache`] skips a task whose result is cached.

pub mod attempt;
pub mod cache;
mod recorder;
pub mod schedule;
mod spool;
mod stop;

pub use spool::Spool;
pub use stop::{Reason, Stop};
