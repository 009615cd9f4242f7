//! The part of Kubeflow Pipelines' own bucket that a Kubeflow profile may use as its store.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use serde_json::Value;

use crate::connect::refusal;

const MAP: &str = "artifact-repositories";
const SECRET: &str = "mlpipeline-minio-artifact";
/// Kubeflow 1.10 has no ConfigMap that names the server.
const ENDPOINT_OF_1_10: &str = "http://minio-service.kubeflow:9000";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The settings for that store, or why the client's namespace has none.
pub(crate) async fn find(
    client: &Client,
    is_in_a_pod: bool,
) -> Result<Vec<(&'static str, String)>, String> {
    let namespace = client.default_namespace();
    let map = Api::<ConfigMap>::default_namespaced(client.clone()).get_opt(MAP).await;
    let repository = map.map_err(|error| refusal(&error))?.and_then(repository).unwrap_or_default();
    let text = |pointer| repository.pointer(pointer).and_then(Value::as_str);
    let secret = text("/s3/accessKeySecret/name").unwrap_or(SECRET);
    let found = Api::<Secret>::default_namespaced(client.clone()).get_metadata_opt(secret).await;
    let found = found.map_err(|error| refusal(&error))?;
    found.ok_or_else(|| format!("the namespace {namespace} has no secret {secret}"))?;
    let endpoint = match text("/s3/endpoint") {
        Some(host) if repository["s3"]["insecure"] == true => format!("http://{host}"),
        Some(host) => format!("https://{host}"),
        None if is_in_a_pod && answers(ENDPOINT_OF_1_10).await => ENDPOINT_OF_1_10.into(),
        None => return Err(format!("no ConfigMap {MAP} in {namespace} names an S3 server")),
    };
    let id = text("/s3/accessKeySecret/key").unwrap_or("accesskey");
    let key = text("/s3/secretKeySecret/key").unwrap_or("secretkey");
    // The profile may also use `private-artifacts/`, but objects there expire.
    let bucket = text("/s3/bucket").unwrap_or("mlpipeline");
    let found = [
        ("store", format!("s3://{bucket}/private/{namespace}/kale")),
        ("s3_endpoint", endpoint),
        ("s3_secret", secret.into()),
        ("s3_secret_keys", format!("{id},{key}")),
    ];
    Ok(found.into_iter().chain(text("/s3/region").map(|it| ("s3_region", it.into()))).collect())
}

fn repository(map: ConfigMap) -> Option<Value> {
    serde_saphyr::from_str(map.data?.get("default-namespaced")?).ok()
}

/// Whether the server at `endpoint` accepts a connection. The S3 client would keep retrying.
pub(crate) async fn answers(endpoint: &str) -> bool {
    let Ok(url) = reqwest::Url::parse(endpoint) else { return false };
    let Some(address) = url.host_str().zip(url.port_or_known_default()) else { return false };
    let connecting = tokio::net::TcpStream::connect(address);
    matches!(tokio::time::timeout(CONNECT_TIMEOUT, connecting).await, Ok(Ok(_)))
}
