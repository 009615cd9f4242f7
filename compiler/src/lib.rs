//! Compiles a notebook to a plan and a program.
//!
//! The modules form layers, in the order in which a notebook passes through them. Each module uses
//! only the layers above its own. [`Pipeline`] calls the modules.

mod diagnostic;
mod dialect;
mod reach;
mod runtime_names;

mod findings;
mod linked;
mod notebook;

mod options;
mod syntax;

mod tags;

mod metadata;
mod outline;
mod scan;

mod crates;

mod flow;

mod codegen;
mod cuda_calls;
mod training;

mod build;
mod includes;
mod schedule;

mod keys;
mod python;

mod mixed;

mod pipeline;
pub mod session;

#[cfg(test)]
mod tests;

pub use build::{BuildOptions, BuildProgress, Cuda, CudaProgram, Linking, Program};
pub use crates::{SDK, is_crate, is_runtime_crate, restore_runtime};
pub use diagnostic::Diagnostic;
pub use kale_python::PACKAGES;
pub use pipeline::Pipeline;
pub use python::Environment;
