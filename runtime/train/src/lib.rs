//! Data-parallel training of candle models.
//!
//! [`distribute`] and [`distribute_fn`] start a job. Its workers meet over `kale-collective`, find the notebook's
//! functions by name, and give them a [`Worker`].
//!
//! Everything here fails with candle's error type, so that a notebook's functions need only that one.

mod builder;
pub mod datasets;
mod examples;
mod fit;
mod order;
mod roles;
mod trained;
mod worker;

pub use builder::{Fit, Function, JobBuilder, distribute, distribute_fn};
pub use kale_collective::Reduction;
use kale_nn::{failure, random, variables};
pub use kale_nn::{nn, optim};
#[doc(hidden)]
pub use order::work;
#[doc(hidden)]
pub use roles::probe;
pub use roles::{Arguments, DataFn, ModelFn, Travels, WorkerFn};
pub use trained::{Epoch, Trained};
pub use worker::Worker;
