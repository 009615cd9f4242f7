//! Runs a plan's tasks, on a laptop and in pods alike.
//!
//! - [`schedule`] decides when a task starts, and [`attempt`] runs its process once.
//! - [`reuse`] skips a task whose result is cached.
//! - [`Event`]s report the progress of a run.
//!
//! Every notebook's program links this crate, so it has no heavy dependency.

pub mod attempt;
mod event;
mod process;
pub mod reuse;
pub mod schedule;
mod spool;
mod stop;
mod value;

pub use event::Event;
pub use spool::Spool;
pub use stop::{Reason, Stop};
pub use value::{Port, Value};
