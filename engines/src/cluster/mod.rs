//! Code shared by all cluster runs, and the engines that use the Kubernetes API directly.

pub(crate) mod argo;
pub(crate) mod claims;
pub(crate) mod classes;
pub(crate) mod cron;
mod engine;
mod facts;
mod kubernetes;
mod pod_events;
mod pods;
mod prepare;
mod profiles;
pub(crate) mod sweep;
mod volume;

use std::sync::Arc;

pub(crate) use argo::Argo;
pub(crate) use engine::{KubeOrchestrator, RunState};
pub use facts::ClusterFacts;
use kale_core::storage::{Directory, Storage};
pub(crate) use kubernetes::Kubernetes;
pub(crate) use pod_events::EventRelay;
pub use pods::Pods;
pub use prepare::prepare;
pub use profiles::check_profiles;
pub(crate) use volume::{Reader, Volume};

use crate::settings::{Settings, Store};
use crate::{Error, Result, connect};

/// Opens the store of cluster runs, if this machine can access it directly. A volume gives `None`.
pub async fn open_store(settings: &Settings) -> Result<Option<Arc<dyn Storage>>> {
    Ok(match &settings.store {
        Some(Store::Directory(path)) => {
            Some(Arc::new(Directory::new(path).map_err(Error::at(path))?))
        }
        Some(Store::S3(s3)) => {
            let cluster = connect::kubernetes(settings).await.ok();
            Some(Arc::new(connect::bucket(s3, cluster.as_ref()).await?))
        }
        Some(Store::Cloud(bucket)) => {
            let cluster = connect::kubernetes(settings).await.ok();
            Some(Arc::new(connect::cloud_bucket(bucket, cluster.as_ref()).await?))
        }
        Some(Store::Volume { .. }) | None => None,
    })
}
