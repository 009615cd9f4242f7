//! Jobs that a cell starts in the Jupyter kernel.
//!
//! There the cells are no program, so the kernel makes one from the items defined so far, and that
//! supervises a local job. For workers on a cluster it submits a run whose one step calls
//! [`carry_out`], and gives a program that passes the run's news on through a [`Proxy`].

mod dispatch;
mod proxy;

pub use self::dispatch::carry_out;
pub use self::proxy::Proxy;
use crate::{Job, in_kernel};

/// Makes a job that ends a cell appear with its progress and curves.
pub trait Show {
    /// evcxr calls this for a final expression.
    fn evcxr_display(&self);
}

impl<T, M> Show for Job<T, M> {
    fn evcxr_display(&self) {
        in_kernel::show(self.id());
    }
}
