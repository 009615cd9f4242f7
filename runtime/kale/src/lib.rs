//! What a notebook uses as `kale::…`.
//!
//! Each part sits behind a feature, which the compiler turns on when the notebook needs it.

pub use kale_core::value::Store;
#[cfg(feature = "jobs")]
pub use kale_jobs::{Error as JobError, Job, Kind as JobKind, Status as JobStatus};

/// What generated programs use. It is no part of the interface.
#[doc(hidden)]
pub mod __generated {
    pub use kale_core::*;

    /// Adds what the enabled features bring: modes of the program, and kinds of store.
    pub fn install(program: &mut program::Program) {
        kale_pod::install(program);
    }
}
