//! All the jobs of one run.

use std::sync::Arc;

use kale_core::context::Run;
use kale_core::job;
use kale_core::storage::Storage;

use crate::backend::{self, Backend, RUN_ENDED, Record};
use crate::folder::{Blob, Folder};
use crate::local::Local;
use crate::{Error, Handle, JobEvent, Kind, Result, Status};

#[derive(Clone)]
pub struct Jobs {
    store: Arc<dyn Storage>,
    pub(crate) run: String,
    pub(crate) cluster: Option<Arc<dyn Backend>>,
}

impl Jobs {
    pub fn new(store: Arc<dyn Storage>, run: &str) -> Jobs {
        Jobs { store, run: run.into(), cluster: None }
    }

    /// The jobs of the run that this process belongs to.
    pub fn current() -> Result<Jobs> {
        let run = Run::current()?;
        Ok(Jobs { cluster: backend::cluster(), ..Jobs::new(run.store.clone(), &run.id) })
    }

    /// Uses `backend` for the jobs that are not local.
    pub fn with_cluster(self, backend: Arc<dyn Backend>) -> Jobs {
        Jobs { cluster: Some(backend), ..self }
    }

    /// The jobs in the order in which they were started, deleted ones too.
    pub fn list(&self) -> Result<Vec<Handle>> {
        let mut launched = Vec::new();
        for job in self.all()? {
            if job.folder.has(Blob::Launched)? {
                launched.push(job);
            }
        }
        Ok(launched)
    }

    /// The job that was last started under `name`.
    pub fn find(&self, name: &str) -> Result<Handle> {
        let mut jobs = self.list()?;
        if let Some(index) = jobs.iter().rposition(|job| job.record.name == name) {
            return Ok(jobs.swap_remove(index));
        }
        let mut names: Vec<_> = jobs.iter().map(|job| format!("`{}`", job.record.name)).collect();
        names.sort();
        names.dedup();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        Err(Error::new(format!("this run has no job named `{name}`; it has started {known}")))
    }

    /// Waits for the jobs that no step has waited for. Returns an error if one of them fails, or is
    /// stopped without having been deleted. `observer` receives a job's name and the reason for the
    /// wait.
    pub fn wait_all(&self, observer: &mut dyn FnMut(&str, &str)) -> Result<()> {
        for job in self.list()? {
            if job.folder.has(Blob::OutcomeConsumed)? {
                continue;
            }
            let name = &job.record.name;
            if !job.status()?.has_ended() {
                observer(name, "no step has waited for it, so the run does");
            }
            let outcome = job.follow(false, &mut |event| {
                if let JobEvent::Waiting(reason) = event {
                    observer(name, reason);
                }
            })?;
            if !(matches!(outcome, Status::Stopped(_)) && job.is_deleted()?) {
                job.require_success(outcome)?;
            }
        }
        Ok(())
    }

    /// Stops and deletes every job, continuing after an error.
    pub fn end_all(&self) -> Result<()> {
        let ids = self.ids()?;
        let end = |id: &String| self.open(id)?.delete_because(RUN_ENDED);
        ids.iter().map(end).collect::<Vec<_>>().into_iter().collect()
    }

    pub(crate) fn ids(&self) -> Result<Vec<String>> {
        Ok(job::ids(&*self.store, &self.run)?)
    }

    pub(crate) fn of_run(self, run: &str) -> Jobs {
        Jobs { run: run.into(), ..self }
    }

    /// How many jobs the call `start` has created in this run.
    pub(crate) fn attempts_at(&self, start: &str) -> Result<usize> {
        let mut count = 0;
        while self.folder(&job::id(start, count + 1)).has(Blob::Record)? {
            count += 1;
        }
        Ok(count)
    }

    pub(crate) fn folder(&self, id: &str) -> Folder {
        Folder::new(self.store.clone(), &self.run, id)
    }

    pub fn open(&self, id: &str) -> Result<Handle> {
        let folder = self.folder(id);
        let record = folder.read(Blob::Record)?.ok_or_else(|| folder.missing(Blob::Record))?;
        Ok(self.handle(record))
    }

    pub(crate) fn handle(&self, record: Record) -> Handle {
        let backend = match record.place.kind {
            Kind::Local => Some(Arc::new(Local) as _),
            _ => self.cluster.clone(),
        };
        Handle { folder: self.folder(&record.id), record, backend }
    }

    fn all(&self) -> Result<Vec<Handle>> {
        let ids = self.ids()?;
        let mut jobs = ids.iter().map(|id| self.open(id)).collect::<Result<Vec<_>>>()?;
        jobs.sort_by_key(|job| job.record.started);
        Ok(jobs)
    }
}
