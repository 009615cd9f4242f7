//! Jobs that a cell starts in the Jupyter kernel.
//!
//! In the kernel the cells are not compiled into one executable, so the kernel builds one for the
//! workers from the items defined so far, and `kale-rs` supervises a local job. For workers on a
//! cluster, the kernel instead submits a run whose only step calls [`execute`], and supplies a
//! program that relays the run's updates through a [`Proxy`].

mod dispatch;
mod proxy;

pub use self::dispatch::execute;
pub use self::proxy::Proxy;
use crate::{Handle, Job, Result, in_kernel};

/// The file, beside the builder of the workers' program, in which the kernel lists the ids of the
/// jobs for which an interrupted cell must stop waiting.
pub const INTERRUPTED_WAITS: &str = "interrupted-waits";

/// Deletes a job. If the job is still running, its status gives `reason`.
pub fn stop(job: &Handle, reason: &str) -> Result<()> {
    job.delete_because(reason)
}

/// Displays the progress and curves of a job that is a cell's final expression.
pub trait Show {
    /// evcxr calls this for a final expression.
    fn evcxr_display(&self);
}

impl<T, M> Show for Job<T, M> {
    fn evcxr_display(&self) {
        in_kernel::show(self.id());
    }
}
