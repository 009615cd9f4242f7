//! Which runs to remove, and removing them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use kale_core::storage::Directory;
use kale_tasks::reuse::{KEYS, forget_runs};

use super::{History, Record, Status};
use crate::{Error, Result};

/// Where a run's folder is while it is being removed, so that no half of one is ever seen.
const TRASH: &str = "trash";

/// What may stay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The age beyond which a run goes.
    pub age: Option<Duration>,
    /// The bytes that all runs may take together. The oldest go first.
    pub bytes: Option<u64>,
}

/// What is to become of one run.
pub struct Verdict {
    /// The run.
    pub run: Record,
    /// What it takes beyond the newer runs, with which it may share files.
    pub bytes: u64,
    /// Whether it is beyond the limits.
    pub is_due: bool,
    /// The running run that it is, or the run that stays and needs it.
    pub needed_by: Option<String>,
}

impl Record {
    /// Whether this run may yet read anything of `other`.
    fn needs(&self, other: &Record) -> bool {
        let may_use_jobs = self.uses_jobs && other.uses_jobs && self.pipeline == other.pipeline;
        self.id == other.id
            || self.resumed.contains(&other.id)
            || (self.sweep.is_some() && self.sweep == other.sweep)
            || (self.store == other.store && (self.reads_runs || may_use_jobs))
    }
}

impl History {
    /// Judges `runs`, of which the newest comes first.
    pub fn judge(&self, runs: Vec<Record>, limits: Limits) -> Result<Vec<Verdict>> {
        let (mut live, _) = self.list()?;
        live.retain(|run| run.status == Status::Running);
        let (mut counted, mut total) = (HashSet::new(), 0);
        let judge = |run: Record| {
            let in_store = run.values().into_iter().filter(|_| run.store.is_some());
            let bytes = size(&self.file(&run.id, ""), &mut counted)
                + in_store.map(|value| value.content.bytes).sum::<u64>();
            total += bytes;
            let age = Timestamp::now().duration_since(run.ended.unwrap_or(run.started));
            let is_due = limits.age.is_some_and(|most| age.as_secs_f64() >= most.as_secs_f64())
                || limits.bytes.is_some_and(|most| total > most);
            let needed_by = live.iter().find(|it| it.needs(&run)).map(|it| it.id.clone());
            Verdict { run, bytes, is_due, needed_by }
        };
        let mut verdicts: Vec<Verdict> = runs.into_iter().map(judge).collect();
        // A job stays with the run that started it, which is older than any that took it over.
        let mut takers = HashMap::<String, String>::new();
        for Verdict { run, is_due, needed_by, .. } in &mut verdicts {
            *needed_by = needed_by.take().or_else(|| takers.remove(run.store_id()));
            if !*is_due {
                let steps = run.steps.iter().filter(|step| step.starts_jobs);
                takers
                    .extend(steps.filter_map(|it| Some((it.cached_from.clone()?, run.id.clone()))));
            }
        }
        Ok(verdicts)
    }

    /// Removes the folders of these runs, and what the cache holds for no run.
    pub fn remove(&self, ids: &[&str]) -> Result<()> {
        let (root, trash) = (self.root(), self.root().join(TRASH));
        for id in ids {
            let folder = self.file(id, "");
            // On a full disk there may be no room for one more folder.
            (fs::create_dir_all(&trash).and_then(|()| fs::rename(&folder, trash.join(id))))
                .or_else(|_| fs::remove_dir_all(&folder))
                .map_err(Error::at(&folder))?;
        }
        if trash.exists() {
            fs::remove_dir_all(&trash).map_err(Error::at(&trash))?;
        }
        let (left, _) = self.list()?;
        // An entry that stays behind does no harm.
        let is_gone = |run: &str| !self.file(run, "").exists();
        let _ = Directory::new(root).and_then(|store| forget_runs(&store, is_gone));
        // A running step may be about to write into a key's folder.
        if left.iter().all(|run| run.status != Status::Running) {
            entries(&root.join(KEYS)).for_each(|key| drop(fs::remove_dir(key.path())));
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The bytes of the files in `folder` that are not yet `counted`.
fn size(folder: &Path, counted: &mut HashSet<u64>) -> u64 {
    let of_entry = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size(&entry.path(), counted),
        Ok(metadata) if counted.insert(metadata.ino()) => metadata.len(),
        _ => 0,
    };
    entries(folder).map(of_entry).sum()
}
