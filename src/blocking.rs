//! Waiting for asynchronous work.

use crate::output::Result;

/// Carries out work that talks to a cluster. Local commands never pay for the threads.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name that is still being looked up must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}
