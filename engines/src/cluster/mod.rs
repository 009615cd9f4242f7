//! What every run on a cluster needs, and the engines that talk to Kubernetes themselves.

pub(crate) mod argo;
pub(crate) mod claims;
pub(crate) mod classes;
mod engine;
mod helper;
mod kubernetes;
mod pods;
mod prepare;
mod profiles;
mod survey;
mod telling;
mod volume;

use std::sync::Arc;

pub(crate) use argo::Argo;
pub(crate) use engine::{OnCluster, Standing};
use kale_core::storage::{Directory, Storage};
pub(crate) use kubernetes::Kubernetes;
pub use pods::Pods;
pub use prepare::{build_options, prepare};
pub use profiles::check_profiles;
pub use survey::Survey;
pub(crate) use telling::Teller;
pub(crate) use volume::{Reader, Volume};

use crate::settings::{Settings, Store};
use crate::{Error, Result, connect};

/// The store of cluster runs, if this machine can reach it. It cannot reach a volume.
pub async fn open_store(settings: &Settings) -> Result<Option<Arc<dyn Storage>>> {
    Ok(match &settings.store {
        Some(Store::Directory(path)) => {
            Some(Arc::new(Directory::new(path).map_err(Error::at(path))?))
        }
        Some(Store::S3(s3)) => {
            let cluster = connect::kubernetes(settings).await.ok();
            Some(Arc::new(connect::bucket(s3, cluster.as_ref()).await?))
        }
        Some(Store::Volume { .. }) | None => None,
    })
}
