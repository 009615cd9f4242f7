//! Compiles a notebook to a plan, a program and pipeline manifests.
//!
//! The modules form layers, in the order in which a notebook passes through them. Each module uses
//! only the layers above its own. [`Pipeline`] calls the modules.

mod diagnostic;
mod dialect;
mod digest;
mod reach;
mod runtime_names;

mod findings;
mod linked;
mod names;
mod notebook;

mod options;
mod syntax;

pub mod plan;
mod tags;

mod metadata;
mod outline;
mod scan;

mod flow;

mod codegen;
mod cuda_calls;
mod training;

mod build;
mod schedule;

mod keys;
pub mod manifest;
pub mod picture;

mod pipeline;
pub mod session;

#[cfg(test)]
mod tests;

pub use build::{BuildOptions, BuildProgress, Capability, Cuda, CudaProgram, Linking, Program};
pub use diagnostic::Diagnostic;
pub use notebook::Cell;
pub use pipeline::Pipeline;
