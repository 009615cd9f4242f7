//! The server's `healthz` response.

use std::time::{Duration, Instant};

use serde::Deserialize;

use super::client::Client;
use super::errors::FIRST_REQUEST;
use crate::manifest::kfp::Version;
use crate::{Error, Result};

/// How long to wait for the API server behind the gateway to become ready.
const TIMEOUT: Duration = Duration::from_secs(20);

/// The response of the API server, or of the web server in front of it at the gateway.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Health {
    pub multi_user: bool,
    #[serde(alias = "apiServerTagName")]
    tag_name: String,
    #[serde(alias = "pipelineStore")]
    pipeline_store: String,
    /// The web server waits one second for the API server, and then omits the other fields.
    #[serde(rename = "apiServerReady")]
    is_ready: Option<bool>,
}

impl Health {
    pub async fn of(client: &Client) -> Result<Health> {
        let began = Instant::now();
        loop {
            let health: Health = client.get("healthz", &[], FIRST_REQUEST, Duration::ZERO).await?;
            if health.is_ready != Some(false) {
                return Ok(health);
            }
            if began.elapsed() > TIMEOUT {
                return Err(Error::new(format!(
                    "Kubeflow Pipelines at {} serves its pages, but its API server has not been \
                     ready for {} s; try again, or ask the cluster's administrator",
                    client.host,
                    TIMEOUT.as_secs()
                )));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// The server's version. Released images before 2.16 were built without their tag, but servers
    /// from 2.15 report their pipeline store.
    pub fn version(&self) -> Option<Version> {
        match (&*self.tag_name, self.pipeline_store.is_empty()) {
            ("unknown", true) => Some(Version::UNTAGGED),
            ("unknown", false) => Some(Version(2, 15)),
            (tag, _) => Version::of_tag(tag),
        }
    }
}
