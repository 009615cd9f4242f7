//! Runs a plan's tasks, on a laptop and in pods alike.

pub mod attempt;
pub mod cache;
mod recorder;
pub mod schedule;
mod spool;
mod stop;

pub use spool::Spool;
pub use stop::{Reason, Stop};
