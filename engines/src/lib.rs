//! Runs a plan and keeps its record.

pub mod connect;
mod error;
pub mod inputs;
pub mod local;
pub mod record;
pub mod remote;
pub mod image;
pub mod settings;

pub use error::{Error, Result};
