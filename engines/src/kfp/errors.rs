//! Classifies failed requests to Kubeflow Pipelines, and writes their error messages.

use reqwest::StatusCode;
use serde_json::Value;

use crate::Error;

/// The purpose of the first request, whose failure means that the address is wrong.
pub(super) const FIRST_REQUEST: &str = "say how it is set up";
const LOG_IN: &str = "set KF_PIPELINES_TOKEN to a bearer token, \
                      or KF_PIPELINES_COOKIES to your browser's session cookie";
/// Inside the cluster, the server accepts only a token that was issued for it, and no cookie.
const MOUNT_TOKEN: &str = "choose the engine Argo Workflows (`--on argo`), which needs no token. To \
                           get one, run `kale-rs init --pod-default > poddefault.yaml` in a \
                           terminal, have the cluster's administrator apply that PodDefault to \
                           your namespace, and create a notebook with \"A token for Kubeflow \
                           Pipelines\" ticked under Configurations";

pub(super) fn is_internal(host: &str) -> bool {
    host.contains("//ml-pipeline.")
}

pub(super) struct RequestError {
    pub kind: Kind,
    error: Error,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A transient error. The server may be restarting, and may have executed the request.
    Passing,
    /// The server, or a gateway in front of it, has no such resource.
    Missing,
    Refused,
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Error {
        error.error
    }
}

pub(super) type Answer<T> = std::result::Result<T, RequestError>;

impl RequestError {
    /// In the message, `cause` follows "Kubeflow Pipelines at HOST".
    pub fn new(kind: Kind, host: &str, cause: &str) -> RequestError {
        RequestError { kind, error: Error::new(format!("Kubeflow Pipelines at {host} {cause}")) }
    }

    /// Whether the object `id` does not exist. A gateway's 404 for a route does not name `id`.
    pub fn is_not_found(&self, id: &str) -> bool {
        self.kind == Kind::Missing && self.error.to_string().contains(id)
    }
}

impl From<Error> for RequestError {
    fn from(error: Error) -> RequestError {
        RequestError { kind: Kind::Refused, error }
    }
}

/// An HTTP response that is not the expected result.
pub(super) struct Reply {
    pub status: StatusCode,
    pub location: Option<String>,
    pub body: String,
}

impl Reply {
    /// Converts the response to an error. `purpose` completes the message "refuses to …".
    pub fn to_error(&self, host: &str, purpose: &str, has_login: bool) -> RequestError {
        let Reply { status, location, body } = self;
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let message = ["message", "error_message", "error"].iter().find_map(|k| json[k].as_str());
        let is_page = body.trim_start().starts_with('<');
        let said = message.or((!is_page).then_some(body.trim())).unwrap_or_default();
        let said: String = said.chars().take(600).collect();
        let of_login = |text: &str| {
            let signs = ["login", "log in", "sign in", "sign_in", "password", "/dex", "auth"];
            signs.iter().any(|sign| text.to_lowercase().contains(sign))
        };
        let log_in = if is_internal(host) { MOUNT_TOKEN } else { LOG_IN };
        let advice = match has_login {
            true => format!("your login is wrong or has expired, so {log_in}"),
            false => log_in.into(),
        };
        let (kind, cause) = match (status.as_u16(), location) {
            (429 | 500.., _) => {
                (Kind::Passing, format!("has failed to {purpose} ({status}): {said}"))
            }
            (300..=399, Some(to)) if !of_login(to) => {
                (Kind::Refused, format!("redirects to {to}; if that is it, correct `kfp_host`"))
            }
            (300..=399, _) => (Kind::Refused, format!("leads to a login page; {advice}")),
            _ if is_page && of_login(body) => {
                (Kind::Refused, format!("answers with a login page; {advice}"))
            }
            (401, _) => (Kind::Refused, format!("wants a login; {advice}")),
            (403, _) => {
                let advice = "check `namespace`, and that your login may use it";
                (Kind::Refused, format!("does not allow you to {purpose}: {said}; {advice}"))
            }
            (404, _) if message.is_some() && purpose != FIRST_REQUEST => {
                (Kind::Missing, format!("cannot {purpose}: {said}"))
            }
            (200..=299 | 404, _) => {
                let advice = "it must be version 2, and behind Kubeflow's gateway `kfp_host` \
                              ends in /pipeline";
                (Kind::Refused, format!("does not answer as its API would ({status}); {advice}"))
            }
            _ => (Kind::Refused, format!("refuses to {purpose} ({status}): {said}")),
        };
        RequestError::new(kind, host, &cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inside_the_cluster_the_advice_leads_to_a_token_that_works_there() {
        let reply = Reply { status: StatusCode::UNAUTHORIZED, location: None, body: "{}".into() };
        let advice = |host| Error::from(reply.to_error(host, "list pipelines", false)).to_string();
        let inside = advice("http://ml-pipeline.kubeflow.svc.cluster.local:8888");
        assert!(inside.contains("init --pod-default") && !inside.contains("COOKIES"), "{inside}");
        let label = MOUNT_TOKEN.split('"').nth(1).unwrap();
        assert!(crate::setup::POD_DEFAULT.contains(&format!("desc: {label}\n")));
        assert!(advice("https://kubeflow.example/pipeline").contains("KF_PIPELINES_COOKIES"));
    }
}
