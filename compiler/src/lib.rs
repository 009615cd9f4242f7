//! Compiles a notebook to a plan, a program and pipeline manifests.
//!
//! The modules stand in the order in which a notebook passes through them. [`Pipeline`] calls them.

mod notebook;

mod outline;
mod tags;

mod flow;
mod scan;
mod syntax;

mod build;
mod codegen;

mod cuda_calls;
pub mod plan;
mod schedule;
mod training;

mod keys;

pub mod manifest;
pub mod picture;

mod diagnostic;
mod names;
mod pipeline;
pub mod session;

pub use build::{BuildOptions, BuildProgress, Capability, Cuda, CudaProgram, Linking, Program};
pub use diagnostic::{Diagnostic, Severity};
pub use notebook::Cell;
pub use pipeline::Pipeline;
#[cfg(test)]
mod tests;
