//! Requests to MLflow's REST API.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Method, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{Error, Result, Server};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one request waits in all for a server that limits the request rate.
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const LARGEST_RESPONSE: usize = 64 << 20;

/// A blocking client, which must not be called from asynchronous code.
pub struct Client {
    pub(crate) server: Server,
    pub(crate) http: reqwest::Client,
    /// The timeout of the request with which each exchange begins.
    pub(crate) first_timeout: Duration,
}

impl Client {
    pub fn new(server: &Server) -> Result<Client> {
        #[allow(deprecated, reason = "the other provider, aws-lc, is slow to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let headers = HeaderMap::from_iter(server.login.header()?.map(|it| (AUTHORIZATION, it)));
        // A redirect may lead to a host that must not see the credentials.
        let builder = reqwest::Client::builder().redirect(redirect::Policy::none());
        let builder = builder.default_headers(headers).user_agent("kale-rs");
        let roots = server.roots.iter().filter_map(|der| Certificate::from_der(der).ok());
        // An image may have no system CAs, which a server without TLS does not need.
        let builder = match server.uri.starts_with("https:") {
            true => builder.tls_certs_merge(roots),
            false => builder.tls_certs_only(roots),
        };
        let http = builder.build().map_err(Error::unreachable)?;
        Ok(Client { server: server.clone(), http, first_timeout: REQUEST_TIMEOUT })
    }

    /// Makes the client give up on a server that does not begin to answer within `timeout`.
    pub fn giving_up_after(self, timeout: Duration) -> Client {
        Client { first_timeout: timeout, ..self }
    }

    /// Checks the address and the credentials, without changing anything.
    pub fn probe(&self) -> Result<()> {
        let search = self.api("experiments/search", &[("max_results", "1")])?;
        self.call(Method::GET, search, None, self.first_timeout).map(drop)
    }

    pub(crate) fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        self.call(Method::GET, self.api(path, query)?, None, REQUEST_TIMEOUT)
    }

    pub(crate) fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, self.api(path, &[])?, Some(body), REQUEST_TIMEOUT)
    }

    pub(crate) fn api(&self, path: &str, query: &[(&str, &str)]) -> Result<Url> {
        self.url(&format!("api/2.0/mlflow/{path}"), query)
    }

    pub(crate) fn url(&self, path: &str, query: &[(&str, &str)]) -> Result<Url> {
        let mut url = Url::parse(&format!("{}/{path}", self.server.uri)).map_err(Error::new)?;
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        Ok(url)
    }

    /// Only a request that was rate-limited is repeated, since any other may have had its effect.
    pub(crate) fn call(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
        timeout: Duration,
    ) -> Result<Value> {
        let (mut waited, mut pause) = (Duration::ZERO, Duration::from_millis(250));
        loop {
            let mut request = self.http.request(method.clone(), url.clone());
            if let Some(body) = body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
            }
            let reply = block_on(async { tokio::time::timeout(timeout, exchange(request)).await });
            let reply = reply.map_err(|_| silence(timeout))??;
            pause = reply.retry_after.unwrap_or_default().max(pause * 2);
            waited = waited.saturating_add(pause);
            if reply.status != StatusCode::TOO_MANY_REQUESTS
                || waited > LONGEST_BACKOFF.min(timeout)
            {
                let not_json = |_| {
                    Error::new("the answer is not MLflow's; does the address lead to a login page?")
                };
                return serde_json::from_slice(&reply.accepted()?).map_err(not_json);
            }
            std::thread::sleep(pause);
        }
    }
}

pub(crate) fn silence(waited: Duration) -> Error {
    Error::outage(format!("the server has not answered in {} s", waited.as_secs()))
}

pub(crate) struct Reply {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Vec<u8>,
}

impl Reply {
    pub fn accepted(self) -> Result<Vec<u8>> {
        match self.status.is_success() {
            true => Ok(self.body),
            false => Err(Error::refused(self.status, &self.body)),
        }
    }
}

pub(crate) async fn exchange(request: RequestBuilder) -> Result<Reply> {
    let mut response = request.send().await.map_err(Error::unreachable)?;
    let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Error::unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_RESPONSE {
            return Err(Error::new("the server's answer is larger than the limit of 64 MiB"));
        }
    }
    Ok(Reply { status: response.status(), retry_after: seconds.map(Duration::from_secs), body })
}

/// The runtime is never dropped, so a pending DNS lookup cannot delay the process's exit.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).enable_all().build().expect("a thread can be started")
    });
    RUNTIME.block_on(work)
}

/// The items of a list, which the server omits if it is empty.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A 64-bit integer, which protobuf's JSON may write as a string, and omits if it is 0.
pub(crate) fn integer(value: &Value) -> i64 {
    value.as_i64().or_else(|| text(value).parse().ok()).unwrap_or(0)
}

/// Collects the list `field` from every page. `page` takes the token, which is empty at first.
pub(crate) fn all_pages(field: &str, page: impl Fn(&str) -> Result<Value>) -> Result<Vec<Value>> {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let answer = page(&token)?;
        let (found, next) = (items(&answer[field]), text(&answer["next_page_token"]));
        all.extend_from_slice(found);
        if next.is_empty() || next == token {
            return Ok(all);
        }
        token = next.into();
    }
}
