//! A notebook's program as the container of a step.
//!
//! - [`launch`] is the container's command line, and [`install`] adds the mode behind it.
//! - [`conventions`] names its variables, labels and artifacts.
//! - [`quantity`] reads the resources that it asks for.
//! - [`admission`] is what its namespace requires of it.
//! - Its log is a [`transcript`] of what happens.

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
