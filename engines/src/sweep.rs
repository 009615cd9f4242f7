//! The records of sweeps. Each sweep has the directory `.kale/sweeps/ID`:
//!
//! - `sweep.json` is the [`SweepRecord`], replaced whenever a trial starts or ends;
//! - `lock` is locked by the command that runs the sweep, or that updates a detached one;
//! - `cancel` says that the user has cancelled the sweep;
//! - `trial.json` is the pattern for the trials' records, until a detached sweep has ended.

pub mod detached;

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kale_core::storage::write_whole;
use kale_plan::Plan;
use kale_search::{Stage, Sweep};
use serde::{Deserialize, Serialize};

use crate::record::{History, Record, Status};
use crate::{Error, Result};

/// The start of every sweep's id.
pub const PREFIX: &str = "sweep-";
const VERSION: u32 = 1;
const RECORD: &str = "sweep.json";
const LOCK: &str = "lock";
const CANCEL: &str = "cancel";
/// How long the command that runs a sweep may take to stop.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepRecord {
    version: u32,
    pub id: String,
    pub pipeline: String,
    pub engine: String,
    /// Whether a controller on the cluster runs the sweep, and not a command on this machine.
    pub has_controller: bool,
    pub status: Status,
    /// The errors that belong to no trial's record.
    pub errors: Vec<String>,
    /// The names of the pipeline's metrics.
    pub metrics: Vec<String>,
    pub state: Sweep,
}

fn file(history: &History, id: &str, name: &str) -> PathBuf {
    history.root().join("sweeps").join(id).join(name)
}

/// The ids of the recorded sweeps, newest first.
pub fn ids(history: &History) -> Vec<String> {
    let entries = fs::read_dir(file(history, "", "")).into_iter().flatten().flatten();
    let dated = entries.filter_map(|entry| {
        let id = entry.file_name().into_string().ok()?;
        // An id has the start time only in seconds.
        let began = fs::metadata(file(history, &id, LOCK)).and_then(|it| it.modified()).ok()?;
        file(history, &id, RECORD).exists().then_some((began, id))
    });
    let mut dated = Vec::from_iter(dated);
    dated.sort();
    dated.into_iter().rev().map(|(_, id)| id).collect()
}

/// The sweep whose id starts with `words`.
pub fn find(history: &History, words: &str) -> Result<SweepRecord> {
    let mut ids = ids(history);
    ids.retain(|id| id.starts_with(words));
    match ids.as_slice() {
        [id] => SweepRecord::load(history, id),
        [] => Err(Error::new(format!(
            "{} has no sweep `{words}`; `kale-rs runs` in the notebook's folder names its sweeps",
            history.root().display()
        ))),
        _ => Err(Error::new(format!("`{words}` fits {} sweeps; give more of the id", ids.len()))),
    }
}

/// Removes the records of the sweeps that have ended, and of whose trials no record is left.
pub fn forget_empty(history: &History) {
    for sweep in ids(history).iter().filter_map(|id| SweepRecord::load(history, id).ok()) {
        if sweep.status != Status::Running && sweep.runs(history).is_empty() {
            let _ = fs::remove_dir_all(file(history, &sweep.id, ""));
        }
    }
}

/// Waits until no other process runs or updates the sweep `id`, and keeps others from doing so.
fn lock(history: &History, id: &str) -> Result<File> {
    let path = file(history, id, LOCK);
    let create = || {
        fs::create_dir_all(file(history, id, ""))?;
        let _ = File::create_new(history.root().join(".gitignore")).map(|mut it| it.write(b"*\n"));
        File::options().create(true).append(true).open(&path)
    };
    let held = create().map_err(Error::at(&path))?;
    // Some network file systems have no locks.
    let _ = held.lock();
    Ok(held)
}

fn is_locked(history: &History, id: &str) -> bool {
    let lock = File::open(file(history, id, LOCK));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl SweepRecord {
    pub fn new(id: String, plan: &Plan, engine: &str, state: Sweep) -> SweepRecord {
        SweepRecord {
            version: VERSION,
            id,
            pipeline: plan.name.clone(),
            engine: engine.into(),
            has_controller: false,
            status: Status::Running,
            errors: Vec::new(),
            metrics: plan.tasks.iter().flat_map(|task| task.metrics.clone()).collect(),
            state,
        }
    }

    /// Records a sweep that this process runs, for as long as the returned file is open.
    pub fn own(&self, history: &History) -> Result<File> {
        let held = lock(history, &self.id)?;
        self.save(history).map(|()| held)
    }

    /// Loads the sweep `id`. A sweep whose command was killed has failed.
    pub fn load(history: &History, id: &str) -> Result<SweepRecord> {
        let (path, lives) = (file(history, id, RECORD), is_locked(history, id));
        let bytes = fs::read(&path).map_err(Error::at(&path))?;
        let record = serde_json::from_slice::<SweepRecord>(&bytes).ok();
        let mut record = record.filter(|record| record.version <= VERSION).ok_or_else(|| {
            Error::new(format!(
                "{} is damaged, or from a newer kale-rs; upgrade, or remove its folder",
                path.display()
            ))
        })?;
        record.id = id.into();
        // The command may have begun or ended while the record was read.
        let is_dead = !record.has_controller && !lives && !is_locked(history, id);
        if record.status == Status::Running && is_dead {
            record.status = Status::Failed;
            record.errors.push("the kale-rs process that ran the sweep was killed".into());
        }
        Ok(record)
    }

    pub fn save(&self, history: &History) -> Result<()> {
        let path = file(history, &self.id, RECORD);
        write_whole(&path, &mut |out| Ok(serde_json::to_writer(out, self)?))
            .map_err(|error| Error::new(format!("the sweep cannot be recorded: {error}")))
    }

    /// The record of each trial that has one, with the trial's index.
    pub fn runs(&self, history: &History) -> Vec<(usize, Record)> {
        let trials = self.state.trials.iter().enumerate();
        trials
            .filter_map(|(index, it)| Some((index, history.load(it.run.as_ref()?).ok()?)))
            .collect()
    }

    /// Ends the sweep. A trial that was stopped early is no failure.
    pub fn finish(&mut self, is_cancelled: bool) {
        let has_failure = !self.errors.is_empty() || self.state.count(Stage::Failed) > 0;
        self.status = match (is_cancelled, has_failure) {
            (true, _) => Status::Cancelled,
            (false, true) => Status::Failed,
            (false, false) => Status::Succeeded,
        };
    }

    pub fn is_asked_to_cancel(&self, history: &History) -> bool {
        file(history, &self.id, CANCEL).exists()
    }

    /// Asks the sweep to start no more trials, and waits for the command that runs it, if any.
    pub fn ask_to_cancel(&self, history: &History) -> Result<()> {
        let (path, asked) = (file(history, &self.id, CANCEL), Instant::now());
        fs::write(&path, "").map_err(Error::at(&path))?;
        while !self.has_controller && is_locked(history, &self.id) {
            if asked.elapsed() > CANCEL_TIMEOUT {
                let id = &self.id;
                return Err(Error::new(format!("{id} has not stopped; is its process suspended?")));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}
