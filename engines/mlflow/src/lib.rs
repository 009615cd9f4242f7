//! Sends runs to an MLflow tracking server.
//!
//! [`Client::send`] compares a [`Report`] with what the server has, and adds what is missing. So a
//! report can be sent again after any failure, and by both a pod and the user's machine.

mod artifacts;
mod client;
mod error;
mod keys;
mod metrics;
pub mod outbox;
pub mod pod;
mod report;
mod runs;
mod send;
mod server;
mod sweep;

pub use artifacts::Blobs;
pub use client::Client;
pub use error::{Error, Result};
pub use report::Report;
pub use send::Sent;
pub use server::{Login, Server};
