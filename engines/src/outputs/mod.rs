//! What runs have left in their stores, as this machine reaches it.

mod export;

use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

pub use export::export;
use kale_core::context::run_key;
use kale_core::digest::{self, Hashing};
use kale_core::storage::{Directory, Storage};
use kale_core::task::value_path;
use kale_tasks::{Port, Value};

use crate::cluster::{Volume, open_store};
use crate::record::{History, LOCAL_ENGINE, Record};
use crate::settings::{Settings, Store};
use crate::{Error, Result, remote};

/// The store of one run.
pub struct RunStore(Way);

enum Way {
    Direct(Arc<dyn Storage>),
    Pod(Box<Volume>),
}

impl RunStore {
    /// That of the local runs in `history`.
    pub fn local(history: &History) -> Result<RunStore> {
        let store = Directory::new(history.root()).map_err(Error::at(history.root()))?;
        Ok(RunStore(Way::Direct(Arc::new(store))))
    }

    /// That of a run on a cluster. Keys go only to the store that `settings` name.
    pub async fn of(run: &Record, settings: &Settings) -> Result<RunStore> {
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
                Way::Pod(Volume::connect(claim, run, &settings).await?.into())
            }
            _ => Way::Direct(open_store(&settings).await?.ok_or_else(unknown)?),
        }))
    }

    /// Copies a value of `run` to a temporary file, which is whole if this succeeds.
    pub async fn fetch(&self, run: &Record, value: &Value) -> Result<std::fs::File> {
        let key = run_key(run.store_id(), &value_path(&value.port.name));
        let mut file = tempfile::tempfile().map_err(Error::new)?;
        let mut out = Hashing::new(&mut file);
        let fault =
            |how| Error::new(format!("`{}` of the run {} {how}", value.port.variable, run.id));
        match &self.0 {
            Way::Direct(store) => {
                let blob = store.read(&key).map_err(Error::new)?;
                let mut blob = blob.ok_or_else(|| fault("has been removed"))?;
                std::io::copy(&mut blob, &mut out).and_then(|_| out.flush()).map_err(Error::new)?;
            }
            Way::Pod(volume) => volume.read(&key, &mut out).await?,
        }
        if out.finish() != value.content {
            return Err(fault("is damaged; `kale-rs run --resume` makes it again"));
        }
        file.rewind().map_err(Error::new)?;
        Ok(file)
    }

    /// Removes all that the runs with these ids have in it.
    pub async fn remove(&self, ids: &[String]) -> Result<()> {
        match &self.0 {
            Way::Direct(store) => kale_pod::store::remove_runs(&**store, ids).map_err(Error::new),
            Way::Pod(volume) => volume.remove(ids).await,
        }
    }
}

/// The values of `run`. A record of the first format does not list them, but its folder does.
pub fn values_of(history: &History, run: &Record) -> Vec<Value> {
    if run.version > 1 || run.engine != LOCAL_ENGINE {
        return run.values();
    }
    let read = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let (variable, cell) = name.trim_end_matches('x').rsplit_once('_')?;
        let port = Port {
            name: name.into(),
            variable: variable.into(),
            step: format!("cell_{cell}"),
            position: cell.parse().ok()?,
            ..Port::default()
        };
        let content = digest::copy(std::fs::File::open(path).ok()?, std::io::sink()).ok()?;
        Some(Value { port, content })
    };
    let files = std::fs::read_dir(history.root().join(run_key(&run.id, "values")));
    let mut values: Vec<Value> =
        files.into_iter().flatten().filter_map(|it| read(&it.ok()?.path())).collect();
    values.sort_by_key(|value| value.port.position);
    values
}
