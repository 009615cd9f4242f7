//! Access from this machine to the data in runs' stores.

mod export;

use std::io::{Seek, Write};
use std::sync::Arc;

pub use export::export;
use kale_core::context::run_key;
use kale_core::digest::Hashing;
use kale_core::storage::{Directory, Storage};
use kale_core::task::value_path;
use kale_plan::StoredValue;

use crate::cluster::{Reader, Volume, open_store};
use crate::engine::Notify;
use crate::record::{History, Record};
use crate::settings::{Settings, Store};
use crate::{Error, Result, remote};

pub struct RunStore(Way);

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

    /// Copies a value of `run` to a temporary file, and verifies its size and digest.
    pub async fn fetch(&self, run: &Record, value: &StoredValue) -> Result<std::fs::File> {
        let key = run_key(run.store_id(), &value_path(&value.port.name));
        let mut file = tempfile::tempfile().map_err(Error::new)?;
        let mut out = Hashing::new(&mut file);
        let to_error =
            |how| Error::new(format!("`{}` of the run {} {how}", value.port.variable, run.id));
        if !self.copy(&key, &mut out).await? {
            return Err(to_error("has been removed"));
        }
        if out.finish() != value.content {
            return Err(to_error("is damaged; `kale-rs run --resume` makes it again"));
        }
        file.rewind().map_err(Error::new)?;
        Ok(file)
    }

    /// Streams the blob `key` to `out`. A missing blob gives `false` or an error.
    pub async fn copy(&self, key: &str, out: &mut dyn Write) -> Result<bool> {
        match &self.0 {
            Way::Direct(store) => {
                let Some(mut blob) = store.read(key).map_err(Error::new)? else { return Ok(false) };
                std::io::copy(&mut blob, out).map_err(Error::new)?;
            }
            Way::Pod(volume) => volume.read(async |pod| pod.copy(key, out).await).await?,
        }
        out.flush().map(|()| true).map_err(Error::new)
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
