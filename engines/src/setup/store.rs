//! Checks that the store exists, and that the user and the pods can write to it.

use std::io;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kale_core::storage::{Directory, Storage};

use super::Finding;
use super::cluster::Cluster;
use crate::cluster::{claims, classes};
use crate::connect::{self, refusal};
use crate::settings::{CloudBucket, S3, Settings, Store, kfp_bucket};

pub(super) async fn check(
    settings: &Settings,
    cluster: Option<&Cluster>,
    wants_cluster: bool,
) -> Vec<Finding> {
    vec![match (settings.required_store(), cluster) {
        (Err(missing), _) if wants_cluster => Finding::fault(missing),
        (Err(_), _) => Finding::skipped("none is set, and local runs need none"),
        (Ok(Store::Directory(path)), _) => {
            let (tried, path) = (Directory::new(path), path.display());
            match tried.and_then(|store| round_trip(&store)) {
                Ok(()) => Finding::ok(format!("{path} can be written; every node must see it too")),
                Err(error) => Finding::fault(format!("{error}; correct `store`, or its owner")),
            }
        }
        (Ok(_), None) => Finding::skipped("there is no cluster to ask"),
        (Ok(Store::Volume { claim }), Some(cluster)) => check_claim(claim, cluster).await,
        (Ok(Store::S3(s3)), Some(cluster)) => check_bucket(s3, cluster).await,
        (Ok(Store::Cloud(bucket)), Some(cluster)) => check_cloud(bucket, cluster).await,
    }]
}

/// Tests every store operation that a run uses, on a small blob.
///
/// That includes reading a missing blob, which every run does. S3 denies such a read if the keys
/// lack permission to list.
fn round_trip(store: &dyn Storage) -> io::Result<()> {
    let key = format!("doctor-{}", kale_core::random_id(4));
    store.write_bytes(&key, b"kale-rs")?;
    let read = store.read_bytes(&key);
    store.remove(&key)?;
    store.list(&key)?;
    match (read?.as_deref(), store.read_bytes(&key)?) {
        (Some(b"kale-rs"), None) => Ok(()),
        _ => Err(io::Error::other("the store does not give back what was written to it")),
    }
}

/// Opens the bucket, and makes a [`round_trip`] to it.
async fn try_bucket(s3: &S3, cluster: &Cluster) -> io::Result<()> {
    let bucket = connect::bucket(s3, &cluster.client).await.map_err(io::Error::other)?;
    tokio::task::spawn_blocking(move || round_trip(&bucket)).await?
}

/// The settings that make KFP's bucket the store, if this machine can use that bucket.
pub(super) async fn kfp_bucket(
    cluster: &Cluster,
    own: &Settings,
) -> Option<Vec<(&'static str, String)>> {
    let found = kfp_bucket::find(&cluster.client, own.own_pod.is_some()).await.ok()?;
    let folder = tempfile::tempdir().ok()?;
    let Store::S3(s3) = Settings::load(folder.path(), &found).ok()?.store? else { return None };
    // Outside the cluster, the server's name does not resolve.
    kfp_bucket::answers(s3.endpoint.as_deref()?).await.then_some(())?;
    try_bucket(&s3, cluster).await.ok().map(|()| found)
}

async fn check_bucket(s3: &S3, cluster: &Cluster) -> Finding {
    let (url, secret) = (&s3.url, s3.secret.as_deref());
    if secret.is_none() && !s3.machine_credentials {
        return Finding::fault(format!(
            "pods have no keys for {url}; name a secret that holds them in `s3_secret`, \
             or set `s3_machine_credentials = true`"
        ));
    }
    // `connect::bucket` would fall back on this machine's own keys, which pods do not have.
    if let Err(error) = connect::keys_in_secret(s3, &cluster.client).await {
        return unread_secret(secret, error, cluster).await;
    }
    if let Err(error) = try_bucket(s3, cluster).await {
        return Finding::fault(error);
    }
    let host = s3.pod_endpoint.as_deref().and_then(|url| reqwest::Url::parse(url).ok());
    match host.as_ref().and_then(reqwest::Url::host_str) {
        Some(host @ ("localhost" | "127.0.0.1" | "[::1]")) => Finding::fault(format!(
            "to a pod, {host} is the pod itself; give the server's address in `s3_pod_endpoint`"
        )),
        _ => Finding::ok(format!("{url} can be written and read")),
    }
}

async fn check_cloud(bucket: &CloudBucket, cluster: &Cluster) -> Finding {
    let (url, prefix) = (&bucket.url, bucket.cloud.prefix());
    if bucket.secret.is_none() && !bucket.machine_credentials {
        return Finding::fault(format!(
            "pods have no key for {url}; name a secret that holds one in `{prefix}_secret`, \
             or set `{prefix}_machine_credentials = true`"
        ));
    }
    if let Err(error) = connect::cloud_key_in_secret(bucket, &cluster.client).await {
        return unread_secret(bucket.secret.as_deref(), error, cluster).await;
    }
    let tried = async {
        let store = connect::cloud_bucket(bucket, Some(&cluster.client)).await;
        let store = store.map_err(io::Error::other)?;
        tokio::task::spawn_blocking(move || round_trip(&store)).await?
    };
    let works = |()| Finding::ok(format!("{url} can be written and read"));
    tried.await.map_or_else(Finding::fault, works)
}

/// A secret that the user may not read can still serve the pods.
async fn unread_secret(name: Option<&str>, error: crate::Error, cluster: &Cluster) -> Finding {
    match cluster.has::<Secret>(name.unwrap_or_default()).await {
        None => Finding::warning(error),
        Some(_) => Finding::fault(error),
    }
}

async fn check_claim(name: &str, cluster: &Cluster) -> Finding {
    let namespace = cluster.namespace();
    let claim = match cluster.api::<PersistentVolumeClaim>().get_opt(name).await {
        Ok(Some(claim)) => claim,
        Ok(None) => {
            let message = format!("there is no claim {name} in {namespace}; run `kale-rs init`");
            return Finding::fault(message);
        }
        Err(error) => return Finding::warning(format!("cannot tell: {}", refusal(&error))),
    };
    if let Some(blocker) = claims::blocker(&cluster.client, &claim).await {
        return Finding::fault(blocker);
    }
    let class = classes::class_of(&claim).unwrap_or_default();
    match (claims::is_bound(&claim), claims::is_single_node(&claim), class) {
        (false, _, "") => Finding::fault(format!(
            "the claim {name} has neither a volume nor a storage class; delete it, and run \
             `kale-rs init --storage-class CLASS`"
        )),
        (_, true, _) => Finding::ok(format!(
            "the claim {name} is ReadWriteOnce, so the pods of a run will share one node"
        )),
        (false, false, class)
            if classes::serves_many_nodes(&cluster.client, class).await.is_none() =>
        {
            Finding::warning(format!(
                "the claim {name} has no volume yet, and it is not known whether its storage class \
                 {class} can serve ReadWriteMany; the first run will tell"
            ))
        }
        _ => Finding::ok(format!("the claim {name} can be shared by a run's pods")),
    }
}
