//! Kubernetes API calls that survive a restart of the API server, and messages for their errors.

use std::io;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, WatchEvent, WatchParams};
use kube::client::ClientBuilder;
use kube::{Api, Client, Config};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use tower::util::MapResponseLayer;

use crate::clock;

/// How long the API server may be unavailable.
pub const OUTAGE: Duration = Duration::from_secs(120);
/// The timeout of one call. A connection can fail silently.
const CALL: Duration = Duration::from_secs(30);
/// How long a 401 or 403 response is retried after an outage.
const WARM_UP: Duration = Duration::from_secs(15);

/// The pauses between attempts at a network call. The caller decides when to give up.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times();

/// A client for `config`. The client must be created inside the async runtime that will drive it.
pub fn client(config: Config) -> kube::Result<Client> {
    #[allow(deprecated, reason = "the other provider would need CMake to cross-build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(clock::set_by)).build())
}

/// The resource whose objects have this `apiVersion` and `kind`.
pub fn resource(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// Makes `call` once, with a timeout. Without this function or [`retry`], a client can wait for
/// ever for a response.
pub async fn once<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(CALL, call).await.unwrap_or_else(|_| Err(timed_out()))
}

pub(crate) fn timed_out() -> kube::Error {
    kube::Error::ReadEvents(io::ErrorKind::TimedOut.into())
}

/// Makes `call` until the server answers it, for up to [`OUTAGE`].
///
/// A call may have taken effect although its response was lost, so the call must be idempotent.
pub async fn retry<T, F>(mut call: impl FnMut() -> F) -> kube::Result<T>
where
    F: Future<Output = kube::Result<T>>,
{
    let (start, mut last_outage) = (Instant::now(), None::<Instant>);
    let may_pass = |error: &kube::Error| {
        if is_transient(error) {
            last_outage = Some(Instant::now());
            return start.elapsed() < OUTAGE;
        }
        // A server that has just started rejects calls until it has loaded its RBAC roles.
        matches!(code(error), Some(401 | 403))
            && last_outage.map_or(start.elapsed() < WARM_UP / 10, |at| at.elapsed() < WARM_UP)
    };
    (|| once(call())).retry(BACKOFF).when(may_pass).await
}

/// The HTTP status of the server's response, if there was a response.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Treats a 404 as success, for a call that changes or deletes an object.
pub fn unless_gone<T>(answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(error) if code(&error) == Some(404) => Ok(()),
        answer => answer.map(drop),
    }
}

/// Whether the same call may well succeed later.
pub fn is_transient(error: &kube::Error) -> bool {
    match error {
        // Two concurrent creations can conflict in quota accounting, which creates nothing.
        kube::Error::Api(status) if status.is_conflict() => true,
        kube::Error::Api(status) => matches!(status.code, 408 | 429 | 500..),
        kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::ReadEvents(_) => true,
        _ => false,
    }
}

/// A message for `error`, which prevented `action`, such as `create the TFJob`.
pub fn explain(error: &kube::Error, action: &str) -> String {
    let kube::Error::Api(status) = error else {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
        let cause = causes.last().unwrap_or(error);
        return format!("cannot {action}: the Kubernetes API cannot be reached: {cause}");
    };
    let advice = match status.code {
        401 => "; the credentials are wrong or have expired, so log in to the cluster again",
        // Quotas and admission policies return 403 too, and their messages need no advice.
        403 if status.message.contains(" cannot ") => {
            "; a permission is missing: `kale-rs doctor` lists those that a run needs, \
             and `kale-rs init` offers to grant them"
        }
        _ => "",
    };
    format!("cannot {action}: {}{advice}", status.message.trim())
}

/// Returns when an object with the labels `selector` has changed since the list whose resource
/// version is `version`, and after `limit` at the latest.
///
/// The caller then lists again, so a watch that expires, breaks or is refused loses nothing.
pub(crate) async fn changed<K>(api: &Api<K>, selector: &str, version: &str, limit: Duration)
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    let watch = async {
        let params = WatchParams::default().labels(selector).disable_bookmarks();
        let event = std::pin::pin!(api.watch(&params, version).await.ok()?).next().await?.ok()?;
        (!matches!(event, WatchEvent::Error(_))).then_some(())
    };
    // Pause, because changes come in bursts. Back off for longer if the watch has failed.
    let pause = if timeout(limit, watch).await == Ok(None) { 1000 } else { 100 };
    sleep(Duration::from_millis(pause)).await;
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn refusal(code: u16, message: &str) -> kube::Error {
        kube::Error::Api(Status::failure(message, "").with_code(code).boxed())
    }

    #[tokio::test]
    async fn a_restart_is_outlasted_and_a_verdict_is_not() {
        let mut answers = vec![Ok(7), Err(refusal(403, "")), Err(refusal(503, ""))];
        assert_eq!(retry(|| std::future::ready(answers.pop().unwrap())).await.unwrap(), 7);
        let mut answers = vec![Ok(7), Err(refusal(422, ""))];
        assert!(retry(|| std::future::ready(answers.pop().unwrap())).await.is_err());
    }

    #[test]
    fn a_conflict_passes_and_an_object_that_exists_does_not() {
        let error = |reason| kube::Error::Api(Status::failure("", reason).with_code(409).boxed());
        assert!(is_transient(&error("Conflict")) && !is_transient(&error("AlreadyExists")));
    }

    #[test]
    fn only_a_missing_permission_is_called_one() {
        let role = refusal(403, r#"User "a" cannot create resource "tfjobs""#);
        assert!(explain(&role, "create it").contains("a permission is missing"));
        assert_eq!(
            explain(&refusal(403, "exceeded quota"), "do it"),
            "cannot do it: exceeded quota"
        );
    }
}
