//! The contract between a front end, which compiles a pipeline, and an engine, which runs it.
//!
//! A front end produces a [`Bundle`]: a [`Plan`], its [`cache_keys`] and a program. An engine sends
//! the program [`Action`]s, and reports the run as [`Event`]s. This crate does no I/O.

mod action;
mod bundle;
pub mod cache_keys;
pub mod digest;
mod event;
pub mod gpu;
pub mod lifted;
pub mod live;
pub mod names;
mod options;
mod output;
mod plan;
pub mod quantity;
pub mod text;
mod value;

pub use action::Action;
pub use bundle::{Bundle, Cell, Document, Files};
pub use event::Event;
pub use lifted::{Control, Part};
pub use options::{Options, SecretKey};
pub use output::{Failure, Output, Place, bundle_entry};
pub use plan::*;
pub use value::{KeptFile, Port, StoredValue};
