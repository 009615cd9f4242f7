//! Runs a [bundle](kale_plan::Bundle) and keeps its record.

pub mod agent;
pub mod cluster;
pub mod compiled;
pub mod connect;
pub mod engine;
pub mod gpus;
pub mod image;
pub mod inputs;
pub mod jobs;
pub mod kfp;
pub mod kinds;
mod local;
pub mod manifest;
pub mod orchestrator;
pub mod outputs;
pub mod picture;
pub mod remote;
pub mod report;
pub mod schedules;
pub mod settings;
pub mod setup;
pub mod sweep;
pub mod tracking;

use std::sync::LazyLock;

pub use kale_records::{self as record, Error, Result};
use tokio::runtime::Runtime;

/// Waits for asynchronous work. The runtime starts on first use, so local commands avoid its
/// threads, and never stops, so a pending DNS lookup cannot delay the command's exit.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::new().expect("a thread can be started"));
    RUNTIME.block_on(work)
}
