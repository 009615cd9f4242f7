//! The artifacts that workers store in their job's directory: curves, progress, warnings, a
//! checkpoint and the trained model.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use kale_core::curves::{self, Curve, Progress};
use kale_core::model::Card;
use kale_core::storage::Fill;
use kale_core::{lock, trace};

use crate::folder::{Blob, Folder};
use crate::inputs::Watcher;
use crate::{Handle, Result};

/// The shortest pause between two copies of a worker's curves.
const PAUSE: Duration = Duration::from_millis(500);
/// The pause is at least this many times the duration of a copy, to limit the cost of a slow store.
const PAUSE_PER_COPY: u32 = 20;

/// One worker's access to its job's directory in the store.
#[derive(Clone)]
pub struct JobArtifacts {
    folder: Folder,
    job: String,
    id: String,
    rank: usize,
    attempt: usize,
    is_resumable: bool,
    /// Whether an earlier attempt or an earlier job may have left a checkpoint and curves.
    continues: bool,
    watcher: Arc<Mutex<Option<Watcher>>>,
    /// The number of changes that the stored curves include. The lock keeps copies in order.
    stored: Arc<Mutex<u64>>,
}

/// Stores the curves once more when the worker ends, even by a panic.
pub(crate) struct Sharing(JobArtifacts);

impl JobArtifacts {
    pub(crate) fn of_worker(job: &Handle, rank: usize, attempt: usize) -> JobArtifacts {
        JobArtifacts {
            folder: job.folder.clone(),
            job: job.record.name.clone(),
            id: format!("{}-{}", job.record.run, job.record.id),
            rank,
            attempt,
            is_resumable: job.record.identity.is_some(),
            continues: attempt > 0 || job.record.has_earlier_checkpoint,
            watcher: Arc::default(),
            stored: Arc::default(),
        }
    }

    pub fn job_name(&self) -> &str {
        &self.job
    }

    /// An id that is unique among the jobs of all runs.
    pub fn job_id(&self) -> &str {
        &self.id
    }

    /// Opens one of the [arguments](crate::Spec::arguments) with which the job was started.
    pub fn argument(&self, sha256: &str) -> Result<Box<dyn Read + Send>> {
        let (_hidden, blob) = (trace::hide(), Blob::Argument(sha256));
        self.folder.open(blob)?.ok_or_else(|| self.folder.missing(blob))
    }

    /// Stores `warnings`, which the step that waits for the job then prints.
    pub fn save_warnings(&self, warnings: &[String]) -> Result<()> {
        self.folder.write(Blob::Warnings, &warnings)
    }

    /// Stores `bytes` for rank 0. Unlike a collective call, this method does not wait for rank 0.
    pub fn write_changes(&self, bytes: &[u8]) -> Result<()> {
        self.folder.write_bytes(Blob::Handover { rank: self.rank, attempt: self.attempt }, bytes)
    }

    /// Waits for the bytes that `rank` passes to [`Self::write_changes`]. If that rank fails, the
    /// supervisor ends this process too.
    pub fn read_changes(&self, rank: usize) -> Result<Vec<u8>> {
        let blob = Blob::Handover { rank, attempt: self.attempt };
        while !self.folder.has(blob)? {
            thread::sleep(PAUSE / 5);
        }
        let bytes = self.folder.read_bytes(blob)?;
        self.folder.remove(blob).map(|()| bytes)
    }

    /// Whether a later run may continue from this job's checkpoint.
    pub fn is_resumable(&self) -> bool {
        self.is_resumable
    }

    /// From now on, the files and variables that this process reads are inputs of the job.
    pub fn watch_inputs(&self) -> Result<()> {
        let watcher = Watcher::new(std::env::current_dir()?, trace::so_far().unwrap_or_default());
        *lock(&self.watcher) = Some(watcher).filter(|_| self.is_resumable);
        Ok(())
    }

    /// Stores what this worker has read so far. Every worker must do so before a checkpoint is
    /// saved. `is_output` recognises the absolute paths that belong to the job's checkpoints.
    pub fn save_inputs(&self, is_output: &dyn Fn(&Path) -> bool) -> Result<()> {
        let (_hidden, mut watcher) = (trace::hide(), lock(&self.watcher));
        let name = format!("{}.{}", self.rank, self.attempt);
        let Some(watcher) = &mut *watcher else { return Ok(()) };
        let inputs = watcher.update(trace::so_far(), is_output);
        let saved = inputs.map_or(Ok(()), |inputs| self.folder.write(Blob::Inputs(&name), inputs));
        watcher.is_unsaved = saved.is_err();
        saved
    }

