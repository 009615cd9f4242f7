//! Requests to the REST API of Kubeflow Pipelines, and their faults in the user's words.

use std::time::{Duration, Instant};

use reqwest::header::{AUTHORIZATION, COOKIE, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::connect::{self, with_causes};
use crate::settings::{KfpLogin, Settings};
use crate::{Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_IN: &str = "set KF_PIPELINES_TOKEN to a bearer token, \
                      or KF_PIPELINES_COOKIES to your browser's session cookie";

pub(super) struct Client {
    http: reqwest::Client,
    pub host: String,
    login: KfpLogin,
}

/// A request that has failed.
pub(super) struct Fault {
    pub kind: Kind,
    error: Error,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The server may be restarting, and may or may not have done as it was asked.
    Passing,
    /// The server knows no such object.
    Missing,
    Refused,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        fault.error
    }
}

pub(super) type Answer<T> = std::result::Result<T, Fault>;

impl Client {
    pub fn new(settings: &Settings) -> Result<Client> {
        // A redirect leads to a login page, perhaps on a host that must not see the login.
        let http = connect::http(settings.kfp.ca.as_deref())?.redirect(redirect::Policy::none());
        let http =
            http.timeout(REQUEST_TIMEOUT).build().map_err(|e| Error::new(with_causes(&e)))?;
        let host = settings.required_kfp_host()?.to_owned();
        Ok(Client { http, host, login: settings.kfp.login.clone() })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/apis/v2beta1/{path}", self.host))
    }

    /// Reads `path`, and tries again for as long as `patience` while the server is away.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        purpose: &str,
        patience: Duration,
    ) -> Answer<T> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(250));
        loop {
            match self.send(self.request(Method::GET, path).query(query), purpose).await {
                Err(fault) if fault.kind == Kind::Passing && began.elapsed() < patience => {}
                answer => return answer,
            }
            tokio::time::sleep(pause).await;
            pause = Duration::from_secs(5).min(pause * 2);
        }
    }

    /// The object in the collection at `path` whose `key` is `name`.
    pub async fn find(
        &self,
        path: &str,
        scope: &[(&str, &str)],
        (key, name): (&str, &str),
    ) -> Answer<Option<Value>> {
        let (field, purpose) = match path.rsplit('/').next().unwrap_or(path) {
            "versions" => ("pipeline_versions", "list the pipeline's versions".to_owned()),
            collection => (collection, format!("list {collection}")),
        };
        let equals = json!({"key": key, "operation": "EQUALS", "string_value": name});
        let (filter, mut token) = (json!({"predicates": [equals]}).to_string(), String::new());
        loop {
            let mut query = [scope, &[("filter", &filter)]].concat();
            query.extend((!token.is_empty()).then_some(("page_token", &*token)));
            let page: Value = self.get(path, &query, &purpose, Duration::from_secs(20)).await?;
            // Older servers have only display names, and MySQL's comparison ignores case.
            let is_it = |item: &&Value| {
                let given = item.get(key).unwrap_or(&item["display_name"]).as_str();
                given.is_some_and(|given| given.to_lowercase() == name.to_lowercase())
            };
            if let Some(item) = page[field].as_array().into_iter().flatten().find(is_it) {
                return Ok(Some(item.clone()));
            }
            match page["next_page_token"].as_str() {
                Some(next) if !next.is_empty() && next != token => token = next.into(),
                _ => return Ok(None),
            }
        }
    }

    /// Sends `request` once. `purpose` completes "it refuses to".
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        purpose: &str,
    ) -> Answer<T> {
        let unreachable = |error: reqwest::Error| {
            let cause = with_causes(&error.without_url());
            self.fault(Kind::Passing, format!("cannot be reached: {cause}; check `kfp_host`"))
        };
        let request = self.log_in(request).map_err(|error| Fault { kind: Kind::Refused, error })?;
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        // The query of a login page's address may hold a secret.
        let location = location.and_then(|to| to.split('?').next()).map(str::to_owned);
        let body = response.text().await.map_err(unreachable)?;
        match serde_json::from_str(&body) {
            Ok(answer) if status.is_success() => Ok(answer),
            _ => Err(self.explain(status, location, &body, purpose)),
        }
    }

    fn log_in(&self, mut request: RequestBuilder) -> Result<RequestBuilder> {
        let token = self.login.token()?.map(|token| format!("Bearer {token}"));
        let headers = [
            (AUTHORIZATION, token.as_deref(), "the token"),
            (COOKIE, self.login.cookies(), "KF_PIPELINES_COOKIES"),
        ];
        for (name, text, source) in headers {
            let Some(text) = text else { continue };
            let mut value = HeaderValue::from_str(text.trim()).map_err(|_| {
                Error::new(format!("{source} for Kubeflow Pipelines must be one line of text"))
            })?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        Ok(request)
    }

    fn explain(&self, status: StatusCode, to: Option<String>, body: &str, purpose: &str) -> Fault {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let message = ["message", "error_message", "error"].iter().find_map(|k| json[k].as_str());
        let is_page = body.trim_start().starts_with('<');
        let said = message.or((!is_page).then_some(body.trim())).unwrap_or_default();
        let said: String = said.chars().take(600).collect();
        let of_login = |text: &str| {
            let signs = ["login", "log in", "sign in", "sign_in", "password", "/dex", "auth"];
            signs.iter().any(|sign| text.to_lowercase().contains(sign))
        };
        let advice = match self.login.is_set() {
            true => format!("your login is wrong or has expired, so {LOG_IN}"),
            false => LOG_IN.into(),
        };
        let (kind, cause) = match (status.as_u16(), to) {
            (429 | 500.., _) => {
                (Kind::Passing, format!("has failed to {purpose} ({status}): {said}"))
            }
            (300..=399, Some(to)) if !of_login(&to) => {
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
            (404, _) if message.is_some() && purpose != super::GREET => {
                (Kind::Missing, format!("cannot {purpose}: {said}"))
            }
            (200..=299 | 404, _) => {
                let advice = "it must be version 2, and behind Kubeflow's gateway `kfp_host` \
                              ends in /pipeline";
                (Kind::Refused, format!("does not answer as its API would ({status}); {advice}"))
            }
            _ => (Kind::Refused, format!("refuses to {purpose} ({status}): {said}")),
        };
        self.fault(kind, cause)
    }

    fn fault(&self, kind: Kind, cause: String) -> Fault {
        Fault { kind, error: Error::new(format!("Kubeflow Pipelines at {} {cause}", self.host)) }
    }
}
