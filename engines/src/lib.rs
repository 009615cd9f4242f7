//! Runs a plan and keeps its record.

pub mod connect;
pub mod inputs;
pub mod settings;
