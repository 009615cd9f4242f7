//! A store in a bucket: on Amazon S3 or any compatible server, on Google Cloud Storage, or on Azure
//! Blob Storage.
//!
//! Blobs stream in both directions. These servers show an object only when its upload is complete,
//! so a reader never sees a partial blob.

mod access;
mod cloud;
mod connection;
mod errors;
mod transfer;

use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kale_core::storage::{Fill, Storage};
use object_store::path::Path;
use object_store::{BackoffConfig, Error, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

pub use access::{Access, Keys};
pub use cloud::{Cloud, CloudAccess};
use errors::{explain, unless_missing};
use transfer::{Download, Upload};

/// Opens the store at `address` for a pod, with the access that its environment gives.
pub fn open_in_pod(address: &str) -> io::Result<Arc<dyn Storage>> {
    // Retry for about two minutes, so that a step survives a server restart. The library's
    // `retry_timeout` also limits how long a download can be resumed.
    let backoff = BackoffConfig { init_backoff: Duration::from_secs(1), ..Default::default() };
    let retry =
        RetryConfig { backoff, max_retries: 15, retry_timeout: Duration::from_secs(6 * 3600) };
    Ok(Arc::new(Bucket::new(address, |name| match Cloud::of(address) {
        Some(cloud) => CloudAccess::in_pod(cloud).client(name, retry),
        None => Ok(Arc::new(Access::from_environment().client(name, retry)?)),
    })?))
}

/// The blobs below one prefix of a bucket.
#[derive(Clone)]
pub struct Bucket {
    client: Arc<dyn ObjectStore>,
    /// `None` stands for S3.
    cloud: Option<Cloud>,
    name: String,
    prefix: Path,
    runtime: &'static Runtime,
}

impl Bucket {
    /// Opens the store at `s3://BUCKET/PREFIX`, without sending a request.
    pub fn open(address: &str, access: &Access) -> io::Result<Self> {
        Self::new(address, |name| Ok(Arc::new(access.client(name, RetryConfig::default())?)))
    }

    /// Opens the store at `gs://BUCKET/PREFIX` or `az://CONTAINER/PREFIX`, without sending a request.
    pub fn open_in_cloud(address: &str, access: &CloudAccess) -> io::Result<Self> {
        Self::new(address, |name| access.client(name, RetryConfig::default()))
    }

    fn new(
        address: &str,
        client: impl FnOnce(&str) -> io::Result<Arc<dyn ObjectStore>>,
    ) -> io::Result<Self> {
        let place = address.split_once("://").unwrap_or_default().1;
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = Path::parse(prefix).ok().filter(|_| !name.is_empty()).ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidInput, format!("`{address}` names no bucket"))
        })?;
        let (client, cloud) = (client(name)?, Cloud::of(address));
        Ok(Self { client, cloud, name: name.to_owned(), prefix, runtime: runtime()? })
    }

    fn path(&self, key: &str) -> io::Result<Path> {
        let invalid = |cause: &dyn std::fmt::Display| {
            io::Error::new(ErrorKind::InvalidInput, format!("`{key}` is not a key: {cause}"))
        };
        if key.starts_with('/') {
            return Err(invalid(&"it leads out of the store"));
        }
        let key = Path::parse(key).map_err(|error| invalid(&error))?;
        Ok(self.prefix.parts().chain(key.parts()).collect())
    }

    /// Runs a request on this crate's Tokio runtime, so the caller may be in any runtime or none.
    fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = std::sync::mpsc::sync_channel(1);
        self.runtime.spawn(async move { sender.send(request.await).is_ok() });
        outcome
            .recv()
            .map_err(io::Error::other)?
            .map_err(|error| explain(&self.name, self.cloud, &error))
    }
}

impl Storage for Bucket {
    fn write(&self, key: &str, fill: Fill<'_>) -> io::Result<()> {
        let mut upload = Upload::new(self, self.path(key)?);
        fill(&mut upload)?;
        upload.finish()
    }

    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        let (client, path) = (self.client.clone(), self.path(key)?);
        let found = self.run(async move { unless_missing(client.get(&path).await) })?;
        Ok(found.map(|found| {
            let chunks = found.into_stream().map_ok(Vec::from).boxed();
            Box::new(Download::new(self.clone(), chunks)) as _
        }))
    }

    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        let objects: Vec<_> =
            self.run(self.client.list(Some(&self.path(prefix)?)).try_collect())?;
        let key = |path: &Path| Some(Path::from_iter(path.prefix_match(&self.prefix)?).to_string());
        let mut keys: Vec<_> = objects.iter().filter_map(|object| key(&object.location)).collect();
        keys.sort();
        Ok(keys)
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        let (client, path) = (self.client.clone(), self.path(key)?);
        self.run(async move { unless_missing(client.delete(&path).await) }).map(drop)
    }
}

fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("kale-s3").enable_all().build()
    });
    RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))
}
