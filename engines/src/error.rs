//! The error of anything that starts, follows or ends a run.

use std::io;
use std::path::Path;

use crate::connect::ConnectError;
use crate::settings::SettingsError;

/// A fault in the user's words: the place, the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The result of an engine's work.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with this message.
    pub fn new(message: impl ToString) -> Error {
        Error(message.to_string())
    }

    /// For `map_err`: the operating system's message lacks the path.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
        move |error| Error(format!("{}: {error}", path.display()))
    }
}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Error {
        Error::new(error)
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Error {
        Error::new(error)
    }
}
