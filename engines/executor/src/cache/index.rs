//! The index from a cache key to the runs that have a result with that key.
//!
//! An entry is an empty blob named `cache/keys/KEY/TIME.TASK.RUN`.

use std::io;

use kale_core::now_millis;
use kale_core::storage::Storage;

/// The directory of the store that holds the index.
pub const KEYS: &str = "cache/keys";

pub(super) struct Pointer {
    blob: String,
    pub task: String,
    pub run: String,
}

impl Pointer {
    fn parse(blob: String) -> Option<Pointer> {
        let mut parts = blob.rsplit('/').next()?.splitn(3, '.').skip(1).map(String::from);
        let (task, run) = (parts.next()?, parts.next()?);
        Some(Pointer { blob, task, run })
    }

    pub fn remove(&self, store: &dyn Storage) -> io::Result<()> {
        store.remove(&self.blob)
    }
}

pub(super) fn add(store: &dyn Storage, key: &str, task: &str, run: &str) -> io::Result<()> {
    store.write_bytes(&format!("{KEYS}/{key}/{}.{task}.{run}", now_millis()), b"")
}

/// The entries for `key`, the newest first.
pub(super) fn find(store: &dyn Storage, key: &str) -> io::Result<Vec<Pointer>> {
    Ok(store.list(&format!("{KEYS}/{key}"))?.into_iter().rev().filter_map(Pointer::parse).collect())
}

/// Removes the entries that point to a run for which `is_gone` is true.
pub fn forget_runs(store: &dyn Storage, is_gone: impl Fn(&str) -> bool) -> io::Result<()> {
    let pointers = store.list(KEYS)?.into_iter().filter_map(Pointer::parse);
    pointers.filter(|it| is_gone(&it.run)).try_for_each(|it| it.remove(store))
}
