//! A notebook's program as the container of a step.
//!
//! - [`launch`] is the container's command line, and [`install`] adds the mode that executes it.
//! - [`conventions`] names the container's variables, labels and artifacts.
//! - [`quantity`] parses resource quantities.
//! - [`admission`] describes what a namespace requires of a pod.
//! - [`transcript`] encodes events in the container's log.

pub mod admission;
pub mod conventions;
mod kfp;
pub mod launch;
pub mod quantity;
mod retry;
mod step;
pub mod store;
pub mod transcript;

/// Adds the modes that manifests name to a notebook's program.
pub fn install(program: &mut kale_core::program::Program) {
    program.add_mode(launch::MODE, step::main);
    program.add_mode(store::MODE, store::main);
}
