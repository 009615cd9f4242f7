//! The API that a notebook or a pipeline's crate uses as `kale::…`.
//!
//! Training sits behind the feature `train`, which the compiler turns on when a notebook needs it.
//!
#![doc = include_str!("examples.md")]
#![cfg_attr(feature = "train", doc = include_str!("training_examples.md"))]
#![warn(missing_docs)]

mod earlier;
#[cfg(feature = "serde")]
mod with_serde;

pub use earlier::earlier_output;
pub use kale_core::curves::{Curve, Point, Progress, log_curve, save_tensorboard};
pub use kale_core::value::portable::Frame;
pub use kale_core::value::{Directory, Store};
#[cfg(feature = "train")]
pub use kale_jobs::Error as JobError;
#[cfg(feature = "train")]
pub use kale_jobs::Failure as JobFailure;
#[cfg(feature = "train")]
pub use kale_jobs::ImageJob;
#[cfg(feature = "train")]
pub use kale_jobs::Job;
#[cfg(feature = "train")]
pub use kale_jobs::Kind as JobKind;
#[cfg(feature = "train")]
pub use kale_jobs::Status as JobStatus;
#[cfg(feature = "train")]
pub use kale_jobs::image_job;
pub use kale_macros::{Store, pipeline, step};
#[cfg(feature = "train")]
pub use kale_train::__function;
#[cfg(feature = "train")]
pub use kale_train::datasets;
#[cfg(feature = "train")]
pub use kale_train::distribute;
#[cfg(feature = "train")]
pub use kale_train::distribute_fn;
#[cfg(feature = "train")]
pub use kale_train::nn;
#[cfg(feature = "train")]
pub use kale_train::optim;

/// The argument and result types of [`distribute`] and [`distribute_fn`].
#[cfg(feature = "train")]
pub mod train {
    pub use kale_train::{
        Arguments, Batch, BatchFunc, BatchModel, Card, Data, DataFn, DistributedOptimizer, Epoch,
        Figures, Fit, Function, IntoData, JobBuilder, Layer, Lora, LossOutput, ModelFn, Pass,
        Reduction, Sampler, Schedule, ScheduleFn, ScoreFn, Signature, Tally, TensorType, Trained,
        Travels, Validation, Worker, WorkerFn, batch_func,
    };
}

/// Support for generated programs. Not part of the public interface.
#[doc(hidden)]
pub mod __generated {
    pub use kale_core::earlier::earlier_output;
    pub use kale_core::*;
    #[cfg(feature = "train")]
    pub use kale_jobs::kernel;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    pub use kale_resolver::wrap_getaddrinfo;

    /// The functions that `store_with_serde!` calls.
    #[cfg(feature = "serde")]
    pub mod with_serde {
        pub use crate::with_serde::{load, save};
    }

    /// Compiles only if a parameter can have the type `T`, and `_default` is of that type.
    pub fn accept_parameter<T: parameter::Parameter>(_default: T) {}

    /// Registers the program modes of the enabled features.
    #[cfg_attr(not(any(feature = "cuda", feature = "train")), expect(unused_variables))]
    pub fn install(program: &mut program::Program) {
        #[cfg(feature = "cuda")]
        program.add_mode(gpu::CHECK_MODE, kale_cuda::check);
        #[cfg(feature = "train")]
        kale_jobs::install(program, kale_train::work);
    }
}
