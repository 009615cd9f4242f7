//! The store's list of the runs that schedules have started.
//!
//! A cluster deletes old runs' objects, often before any user has seen them. So each scheduled run
//! adds an entry here. An entry is only a key, and one listing therefore finds all runs.

use std::{env, io};

use kale_core::context::Run;
use kale_core::storage::Storage;

/// The variable that holds `SCHEDULE/REVISION` in the pods of a scheduled run.
pub const VARIABLE: &str = "KALE_SCHEDULED_BY";
const FOLDER: &str = "schedules/runs";

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The revision of the schedule that started the run.
    pub revision: String,
    /// When the run's first step started, in milliseconds since 1970.
    pub started: u64,
    pub run: String,
}

impl Entry {
    pub fn parse(key: &str) -> Option<Entry> {
        let (revision, rest) = key.rsplit('/').next()?.split_once('_')?;
        let (started, run) = rest.split_once('_')?;
        Some(Entry { revision: revision.into(), started: started.parse().ok()?, run: run.into() })
    }
}

/// The directory with the entries of `schedule`.
pub fn folder(schedule: &str) -> String {
    format!("{FOLDER}/{schedule}")
}

/// Adds this pod's run, if a schedule has started it. `id` is the run's id from the command line.
pub(crate) fn add_own_run(id: Option<String>) -> io::Result<()> {
    let Ok(origin) = env::var(VARIABLE) else { return Ok(()) };
    let run = Run::current_or_named(id)?;
    add(&*run.store, &origin, &run.id)
}

/// Steps that start at the same time may each add an entry.
fn add(store: &dyn Storage, origin: &str, run: &str) -> io::Result<()> {
    let mark = kale_core::context::run_key(run, "scheduled");
    if store.read(&mark)?.is_none() {
        store
            .write_bytes(&format!("{FOLDER}/{origin}_{}_{run}", kale_core::now_millis()), b"\n")?;
        store.write_bytes(&mark, origin.as_bytes())?;
    }
    Ok(())
}

/// Removes the entries of `runs`.
pub(crate) fn forget(store: &dyn Storage, runs: &[&str]) -> io::Result<()> {
    let is_due = |key: &&String| Entry::parse(key).is_some_and(|it| runs.contains(&&*it.run));
    store.list(FOLDER)?.iter().filter(is_due).try_for_each(|key| store.remove(key))
}

#[cfg(test)]
mod tests {
    use kale_core::storage::Directory;

    use super::*;

    #[test]
    fn a_run_is_listed_once_until_it_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let store = Directory::new(root.path()).unwrap();
        for run in ["nb-1", "nb-1", "nb-2"] {
            add(&store, "nb/0a", run).unwrap();
        }
        let listed = || {
            let keys = store.list(&folder("nb")).unwrap();
            let entries = keys.iter().filter_map(|key| Entry::parse(key));
            Vec::from_iter(entries.map(|it| format!("{} {}", it.revision, it.run)))
        };
        assert_eq!(listed(), ["0a nb-1", "0a nb-2"]);
        crate::store::remove_runs(&store, &["nb-1"]).unwrap();
        assert_eq!(listed(), ["0a nb-2"]);
    }
}
