//! The cluster's clock, which object timestamps use. This machine's clock may differ.

use std::sync::atomic::{AtomicI64, Ordering};

use http::Response;
use http::header::DATE;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// The seconds by which the API server's clock is ahead of the local clock.
static LEAD: AtomicI64 = AtomicI64::new(0);

/// The current cluster time, estimated from the API server's latest response.
pub fn now() -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(LEAD.load(Ordering::Relaxed))
}

/// The seconds since `time`, or 0 if `time` is `None` or in the future.
pub fn age(time: Option<&Time>) -> u64 {
    let seconds = time.map(|time| now().as_second() - time.0.as_second());
    seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0)
}

pub(crate) fn set_by<B>(reply: Response<B>) -> Response<B> {
    let date = reply.headers().get(DATE);
    if let Some(date) = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()) {
        // Whole seconds, rounded towards zero, as the header has no fraction.
        LEAD.store(date.duration_since(Timestamp::now()).as_secs(), Ordering::Relaxed);
    }
    reply
}
