//! Calls a notebook's function on a worker, and merges the directories in its result.
//!
//! Each worker has its own copy of a [`Directory`], and only rank 0's result is the job's result.
//! The other ranks therefore send the files that they have written to rank 0, which adds them to
//! its own directories.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use candle_core::Result;
use kale_core::storage::at;
use kale_core::value::{Directory, Store, TypeWalker};

use super::Worker;
use crate::stored::{from_bytes, to_bytes};
use crate::{Travels, failure};

/// The size and modification time of each file, by its full path.
type Stamps = HashMap<PathBuf, (u64, SystemTime)>;

impl Worker {
    /// Calls `function` with the argument that `load` returns. Returns the serialised result.
    pub(crate) fn call<A, T: Store<Travels>>(
        &mut self,
        load: impl FnOnce() -> Result<A>,
        function: impl FnOnce(&mut Worker, A) -> Result<T>,
    ) -> Result<Vec<u8>> {
        let (argument, given) = Directory::stored_during(load);
        let mut before = Stamps::new();
        for directory in &given {
            for (path, metadata) in directory.files()? {
                // Reset the modification time, or a write within the same clock tick would go
                // undetected.
                let path = directory.join(path);
                fs::File::open(&path)?.set_modified(SystemTime::UNIX_EPOCH)?;
                before.insert(path, (metadata.len(), SystemTime::UNIX_EPOCH));
            }
        }
        let result = function(self, argument?)?;
        self.recent_weights.check()?;

        let (bytes, returned) = Directory::stored_during(|| to_bytes(&result));
        for lost in given.iter().filter(|it| returned.iter().all(|kept| kept.path() != it.path())) {
            if let Some(file) = written(lost, &before)?.first() {
                return Err(failure(format!(
                    "`{}` was written to a `Directory` of the function's argument, and would be lost: each worker has \
                     its own copy. Return that `Directory`. For temporary files, use `Directory::new()`",
                    file.display()
                )));
            }
        }
        // Decide by the result's type, because all ranks must agree on whether files are sent.
        let may_hold_one = TypeWalker::of::<T, Travels>().is_none_or(|it| it.changes_when_used);
        let Some(artifacts) = self.artifacts.as_ref().filter(|_| may_hold_one && self.size() > 1)
        else {
            return bytes;
        };
        if self.rank() > 0 {
            let changes = returned.iter().map(|directory| changes(directory, &before));
            let changes = to_bytes(&changes.collect::<Result<Vec<_>>>()?)?;
            artifacts.write_changes(&changes).map_err(failure)?;
            return bytes;
        }
        for rank in 1..self.size() {
            let changes: Vec<Directory> =
                from_bytes(&artifacts.read_changes(rank).map_err(failure)?)?;
            for (index, theirs) in changes.iter().enumerate() {
                merge(
                    theirs,
                    returned.get(index).filter(|_| changes.len() == returned.len()),
                    rank,
                )?;
            }
        }
        to_bytes(&result)
    }
}

/// The files that are new or changed, by their paths in `directory`.
fn written(directory: &Directory, before: &Stamps) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    for (path, metadata) in directory.files()? {
        if before.get(&directory.join(&path)) != Some(&(metadata.len(), metadata.modified()?)) {
            written.push(path);
        }
    }
    Ok(written)
}

fn changes(directory: &Directory, before: &Stamps) -> Result<Directory> {
    let changes = Directory::new()?;
    for path in written(directory, before)? {
        copy(&directory.join(&path), &changes.join(&path))?;
    }
    Ok(changes)
}

/// A file that conflicts with an existing file of different content goes into the directory
/// `rank-N`.
fn merge(theirs: &Directory, ours: Option<&Directory>, rank: usize) -> Result<()> {
    for (path, _) in theirs.files()? {
        let Some(ours) = ours else {
            return Err(failure(format!(
                "rank {rank} has written `{}` to a `Directory` that has no counterpart in rank 0's result, so it \
                 would be lost. Return the same number of directories on every rank",
                path.display()
            )));
        };
        let (source, target) = (theirs.join(&path), ours.join(&path));
        if !target.exists() {
            copy(&source, &target)?;
        } else if fs::read(&target).ok() != Some(fs::read(&source)?) {
            copy(&source, &ours.join(format!("rank-{rank}")).join(&path))?;
        }
    }
    Ok(())
}

fn copy(source: &Path, target: &Path) -> Result<()> {
    let copied = fs::create_dir_all(target.parent().unwrap_or(target))
        .and_then(|()| fs::copy(source, target));
    Ok(copied.map(drop).map_err(|error| at(target, error))?)
}
