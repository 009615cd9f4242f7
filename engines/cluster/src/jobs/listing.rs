//! Lists a namespace's jobs, including those of other tools, from the Kubernetes API alone. The
//! client need not have access to the jobs' store.

use kale_jobs::backend::Place;
use kale_jobs::{Kind, Result, Status};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use super::kinds::{self, Driver};
use super::label::{JOB_OF_RUN_LABEL, Label, Shape};
use super::object::Object;
use super::snapshot::Snapshot;
use super::status::{last_lines, status};
use super::{Cluster, Follower, block_on, cannot};
use crate::api::{code, retry};
use crate::pods::StartTimeouts;

/// A job that has not been deleted.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The job's user-facing name.
    pub name: String,
    /// The id of the run that started the job, if any.
    pub run: Option<String>,
    pub place: Place,
    /// The number of workers. In a job that kale-rs did not create, each pod counts as one worker.
    pub workers: usize,
    /// When the job was started, in milliseconds since 1970.
    pub started: u64,
    shape: Option<Shape>,
}

impl Listed {
    pub(super) fn of(driver: &dyn Driver, object: &DynamicObject) -> Listed {
        let (label, pods) = (Label::of_object(object), driver.pods_in(&object.data["spec"]));
        let workers = pods * label.as_ref().map_or(1, |label| label.shape.workers_per_pod);
        let address = format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
        Listed {
            name: label.as_ref().map_or_else(|| object.name_any(), |label| label.name.clone()),
            run: object.labels().get(JOB_OF_RUN_LABEL).cloned(),
            // A job that asks for no pod, or for millions, is still listed.
            place: super::place(driver, address, pods.clamp(1, kale_jobs::MAX_WORKERS), workers),
            workers,
            started: object.creation_timestamp().map_or(0, |at| at.0.as_millisecond() as u64),
            shape: label.map(|label| label.shape),
        }
    }
}

impl Cluster {
    /// The jobs in the configured namespace, oldest first: those of `run`, or all.
    pub fn list(&self, run: Option<&str>) -> Result<Vec<Listed>> {
        let (client, mut jobs, mut refusals) = (self.client()?, Vec::new(), Vec::new());
        let params = ListParams {
            label_selector: run.map(|run| format!("{JOB_OF_RUN_LABEL}={run}")),
            ..<_>::default()
        };
        for kind in block_on(super::served(client))? {
            let driver = kinds::driver(kind)?;
            let api = Api::<DynamicObject>::default_namespaced_with(
                client.clone(),
                &driver.facts().resource(),
            );
            match block_on(retry(|| api.list(&params))) {
                Ok(objects) => {
                    let objects = objects.iter().filter(|it| driver.is_job(it));
                    jobs.extend(objects.map(|object| Listed::of(driver, object)));
                }
                // A role need not cover the kinds that its users never start.
                Err(error) if code(&error) == Some(403) => refusals.push((kind, error)),
                Err(error) => return Err(cannot(format!("list each {kind}"))(error)),
            }
        }
        for (kind, error) in refusals {
            match kind {
                Kind::Indexed if jobs.is_empty() => return Err(cannot("list jobs")(error)),
                _ => eprintln!("warning: you may not list each {kind}, so none is shown"),
            }
        }
        jobs.sort_by_key(|job| job.started);
        Ok(jobs)
    }

    /// A job's status, derived from its object and its pods.
    pub fn status(&self, job: &Listed) -> Result<Status> {
        let object = self.object_of(job)?;
        Ok(status(&object, &block_on(Snapshot::at(&object, self.start_timeouts_for(job)))?))
    }

    /// Passes a job's status to `should_continue` whenever it may have changed, until the status is
    /// final or `should_continue` returns false.
    pub fn wait(
        &self,
        job: &Listed,
        should_continue: &mut dyn FnMut(&Status) -> bool,
    ) -> Result<Status> {
        let object = self.object_of(job)?;
        loop {
            let snapshot = block_on(Snapshot::at(&object, self.start_timeouts_for(job)))?;
            let mut status = status(&object, &snapshot);
            if let Status::Failed(failure) = &mut status {
                failure.last_lines = block_on(last_lines(&object, &snapshot, failure.rank));
            }
            if status.has_ended() || !should_continue(&status) {
                return Ok(status);
            }
            block_on(snapshot.outdated(&object));
        }
    }

    /// Passes each line of the workers' logs to `show`: the lines so far or, with `follow`, all
    /// lines until the job ends. `waiting` receives the reason why the job has not started.
    pub fn logs(
        &self,
        job: &Listed,
        follow: bool,
        show: &mut dyn FnMut(&str),
        waiting: &mut dyn FnMut(&str),
    ) -> Result<()> {
        let (object, start_timeouts) = (self.object_of(job)?, self.start_timeouts_for(job));
        if follow {
            return Follower::new(object, true, start_timeouts).show_all(show, waiting);
        }
        let snapshot = block_on(Snapshot::at(&object, start_timeouts))?;
        for pod in snapshot.members.iter().filter_map(|(it, _)| object.pod_of(it, &snapshot.pods)) {
            block_on(object.log(pod))?.iter().for_each(|line| show(line));
        }
        Ok(())
    }

    /// Deletes a job, and waits for its pods to be removed. A step that waits for the job fails.
    pub fn delete(&self, job: &Listed) -> Result<()> {
        block_on(self.object_of(job)?.delete(true))
    }

    fn object_of(&self, job: &Listed) -> Result<Object> {
        Object::at(self.client()?, &job.place, job.shape.clone())
    }

    /// Start timeouts do not apply to a job that kale-rs did not create.
    fn start_timeouts_for(&self, job: &Listed) -> StartTimeouts {
        if job.shape.is_some() { self.start_timeouts } else { StartTimeouts::of(u64::MAX) }
    }
}
