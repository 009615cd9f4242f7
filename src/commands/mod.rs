//! One module for each command.

pub mod cancel;
pub mod check;
pub mod clean;
pub mod compile;
pub mod completions;
pub mod doctor;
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

use crate::output::Result;

/// Carries out work that talks to a cluster. Local commands never pay for the threads.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name that is still being looked up must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}
