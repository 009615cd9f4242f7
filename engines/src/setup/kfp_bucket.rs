//! The part of Kubeflow Pipelines' own bucket that a Kubeflow profile may use as its store.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

use super::cluster::Cluster;
use super::store::try_bucket;
use crate::settings::{Settings, Store};

const SECRET: &str = "mlpipeline-minio-artifact";
/// Kubeflow 1.10 has no ConfigMap that names the server.
const ENDPOINT_OF_1_10: &str = "http://minio-service.kubeflow:9000";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The settings for that store, if the namespace has its keys and this machine can use it.
pub(super) async fn settings(
    cluster: &Cluster,
    own: &Settings,
) -> Option<Vec<(&'static str, String)>> {
    let repository = repository(cluster).await.unwrap_or_default();
    let text = |pointer| repository.pointer(pointer).and_then(Value::as_str);
    let endpoint = match text("/s3/endpoint") {
        Some(host) if repository["s3"]["insecure"] == true => format!("http://{host}"),
        Some(host) => format!("https://{host}"),
        None => own.is_in_a_pod.then_some(ENDPOINT_OF_1_10)?.into(),
    };
    let secret = text("/s3/accessKeySecret/name").unwrap_or(SECRET);
    (cluster.has::<Secret>(secret).await == Some(true)).then_some(())?;
    let id = text("/s3/accessKeySecret/key").unwrap_or("accesskey");
    let key = text("/s3/secretKeySecret/key").unwrap_or("secretkey");
    // The profile may also use `private-artifacts/`, but objects there expire.
    let bucket = text("/s3/bucket").unwrap_or("mlpipeline");
    let found = vec![
        ("store", format!("s3://{bucket}/private/{}/kale", cluster.namespace())),
        ("s3_endpoint", endpoint),
        ("s3_secret", secret.into()),
        ("s3_secret_keys", format!("{id},{key}")),
    ];
    works(cluster, &found).await.map(|()| found)
}

async fn repository(cluster: &Cluster) -> Option<Value> {
    let map = cluster.api::<ConfigMap>().get("artifact-repositories").await.ok()?;
    serde_saphyr::from_str(map.data?.get("default-namespaced")?).ok()
}

async fn works(cluster: &Cluster, found: &[(&'static str, String)]) -> Option<()> {
    let folder = tempfile::tempdir().ok()?;
    let Store::S3(s3) = Settings::load(folder.path(), found).ok()?.store? else { return None };
    // Outside the cluster the server's name does not resolve, which the S3 client would retry.
    let url = reqwest::Url::parse(s3.endpoint.as_deref()?).ok()?;
    let server = tokio::net::TcpStream::connect((url.host_str()?, url.port_or_known_default()?));
    tokio::time::timeout(CONNECT_TIMEOUT, server).await.ok()?.ok()?;
    try_bucket(&s3, cluster).await.ok()
}
