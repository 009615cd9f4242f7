//! One module for each command.

pub mod agent;
pub mod cancel;
pub mod check;
pub mod clean;
pub mod compile;
pub mod completions;
pub mod doctor;
pub mod engines;
pub mod graph;
pub mod init;
pub mod install;
pub mod jobs;
pub mod kernel;
pub mod logs;
pub mod new;
pub mod report;
pub mod run;
pub mod runs;

/// Waits for asynchronous `work`, which fails with the command's own error.
fn block_on<T>(work: impl Future<Output = crate::output::Result<T>>) -> crate::output::Result<T> {
    kale_engines::block_on(work)
}
