//! Runs a plan and keeps its record.

pub mod cluster;
pub mod connect;
pub mod cuda;
pub mod engine;
mod error;
pub mod image;
pub mod inputs;
pub mod jobs;
pub mod kfp;
pub mod kinds;
pub mod local;
pub mod outputs;
pub mod record;
pub mod remote;
pub mod report;
pub mod settings;
pub mod setup;
pub mod sweep;

pub use error::{Error, Result};
