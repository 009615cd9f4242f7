//! Why a request has failed, in words that say what to do.

use std::{fmt, io};

use reqwest::StatusCode;
use serde_json::Value;

/// The most characters of a server's message that are repeated.
const LONGEST_MESSAGE: usize = 300;

#[derive(Debug)]
pub struct Error {
    message: String,
    is_outage: bool,
    status: Option<StatusCode>,
    /// MLflow's `error_code`.
    code: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(message: impl ToString) -> Error {
        Error { message: message.to_string(), is_outage: false, status: None, code: String::new() }
    }

    pub(crate) fn outage(message: impl ToString) -> Error {
        Error { is_outage: true, ..Error::new(message) }
    }

    pub(crate) fn unreachable(error: reqwest::Error) -> Error {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        match cause.contains("certificate") {
            true => Error::new(format!(
                "the server's certificate is not trusted ({cause}); name its CA in `mlflow_ca`"
            )),
            false => Error::outage(format!("the server cannot be reached: {cause}")),
        }
    }

    pub(crate) fn refused(status: StatusCode, body: &[u8]) -> Error {
        let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let said = json["message"].as_str().unwrap_or_default().chars().take(LONGEST_MESSAGE);
        let said = String::from_iter(said.map(|c| if c.is_control() { ' ' } else { c }));
        let cause = match status.as_u16() {
            300..=399 => {
                "that may lead to a login page, and redirects are not followed; set the final \
                 address, and a token if the server needs one"
            }
            403 if String::from_utf8_lossy(body).contains("Invalid Host header") => {
                "it does not accept this host name; add the name to its `--allowed-hosts`, or in \
                 a cluster use SERVICE.NAMESPACE.svc.cluster.local"
            }
            401 | 403 => {
                "set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and \
                 MLFLOW_TRACKING_PASSWORD, of a user who may edit the experiment; pods take \
                 them from `mlflow_secret`"
            }
            404 if said.is_empty() => "is this the address of MLflow, with any path prefix?",
            _ => &said,
        };
        let colon = if cause.is_empty() { "" } else { ": " };
        Error {
            message: format!("the server answers {status}{colon}{cause}"),
            is_outage: status.is_server_error() || matches!(status.as_u16(), 408 | 429),
            status: Some(status),
            code: json["error_code"].as_str().unwrap_or_default().into(),
        }
    }

    /// Whether the same request may succeed later, with no change by the user.
    pub fn is_outage(&self) -> bool {
        self.is_outage
    }

    pub(crate) fn has_code(&self, code: &str) -> bool {
        self.code == code
    }

    pub(crate) fn has_status(&self, statuses: &[u16]) -> bool {
        self.status.is_some_and(|status| statuses.contains(&status.as_u16()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::new(error)
    }
}
