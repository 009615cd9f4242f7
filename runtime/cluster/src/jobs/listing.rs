//! A namespace's jobs as Kubernetes knows them, whoever has created them, for a machine that may
//! not reach their store.

use kale_jobs::backend::Place;
use kale_jobs::{Kind, Result, Status};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use super::kinds::{self, Driver};
use super::label::{JOB_OF_RUN_LABEL, Label, Shape};
use super::look::Look;
use super::object::Object;
use super::status::{last_lines, status};
use super::{Cluster, block_on, cannot, logs};
use crate::api::{code, retry};
use crate::pods::StartTimeouts;

/// A job that has not been deleted.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The name that its user knows it by.
    pub name: String,
    /// The id of its run, if a run has started it.
    pub run: Option<String>,
    /// Its kind, its namespace and its object.
    pub place: Place,
    /// The number of its workers. Of another's job, each pod counts as one.
    pub workers: usize,
    /// When it was started, in milliseconds since 1970.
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

    /// Where a job stands, as far as its object and its pods tell.
    pub fn status(&self, job: &Listed) -> Result<Status> {
        let object = self.object_of(job)?;
        Ok(status(&object, &block_on(Look::at(&object, self.patience_with(job)))?))
    }

    /// Gives a job's status whenever it may have changed, until that is final or `go_on` is false.
    pub fn wait(&self, job: &Listed, go_on: &mut dyn FnMut(&Status) -> bool) -> Result<Status> {
        let object = self.object_of(job)?;
        loop {
            let look = block_on(Look::at(&object, self.patience_with(job)))?;
            let mut status = status(&object, &look);
            if let Status::Failed(failure) = &mut status {
                failure.last_lines = block_on(last_lines(&object, &look, failure.rank));
            }
            if status.has_ended() || !go_on(&status) {
                return Ok(status);
            }
            block_on(look.outdated(&object));
        }
    }

    /// Gives each line of the workers' logs: those so far, or with `follow`, all until the job
    /// ends. `waiting` hears why it has not started.
    pub fn logs(
        &self,
        job: &Listed,
        follow: bool,
        show: &mut dyn FnMut(&str),
        waiting: &mut dyn FnMut(&str),
    ) -> Result<()> {
        let (object, patience) = (self.object_of(job)?, self.patience_with(job));
        match follow {
            true => logs::follow(object, patience, show, waiting),
            false => logs::read(&object, patience, show),
        }
    }

    /// Deletes a job, and waits for its workers to go. A step that waits for it fails.
    pub fn delete(&self, job: &Listed) -> Result<()> {
        block_on(self.object_of(job)?.delete(true))
    }

    fn object_of(&self, job: &Listed) -> Result<Object> {
        Object::at(self.client()?, &job.place, job.shape.clone())
    }

    /// It is not for us to give up on another's job.
    fn patience_with(&self, job: &Listed) -> StartTimeouts {
        if job.shape.is_some() { self.patience } else { StartTimeouts::of(u64::MAX) }
    }
}
