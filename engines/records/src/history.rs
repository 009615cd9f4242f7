//! The runs of the notebooks in one directory.
//!
//! Each run has the directory `.kale/runs/ID`. `.kale` is also the store of local runs, so their
//! values and jobs are kept there too.
//!
//! - `run.json` is the [`Record`], replaced atomically when the run starts and when it ends;
//! - `events.jsonl` has one event per line;
//! - `notebook.ipynb` or `notebook.rs`, and `Cargo.lock`, are copies of what was run, and so is
//!   `plan.json` for a compiled bundle;
//! - `lock` is locked until a local run's process exits, for whatever reason;
//! - `succeeded` replaces `lock` if the run succeeded but `run.json` could not be written;
//! - `cancel` asks a local run's process to stop.

use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use kale_core::storage::write_whole;
use kale_plan::{Bundle, Event};
use serde::Deserialize;

use super::{LOCAL_ENGINE, Observer, Record, Status, StepStatus, VERSION};
use crate::{Error, Result};

const RECORD: &str = "run.json";
pub(super) const EVENTS: &str = "events.jsonl";
pub(super) const LOCK: &str = "lock";
pub(super) const SUCCEEDED: &str = "succeeded";
const CANCEL: &str = "cancel";
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct History {
    root: PathBuf,
}

impl History {
    /// The history of the notebooks in `folder`. Nothing is created until a run starts.
    pub fn of(folder: &Path) -> History {
        let root = folder.join(".kale");
        History { root: std::path::absolute(&root).unwrap_or(root) }
    }

    /// The `.kale` directory, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Every readable run, newest first, and an error for each unreadable record.
    pub fn list(&self) -> Result<(Vec<Record>, Vec<Error>)> {
        Ok(self.load_all(&self.ids()?))
    }

    /// Like [`History::list`] for the newest `count` runs, but also returns the total number of
    /// runs. Ids begin with a timestamp, so older records need not be read.
    pub fn newest(&self, count: usize) -> Result<(Vec<Record>, Vec<Error>, usize)> {
        const SECOND: usize = "20260101-120000".len();
        let is_dated = |id: &String| id.get(..8).is_some_and(|day| day.parse::<u32>().is_ok());
        let (mut dated, mut wanted): (Vec<_>, Vec<_>) = self.ids()?.into_iter().partition(is_dated);
        let all = dated.len() + wanted.len();
        dated.sort();
        // Read extra records, in case some are damaged.
        let oldest = dated.len().saturating_sub(count.saturating_add(100));
        let second = dated.get(oldest).and_then(|id| id.get(..SECOND)).unwrap_or_default();
        wanted.extend(dated.iter().filter(|id| id.as_str() >= second).cloned());
        let (mut records, errors) = self.load_all(&wanted);
        records.truncate(count);
        let total = all - errors.len();
        Ok((records, errors, total))
    }

    fn load_all(&self, ids: &[String]) -> (Vec<Record>, Vec<Error>) {
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
        let (mut records, mut errors) = (Vec::with_capacity(ids.len()), Vec::new());
        std::thread::scope(|scope| {
            let load = |ids: &[String]| ids.iter().map(|id| self.load(id)).collect::<Vec<_>>();
            let parts = ids.chunks(ids.len().div_ceil(threads).max(256));
            let loaders: Vec<_> = parts.map(|ids| scope.spawn(move || load(ids))).collect();
            for loaded in loaders.into_iter().flat_map(|it| it.join().expect("it does not panic")) {
                match loaded {
                    Ok(record) => records.push(record),
                    Err(error) => errors.push(error),
                }
            }
        });
        records.sort_by_cached_key(|record| std::cmp::Reverse(record.started));
        (records, errors)
    }

    /// The notebook of `run` as it was run, unless the record is too old to have it.
    pub fn notebook_of(&self, run: &Record) -> Option<PathBuf> {
        Some(self.file(&run.id, run.notebook_copy())).filter(|path| path.exists())
    }

    /// The bundle of `run`, without its files, if the run is of a compiled bundle.
    pub fn bundle_of(&self, run: &Record) -> Option<Bundle> {
        Bundle::from_json(&fs::read(self.file(&run.id, Bundle::FILE)).ok()?).ok()
    }

    /// The run whose id is, starts with or ends with `words`.
    pub fn find(&self, words: &str) -> Result<Record> {
        let mut ids = self.ids()?;
        if ids.iter().any(|id| id == words) {
            return self.load(words);
        }
        ids.retain(|id| id.starts_with(words) || id.ends_with(words));
        match ids.as_slice() {
            [id] => self.load(id),
            [] => Err(Error::new(format!(
                "{} has no run `{words}`; `kale-rs runs` in the notebook's folder lists its runs",
                self.root.display()
            ))),
            _ => Err(Error::new(format!("`{words}` fits {} runs; give more of the id", ids.len()))),
        }
    }

    /// Loads the run `id` without its steps' output. A local run whose process died has failed.
    pub fn load(&self, id: &str) -> Result<Record> {
        let record = self.read(id)?;
        if record.status != Status::Running || record.engine != LOCAL_ENGINE || self.lives(id) {
            return Ok(record);
        }
        // The run may have ended normally since its record was read.
        let mut record = self.read(id)?;
        if record.status == Status::Running {
            self.read_events(id, false, &mut |event| record.apply(&event))?;
            if self.file(id, SUCCEEDED).exists() {
                for step in record.steps.iter_mut().filter(|it| it.lacks_result()) {
                    step.status = StepStatus::Succeeded;
                }
                record.finish(Status::Succeeded);
            } else {
                record.errors.push("the kale-rs process that ran it was killed".into());
                record.finish(Status::Failed);
            }
            self.save_missing_curves(&record);
        }
        Ok(record)
    }

