//! The error type of job operations.

use std::{fmt, io};

use crate::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A job has failed, or could not be reached. `Debug` prints as `Display`, so `unwrap` reads well.
pub struct Error {
    message: String,
    failure: Option<Failure>,
}

impl Error {
    /// Creates an error. The message should name the cause and, if there is one, the fix.
    #[doc(hidden)]
    pub fn new(message: impl Into<String>) -> Error {
        Error { message: message.into(), failure: None }
    }

    pub(crate) fn failed(job: &str, failure: Failure) -> Error {
        Error { message: format!("job `{job}` failed: {failure}"), failure: Some(failure) }
    }

    /// The worker's failure, if this error reports one.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::new(error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        io::Error::other(error)
    }
}
