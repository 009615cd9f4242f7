//! The API that a notebook uses as `kale::…`.
//!
//! Each part sits behind a feature, which the compiler turns on when the notebook needs it.

mod earlier;
#[cfg(feature = "serde")]
mod with_serde;

pub use earlier::earlier_output;
pub use kale_core::curves::{Curve, Point, Progress, log_curve, save_tensorboard};
pub use kale_core::value::{Directory, Store};
#[cfg(feature = "jobs")]
pub use kale_jobs::{
    Error as JobError, Failure as JobFailure, ImageJob, Job, Kind as JobKind, Status as JobStatus,
    image_job,
};
#[cfg(feature = "train")]
pub use kale_train::{__function, datasets, distribute, distribute_fn, nn, optim};

/// The argument and result types of [`distribute`] and [`distribute_fn`].
#[cfg(feature = "train")]
pub mod train {
    pub use kale_train::{
        Arguments, Card, Data, DataFn, DistributedOptimizer, Epoch, Figures, Fit, Function,
        IntoData, JobBuilder, Layer, LossOutput, ModelFn, Pass, Reduction, Sampler, Schedule,
        ScheduleFn, ScoreFn, Signature, Tally, TensorType, Trained, Travels, Worker, WorkerFn,
    };
}

/// Support for generated programs. Not part of the public interface.
#[doc(hidden)]
pub mod __generated {
    pub use kale_core::*;
    #[cfg(feature = "jobs")]
    pub use kale_jobs::kernel;
    #[cfg(all(feature = "resolver", target_os = "linux", target_env = "gnu"))]
    pub use kale_resolver::wrap_getaddrinfo;
    pub use kale_tasks::reuse::earlier_output;

    /// The functions that `store_with_serde!` calls.
    #[cfg(feature = "serde")]
    pub mod with_serde {
        pub use crate::with_serde::{load, save};
    }

    /// Registers the program modes and store schemes of the enabled features.
    pub fn install(program: &mut program::Program) {
        kale_pod::install(program);
        #[cfg(feature = "conductor")]
        kale_conductor::install(program);
        #[cfg(feature = "cuda")]
        program.add_mode(gpu::CHECK_MODE, kale_cuda::check);
        #[cfg(feature = "kubernetes")]
        kale_cluster::install(program);
        #[cfg(feature = "train")]
        kale_jobs::install(program, kale_train::work);
        #[cfg(feature = "s3")]
        kale_s3::register();
    }
}