    /// Replays the stored events of `run` to `observer`, and returns the run with its steps'
    /// output. With `wait`, this continues until a local run has ended.
    pub fn replay(&self, mut run: Record, wait: bool, observer: Observer<'_>) -> Result<Record> {
        let id = run.id.clone();
        // The record was read first, so if it shows an ended run, the events are complete.
        let before = run.clone();
        run.rewind();
        self.read_events(&id, wait, &mut |event| {
            run.apply(&event);
            observer(&run, &event);
        })?;
        let mut stored = if wait { self.load(&id)? } else { before };
        if stored.status == Status::Running {
            return Ok(run);
        }
        stored.job_curves = run.job_curves;
        for (step, mut replayed) in stored.steps.iter_mut().zip(run.steps) {
            for (part, replayed) in step.earlier_parts_mut().zip(replayed.earlier_parts_mut()) {
                part.shown = std::mem::take(&mut replayed.shown);
            }
            step.shown = replayed.shown;
        }
        Ok(stored)
    }

    pub(super) fn read_events(
        &self,
        id: &str,
        wait: bool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let path = self.file(id, EVENTS);
        let mut events = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => BufReader::new(file.map_err(Error::at(&path))?),
        };
        let mut line = Vec::new();
        loop {
            let more_may_come = wait && self.lives(id);
            // A partial line is still being written, or its writer was killed.
            while events.read_until(b'\n', &mut line).map_err(Error::at(&path))? > 0
                && line.ends_with(b"\n")
            {
                observer(serde_json::from_slice(&line).map_err(|error| damaged(&path, &error))?);
                line.clear();
            }
            if !more_may_come {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }

    /// Asks the local run `id` to stop, and waits until it has.
    pub fn cancel(&self, id: &str) -> Result<()> {
        const TIMEOUT: Duration = Duration::from_secs(90);
        let path = self.file(id, CANCEL);
        fs::write(&path, "").map_err(Error::at(&path))?;
        let asked = std::time::Instant::now();
        while self.lives(id) {
            if asked.elapsed() > TIMEOUT {
                return Err(Error::new(format!(
                    "the run {id} has been asked to stop, but is still running; is its process suspended?"
                )));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// Whether [`History::cancel`] has been called for the run `id`.
    pub fn is_asked_to_cancel(&self, id: &str) -> bool {
        self.file(id, CANCEL).exists()
    }

    /// Gives a new run another id if a run that began in the same second already has that id.
    pub fn give_free_id(&self, record: &mut Record) {
        while self.file(&record.id, "").exists() {
            record.id = super::new_id(Timestamp::now());
        }
    }

    /// Creates a new run's directory, which shows before any work whether the run can be recorded.
    pub fn reserve(&self, id: &str) -> Result<()> {
        let runs = self.root.join("runs");
        fs::create_dir_all(&runs).and_then(|()| fs::create_dir(runs.join(id))).map_err(
            |error| {
                let advice = match runs.join(id).exists() {
                    true => "another run has just taken its id, so start it again",
                    false => "the notebook's folder must be writable",
                };
                let root = self.root.display();
                Error::new(format!("the run cannot be recorded in {root}: {error}; {advice}"))
            },
        )?;
        let ignore = self.root.join(".gitignore");
        if !ignore.exists() {
            fs::write(&ignore, "*\n").map_err(Error::at(&ignore))?;
        }
        Ok(())
    }

    /// Removes the directory of a run that did not start.
    pub fn release(&self, id: &str) {
        let _ = fs::remove_dir_all(self.file(id, ""));
    }

    /// Writes a record, with its attachments.
    pub fn save(&self, record: &Record) -> Result<()> {
        let attach = |(name, text): &(String, String)| match self.file(&record.id, name) {
            path if path.exists() => Ok(()),
            path => write_whole(&path, &mut |out| out.write_all(text.as_bytes())),
        };
        let path = self.file(&record.id, RECORD);
        (record.attachments.iter().try_for_each(attach))
            .and_then(|()| {
                write_whole(&path, &mut |out| Ok(serde_json::to_writer_pretty(out, record)?))
            })
            .map_err(|error| Error::new(format!("the run cannot be recorded: {error}")))
    }

    pub(super) fn file(&self, id: &str, name: &str) -> PathBuf {
        self.root.join(kale_core::context::run_key(id, name))
    }

    fn lives(&self, id: &str) -> bool {
        File::open(self.file(id, LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    fn ids(&self) -> Result<Vec<String>> {
        let runs = self.root.join("runs");
        let entries = match fs::read_dir(&runs) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(Error::at(&runs))?,
        };
        let ids = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(ids.filter(|id| self.file(id, RECORD).exists()).collect())
    }

    fn read(&self, id: &str) -> Result<Record> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.file(id, RECORD);
        let bytes = fs::read(&path).map_err(Error::at(&path))?;
        let record = serde_json::from_slice::<Record>(&bytes);
        let version = match &record {
            Ok(record) => record.version,
            Err(_) => serde_json::from_slice(&bytes).map_or(0, |it: Versioned| it.version),
        };
        if version > VERSION {
            return Err(Error::new(format!(
                "{}: a newer kale-rs wrote this record (format {version}, and this one reads \
                 up to {VERSION}); upgrade to read it",
                path.display()
            )));
        }
        let mut record = record.map_err(|error| damaged(&path, &error))?;
        record.upgrade_cancelled_steps();
        // The id is the directory's name, so a copied record never points to another run's files.
        Ok(Record { id: id.into(), mlflow: self.tracking(id).or(record.mlflow), ..record })
    }
}

fn damaged(path: &Path, error: &serde_json::Error) -> Error {
    let path = path.display();
    Error::new(format!("{path} is damaged ({error}); remove its folder to forget that run"))
}