    /// Replaces the job's checkpoint atomically with what `fill` writes.
    pub fn save_checkpoint(&self, fill: Fill<'_>) -> Result<()> {
        self.folder.fill(Blob::Checkpoint, fill)
    }

    /// Opens the job's last checkpoint, if this worker continues an earlier attempt or job.
    pub fn checkpoint(&self) -> Result<Option<Box<dyn Read + Send>>> {
        if self.continues { self.folder.open(Blob::Checkpoint) } else { Ok(None) }
    }

    /// Stores a safetensors file and its model card, which the step that waits for the job shows.
    pub fn save_model(&self, weights: &[u8], card: &Card) -> Result<()> {
        self.folder.write_bytes(Blob::Weights, weights)?;
        let (job, weights) = (Some(self.job.clone()), Some(self.folder.key(Blob::Weights)));
        self.folder.write(Blob::Card, &Card { job, weights, ..card.clone() })
    }

    /// Stores the curves that this process has logged, if they have changed since the last save.
    pub fn save_curves(&self) -> Result<()> {
        let mut stored = lock(&self.stored);
        let changes = curves::changes();
        if changes != *stored {
            let (curves, progress) = curves::snapshot();
            self.folder.write(Blob::Curves(self.rank), &curves)?;
            if let Some(progress) = progress.filter(|_| self.rank == 0) {
                self.folder.write(Blob::Progress, &progress)?;
            }
            *stored = changes;
        }
        Ok(())
    }

    /// Starts a thread that keeps the stored curves up to date.
    pub(crate) fn share_curves(&self) -> Result<Sharing> {
        if self.continues {
            curves::inherit(self.folder.read(Blob::Curves(self.rank))?.unwrap_or_default());
        }
        let artifacts = self.clone();
        thread::Builder::new().name("kale-curves".into()).spawn(move || {
            loop {
                let began = Instant::now();
                // A temporary store error must not stop training.
                let _ = artifacts.save_curves();
                thread::sleep(PAUSE.max(began.elapsed() * PAUSE_PER_COPY));
            }
        })?;
        Ok(Sharing(self.clone()))
    }
}

impl Sharing {
    pub fn finish(self) -> Result<()> {
        self.0.save_curves()
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        // The worker's own error is more informative than a failure to save.
        let _ = self.0.save_curves();
    }
}

impl Handle {
    /// The progress that rank 0 last reported, if any.
    pub fn progress(&self) -> Result<Option<Progress>> {
        self.folder.read(Blob::Progress)
    }

    /// The curves that the workers have logged so far. Their names include any rank above 0.
    pub fn curves(&self) -> Result<Vec<Curve>> {
        let mut all = Vec::new();
        for rank in self.folder.which(self.record.workers, Blob::Curves)? {
            for mut curve in self.folder.read::<Vec<Curve>>(Blob::Curves(rank))?.unwrap_or_default()
            {
                curve.job = Some(self.record.name.clone());
                if rank > 0 {
                    curve.name += &format!("/rank {rank}");
                }
                all.push(curve);
            }
        }
        Ok(all)
    }

    pub(crate) fn warnings(&self) -> Result<Vec<String>> {
        Ok(self.folder.read(Blob::Warnings)?.unwrap_or_default())
    }

    /// Adds an ended job's warnings, curves and model card to the running step's outputs, at most
    /// once per process.
    pub(crate) fn show_training(&self) -> Result<()> {
        static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let key = self.folder.key(Blob::Record);
        if lock(&SHOWN).insert(key) {
            for warning in self.warnings()? {
                eprintln!("warning: job `{}`: {warning}", self.record.name);
            }
            curves::show(&self.curves()?);
            self.card()?.inspect(|card| card.show());
        }
        Ok(())
    }

    /// The card of the model that the job has trained, if any.
    pub fn card(&self) -> Result<Option<Card>> {
        self.folder.read(Blob::Card)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn inputs_that_were_not_stored_are_stored_with_the_next_checkpoint() -> Result<()> {
        let (root, folder) = crate::folder::tests::temporary();
        let artifacts = JobArtifacts {
            folder,
            job: "job".into(),
            id: "job".into(),
            rank: 0,
            attempt: 0,
            is_resumable: true,
            continues: false,
            watcher: Arc::default(),
            stored: Arc::default(),
        };
        artifacts.watch_inputs()?;
        let obstacle = root.path().join("runs");
        fs::write(&obstacle, "")?;
        assert!(artifacts.save_inputs(&|_| false).is_err());
        fs::remove_file(obstacle)?;
        artifacts.save_inputs(&|_| false)?;
        assert!(artifacts.folder.has(Blob::Inputs("0.0"))?);
        Ok(())
    }
}
