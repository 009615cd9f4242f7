//! The error type for starting, following and stopping runs.

use std::io;
use std::path::Path;

/// A user-facing error message, with the location, the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl ToString) -> Error {
        Error(message.to_string())
    }

    /// For `map_err`: adds `path`, which the operating system's message lacks.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
        move |error| Error(format!("{}: {error}", path.display()))
    }
}
