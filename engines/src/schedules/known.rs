//! The schedules whose runs a directory's history gets. Each has the directory `.kale/schedules/ID`.
//!
//! Only these files make `runs` contact a cluster, so a user without schedules never waits for one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use kale_core::storage::write_whole;
use serde::{Deserialize, Serialize};

use super::Schedule;
use crate::record::History;
use crate::{Error, Result};

const FILE: &str = "schedule.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Known {
    /// The schedule as it was last seen.
    pub schedule: Schedule,
    /// The time up to which all of the schedule's runs have been recorded.
    pub complete_until: Option<Timestamp>,
    /// The runs that have been recorded, so that a run stays away once `clean` has removed it.
    pub seen: BTreeSet<String>,
}

pub(super) fn folder(history: &History) -> PathBuf {
    history.root().join("schedules")
}

/// Writes a file below [`folder`].
pub(super) fn write(history: &History, path: &Path, bytes: &[u8]) -> Result<()> {
    write_whole(path, &mut |out| out.write_all(bytes)).map_err(Error::new)?;
    let ignore = folder(history).join(".gitignore");
    fs::write(&ignore, "*\n").map_err(Error::at(&ignore))
}

impl Known {
    /// An unreadable file is left out. `schedule list` then writes it again.
    pub fn all(history: &History) -> Vec<Known> {
        let folders = fs::read_dir(folder(history)).into_iter().flatten().flatten();
        folders.filter_map(|entry| Known::read(&entry.path())).collect()
    }

    /// What this directory knows of `schedule`, which may be nothing yet.
    pub fn of(history: &History, schedule: &Schedule) -> Known {
        Known::read(&folder(history).join(&schedule.summary.id)).unwrap_or_else(|| Known {
            schedule: schedule.clone(),
            complete_until: None,
            seen: BTreeSet::new(),
        })
    }

    fn read(folder: &Path) -> Option<Known> {
        let known: Known = serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()?;
        known.schedule.summary.is_valid().then_some(known)
    }

    pub fn save(&self, history: &History) -> Result<()> {
        let path = folder(history).join(&self.schedule.summary.id).join(FILE);
        write(history, &path, &serde_json::to_vec_pretty(self).map_err(Error::new)?)
    }

    pub fn forget(&self, history: &History) {
        let _ = fs::remove_dir_all(folder(history).join(&self.schedule.summary.id));
    }
}
