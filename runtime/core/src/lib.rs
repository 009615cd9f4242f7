//! What every notebook's program links, and what the compiler and the engines share with it.
//!
//! - [`value`]: how a variable becomes bytes and comes back exactly.
//! - [`storage`]: where those bytes live.
//! - [`files`]: how files reach a pod, and pass from one pod to the next.
//! - [`context`], [`environment`]: the run that a process is in, and what cells have set for it.
//! - [`program`]: the skeleton that a generated program fills with cells and slots.
//! - [`task`]: what an engine asks one process to do, and what it hears back.
//! - [`trace`]: the files, variables and other resources that the cells have used.
//! - [`job`]: where a job lies in the store.
//! - [`gpu`]: how a process gets to the CUDA build.
//! - [`curves`], [`model`]: what training leaves in a run's record.
//!
//! This crate is compiled for every notebook, so its dependencies are few and small.

mod common;
pub mod context;
pub mod curves;
pub mod digest;
pub mod environment;
pub mod files;
pub mod functions;
pub mod gpu;
pub mod interactive;
pub mod job;
pub mod model;
pub mod parameter;
pub mod program;
pub mod storage;
pub mod task;
pub mod trace;
pub mod value;

pub use common::{cache_directory, lock, now_millis};
