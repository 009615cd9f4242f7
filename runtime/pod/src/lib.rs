//! Runs a plan's tasks, on a laptop and in pods alike.
//!
//! - [`schedule`] decides when a task starts, and [`attempt`] runs its process once.
//! - [`reuse`] does without a task whose result is stored.
//! - [`Event`]s tell what happens. In a pod they are written to its log as a [`transcript`].
//! - [`launch`] is the command line of a step's container, and [`install`] adds the mode behind it.
//!
//! Every notebook's program links this crate, so it has no heavy dependency by default.

pub mod attempt;
mod event;
mod kfp;
pub mod launch;
pub mod page;
pub mod quantity;
pub mod reuse;
pub mod schedule;
mod step;
mod stop;
pub mod store;
pub mod transcript;

pub use event::Event;
pub use stop::{Reason, Stop};

/// Adds the modes that manifests name to a notebook's program.
pub fn install(program: &mut kale_core::program::Program) {
    program.add_mode(launch::MODE, step::main);
    program.add_mode(store::MODE, store::main);
}
