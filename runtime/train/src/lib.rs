//! Data-parallel training of candle models.
//!
//! [`distribute`] and [`distribute_fn`] start a job. The job's workers rendezvous through
//! `kale-collective`, look up the notebook's functions by name, and pass them a [`Worker`].
//!
//! This crate returns candle's error type throughout, so that a notebook's functions need only one
//! error type.

#![warn(missing_docs)]

mod builder;
mod card;
mod data;
pub mod datasets;
mod fit;
mod lifecycle;
mod model;
mod payload;
mod pieces;
mod roles;
mod stored;
mod trained;
mod weights;
mod worker;

pub use builder::{Fit, Function, JobBuilder, distribute, distribute_fn};
use candle_core::{DType, Result, Tensor};
pub use data::{Batch, Data, IntoData, Pass, Sampler};
pub use fit::{Schedule, Validation};
pub use kale_collective::Reduction;
pub use kale_core::model::{Card, Layer, Signature, TensorType};
use kale_nn::{failure, random, variables};
pub use kale_nn::{nn, optim};
#[doc(hidden)]
pub use lifecycle::work;
pub use model::{BatchFunc, BatchModel, batch_func};
#[doc(hidden)]
pub use roles::probe;
pub use roles::{Arguments, DataFn, LossOutput, ModelFn, ScheduleFn, ScoreFn, WorkerFn};
pub use stored::Travels;
pub use trained::{Epoch, Trained};
pub use weights::Lora;
pub use worker::{DistributedOptimizer, Figures, Tally, Worker};

/// The one number in `tensor`.
fn number(what: &str, tensor: &Tensor) -> Result<f64> {
    scalar(what, tensor)?.to_scalar()
}

/// The one number in `tensor`, as an `f64` scalar on the tensor's device.
fn scalar(what: &str, tensor: &Tensor) -> Result<Tensor> {
    if tensor.elem_count() != 1 {
        return Err(failure(format!(
            "{what} must be one number, but it has the shape {:?}",
            tensor.dims()
        )));
    }
    tensor.detach().reshape(())?.to_dtype(DType::F64)
}

fn checked_weight(what: &str, weight: f64) -> Result<f64> {
    match weight.is_finite() && weight >= 0.0 {
        true => Ok(weight),
        false => Err(failure(format!(
            "the weight of {what} must be a finite number from 0, not {weight}"
        ))),
    }
}
