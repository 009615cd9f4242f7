//! Access from this machine to the data in runs' stores.

mod choice;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;

pub use choice::{Choice, rows};
pub use kale_agent::export::Wish;
use kale_core::digest::Hashing;
use kale_core::storage::{Directory, Storage};

use crate::cluster::{Reader, Volume, open_store};
use crate::engine::Notify;
use crate::record::{History, Record};
use crate::settings::{Settings, Store};
use crate::{Error, Result, remote};

pub struct RunStore(Way);

/// A blob of an output, with the output's name and, if that is known, the blob's hash.
struct Blob<'a> {
    name: &'a str,
    key: &'a str,
    sha256: Option<&'a str>,
}

enum Way {
    Direct(Arc<dyn Storage>),
    Pod(Box<Volume>),
}

impl RunStore {
    /// The store of the local runs in `history`.
    pub fn local(history: &History) -> Result<RunStore> {
        let store = Directory::new(history.root()).map_err(Error::at(history.root()))?;
        Ok(RunStore(Way::Direct(Arc::new(store))))
    }

    /// The store of a cluster run. Credentials are sent only to the store that `settings` name.
    pub async fn of(run: &Record, settings: &Settings, notify: Notify<'_>) -> Result<RunStore> {
        let id = &run.id;
        let unknown = || Error::new(format!("the run {id} had no `store` that outlasts it"));
        let address = run.store.as_ref().ok_or_else(unknown)?;
        if settings.store.as_ref().is_none_or(|store| store.to_string() != *address) {
            return Err(Error::new(format!(
                "the run {id} used another store; add `--store {address}`"
            )));
        }
        let settings = remote::settings_of(run, settings)?;
        Ok(RunStore(match &settings.store {
            Some(Store::Volume { claim }) => {
                Way::Pod(Volume::connect(claim, run, &settings, notify).await?.into())
            }
            _ => Way::Direct(open_store(&settings).await?.ok_or_else(unknown)?),
        }))
    }

    /// Passes a verified temporary copy of each of `blobs` to `take`, with its index.
    async fn fetch(
        &self,
        run: &Record,
        blobs: &[Blob<'_>],
        take: &mut dyn FnMut(usize, File) -> io::Result<()>,
    ) -> Result<()> {
        let mut fetch_all = async |pod: Option<Reader>| {
            for (index, Blob { name, key, sha256 }) in blobs.iter().enumerate() {
                let mut file = tempfile::tempfile().map_err(Error::new)?;
                let mut out = Hashing::new(&mut file);
                let to_error = |how| Error::new(format!("`{name}` of the run {} {how}", run.id));
                let is_there = match &pod {
                    Some(pod) => pod.copy(key, &mut out).await.map(|()| true)?,
                    None => self.copy(key, &mut out).await?,
                };
                if !is_there {
                    return Err(to_error("has been removed"));
                }
                let found = out.finish().sha256;
                if sha256.is_some_and(|sha256| sha256 != found) {
                    return Err(to_error("is damaged; `kale-rs run --resume` makes it again"));
                }
                file.rewind().and_then(|()| take(index, file)).map_err(Error::new)?;
            }
            Ok(())
        };
        match &self.0 {
            Way::Pod(volume) if !blobs.is_empty() => {
                volume.read(async |pod| fetch_all(Some(pod)).await).await
            }
            _ => fetch_all(None).await,
        }
    }

    /// Streams the blob `key` to `out`. A missing blob gives `false` or an error.
    pub async fn copy(&self, key: &str, out: &mut dyn Write) -> Result<bool> {
        match &self.0 {
            Way::Direct(store) => {
                let Some(mut blob) = store.read(key).map_err(Error::new)? else { return Ok(false) };
                io::copy(&mut blob, out).map_err(Error::new)?;
            }
            Way::Pod(volume) => volume.read(async |pod| pod.copy(key, out).await).await?,
        }
        out.flush().map(|()| true).map_err(Error::new)
    }

    /// The keys of the blobs below `prefix`.
    pub(crate) async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        match &self.0 {
            Way::Direct(store) => store.list(prefix).map_err(Error::new),
            Way::Pod(volume) if volume.is_gone().await => Ok(Vec::new()),
            Way::Pod(volume) => volume.read(async |pod| pod.list(prefix).await).await,
        }
    }

    /// Copies the small blobs below `prefix` to another store.
    pub(crate) async fn copy_folder(&self, prefix: &str, to: &dyn Storage) -> Result<()> {
        match &self.0 {
            Way::Direct(store) => {
                let copy =
                    |key: &String| to.write_bytes(key, &store.read_bytes(key)?.unwrap_or_default());
                store
                    .list(prefix)
                    .and_then(|keys| keys.iter().try_for_each(copy))
                    .map_err(Error::new)
            }
            Way::Pod(volume) if volume.is_gone().await => Ok(()),
            Way::Pod(volume) => {
                let copy_all = async |pod: Reader| {
                    for key in pod.list(prefix).await? {
                        let mut bytes = Vec::new();
                        pod.copy(&key, &mut bytes).await?;
                        to.write_bytes(&key, &bytes).map_err(Error::new)?;
                    }
                    Ok(())
                };
                volume.read(copy_all).await
            }
        }
    }

    /// Removes all data of the runs with these ids from the store.
    pub async fn remove(&self, ids: &[String]) -> Result<()> {
        match &self.0 {
            Way::Direct(store) => kale_agent::store::remove_runs(&**store, ids).map_err(Error::new),
            Way::Pod(volume) => volume.remove(ids).await,
        }
    }
}
