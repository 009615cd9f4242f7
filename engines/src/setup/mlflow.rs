//! Whether runs can be sent to MLflow.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kale_mlflow::Client;

use super::Finding;
use super::cluster::Cluster;
use crate::manifest::Target;
use crate::settings::{Mlflow, Settings};
use crate::{Error, Result, tracking};

const TIMEOUT: Duration = Duration::from_secs(15);

/// A server that cannot be used is only a warning, since runs go on without it.
pub(super) async fn check(settings: &Settings, cluster: Option<&Cluster>) -> Vec<Finding> {
    let Some(mlflow) = &settings.mlflow else {
        let words = "neither `mlflow_uri` nor MLFLOW_TRACKING_URI names an HTTP server";
        return vec![Finding::skipped(words)];
    };
    let (uri, own) = (&mlflow.uri, mlflow.clone());
    let probed = tokio::task::spawn_blocking(move || probe(&own)).await.map_err(Error::new);
    let mut findings = vec![match probed.flatten() {
        Ok(()) => Finding::ok(format!("{uri} answers, and lets you list experiments")),
        Err(error) => Finding::warning(format!("runs will wait to be sent to {uri}: {error}")),
    }];
    let Some(cluster) = cluster else { return findings };
    tracking::add_to(&mut Target::default(), settings, &mut |text| {
        findings.push(Finding::warning(text.trim_start_matches("warning: ")));
    });
    if let Some(name) = &mlflow.secret
        && cluster.has::<Secret>(name).await == Some(false)
    {
        let keys = mlflow.secret_keys.iter().map(|key| format!(" --from-literal={key}=…"));
        findings.push(Finding::fault(format!(
            "there is no secret {name}; create it with `kubectl -n {} create secret generic {name}{}`",
            cluster.namespace(),
            String::from_iter(keys)
        )));
    }
    findings
}

fn probe(mlflow: &Mlflow) -> Result<()> {
    let client = Client::new(&mlflow.server()?).map_err(Error::new)?;
    client.giving_up_after(TIMEOUT).probe().map_err(Error::new)
}
