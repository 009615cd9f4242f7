//! How far a run has been sent to MLflow.
//!
//! A run is sent by another process than the one that writes `run.json`, so the state is in the
//! run's file `mlflow.json`. An empty file `.kale/mlflow/unsent/ID` lists each run that still waits.

use std::fs;
use std::path::PathBuf;

use kale_core::storage::write_whole;
use serde::{Deserialize, Serialize};

use super::{History, Record};
use crate::{Error, Result};

const FILE: &str = "mlflow.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracking {
    /// The server's address, without credentials.
    pub uri: String,
    /// The address of the run's page, once the server has the run.
    pub url: Option<String>,
    pub status: Delivery,
    /// Why the last attempt to send the run has failed.
    pub error: Option<String>,
    /// A sentence for each part of the run that the server does not take.
    pub omitted: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    #[default]
    Pending,
    Sent,
    Discarded,
}

impl History {
    /// The directory for the list of unsent runs, and for the senders' locks.
    pub fn tracking_folder(&self) -> PathBuf {
        self.root().join("mlflow")
    }

    fn unsent_folder(&self) -> PathBuf {
        self.tracking_folder().join("unsent")
    }

    /// Lists the run `id` as unsent. The run need not have been recorded yet.
    pub fn list_as_unsent(&self, id: &str) -> Result<()> {
        write_whole(&self.unsent_folder().join(id), &mut |_| Ok(())).map_err(Error::new)
    }

    /// Saves a run that the cluster has started by itself.
    pub fn save_imported(&self, run: &Record) -> Result<()> {
        run.mlflow.iter().try_for_each(|_| self.list_as_unsent(&run.id))?;
        self.save(run)
    }

    pub fn remove_from_unsent(&self, id: &str) {
        let _ = fs::remove_file(self.unsent_folder().join(id));
    }

    /// The ids of the unsent runs, oldest first.
    pub fn unsent(&self) -> Vec<String> {
        let entries = fs::read_dir(self.unsent_folder()).into_iter().flatten().flatten();
        let mut ids = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
        ids.sort();
        ids
    }

    /// The state of the run `id`, if it has changed since the run began.
    pub fn tracking(&self, id: &str) -> Option<Tracking> {
        serde_json::from_slice(&fs::read(self.file(id, FILE)).ok()?).ok()
    }

    pub fn save_tracking(&self, id: &str, tracking: &Tracking) -> Result<()> {
        if !self.file(id, "").exists() {
            return Err(Error::new(format!("the run {id} has been removed")));
        }
        if tracking.status == Delivery::Pending {
            self.list_as_unsent(id)?;
        }
        write_whole(&self.file(id, FILE), &mut |out| Ok(serde_json::to_writer(out, tracking)?))
            .map_err(Error::new)?;
        if tracking.status != Delivery::Pending {
            self.remove_from_unsent(id);
        }
        Ok(())
    }
}
