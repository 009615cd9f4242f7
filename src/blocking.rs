//! Waiting for asynchronous work.

use crate::output::Result;

/// Runs `work` on a new runtime. Only cluster work uses this, so local commands avoid its threads.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A pending DNS lookup must not keep the command from exiting.
    runtime.shutdown_background();
    outcome
}
