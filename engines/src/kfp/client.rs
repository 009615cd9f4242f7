//! Requests to the REST API of Kubeflow Pipelines.

use std::time::{Duration, Instant};

use backon::Retryable;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::errors::{Answer, Kind, Reply, RequestError, is_internal};
use crate::connect::{self, with_causes};
use crate::settings::{KfpLogin, Settings};
use crate::{Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Client {
    http: reqwest::Client,
    pub host: String,
    login: KfpLogin,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Client> {
        // A redirect leads to a login page, perhaps on a host that must not see the credentials.
        let http = connect::http(settings.kfp.ca.as_deref())?.redirect(redirect::Policy::none());
        let http =
            http.timeout(REQUEST_TIMEOUT).build().map_err(|e| Error::new(with_causes(&e)))?;
        let host = settings.required_kfp_host()?.to_owned();
        Ok(Client { http, host, login: settings.kfp.login.clone() })
    }

    /// Whether the host is the API server's own address in the cluster, and not the gateway's.
    pub fn is_internal(&self) -> bool {
        is_internal(&self.host)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/apis/v2beta1/{path}", self.host))
    }

    /// Reads `path`, and retries transient errors for up to `time_limit`.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        purpose: &str,
        time_limit: Duration,
    ) -> Answer<T> {
        let began = Instant::now();
        let send = || self.send(self.request(Method::GET, path).query(query), purpose);
        let may_pass =
            |error: &RequestError| error.kind == Kind::Passing && began.elapsed() < time_limit;
        send.retry(kale_cluster::api::BACKOFF).when(may_pass).await
    }

    /// The object in the collection at `path` whose `key` is `name`.
    pub async fn find(
        &self,
        path: &str,
        scope: &[(&str, &str)],
        (key, name): (&str, &str),
    ) -> Answer<Option<Value>> {
        let field = match path.rsplit('/').next().unwrap_or(path) {
            "versions" => "pipeline_versions",
            collection => collection,
        };
        let equals = json!({"key": key, "operation": "EQUALS", "string_value": name});
        let filter = json!({"predicates": [equals]}).to_string();
        // Older servers have only display names, and MySQL's comparison ignores case.
        let is_it = |item: &Value| {
            let given = item.get(key).unwrap_or(&item["display_name"]).as_str();
            given.is_some_and(|given| given.to_lowercase() == name.to_lowercase())
        };
        let query = [scope, &[("filter", &filter)]].concat();
        Ok(self.list(path, &query, field).await?.into_iter().find(is_it))
    }

    /// The objects in `field` of every page of the collection at `path`.
    pub async fn list(
        &self,
        path: &str,
        query: &[(&str, &str)],
        field: &str,
    ) -> Answer<Vec<Value>> {
        let purpose = match field {
            "pipeline_versions" => "list the pipeline's versions".to_owned(),
            "recurringRuns" => "list recurring runs".to_owned(),
            collection => format!("list {collection}"),
        };
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let mut query = query.to_vec();
            query.extend((!token.is_empty()).then_some(("page_token", &*token)));
            let page: Value = self.get(path, &query, &purpose, Duration::from_secs(20)).await?;
            all.extend(page[field].as_array().into_iter().flatten().cloned());
            match page["next_page_token"].as_str() {
                Some(next) if !next.is_empty() && next != token => token = next.into(),
                _ => return Ok(all),
            }
        }
    }

    /// Sends `request` once. `purpose` completes the error message "refuses to …".
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        purpose: &str,
    ) -> Answer<T> {
        let unreachable = |error: reqwest::Error| {
            let cause = with_causes(&error.without_url());
            RequestError::new(
                Kind::Passing,
                &self.host,
                &format!("cannot be reached: {cause}; check `kfp_host`"),
            )
        };
        let response = self.log_in(request)?.send().await.map_err(unreachable)?;
        let status = response.status();
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        // The query string of a login page's URL may contain a secret.
        let location = location.and_then(|to| to.split('?').next()).map(str::to_owned);
        let body = response.text().await.map_err(unreachable)?;
        match serde_json::from_str(&body) {
            Ok(answer) if status.is_success() => Ok(answer),
            _ => {
                let reply = Reply { status, location, body };
                Err(reply.to_error(&self.host, purpose, self.login.is_set()))
            }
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
}
