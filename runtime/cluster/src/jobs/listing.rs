//! A namespace's jobs as Kubernetes knows them, whoever has created them, for a machine that may
//! not reach their store.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use kale_jobs::backend::{Host, INTERRUPTED, Place};
use kale_jobs::{Failure, Kind, Result, Status};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use tokio::task::JoinHandle;

use super::kinds::{DRIVERS, Driver};
use super::look::Look;
use super::object::{JOB_OF_RUN_LABEL, Label, Object, Shape, outcome};
use super::{Cluster, RUNTIME, block_on, cannot};
use crate::api::{code, retry};
use crate::pods::{Patience, exit_code, follow_log, is_over};

/// How many lines of its log a failure shows.
const LAST_LINES: usize = 12;
/// How long a pod that has outlasted its job, as a parameter server does, is still listened to.
const AFTERWORD: Duration = Duration::from_secs(3);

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
            let Some(&driver) = DRIVERS.iter().find(|it| it.facts().kind == kind) else { continue };
            let api = Api::<DynamicObject>::default_namespaced_with(
                client.clone(),
                &driver.facts().resource(),
            );
            match block_on(retry(|| api.list(&params))) {
                Ok(objects) => {
                    let objects = objects.iter().filter(|it| is_training(kind, it));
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
        if !follow {
            let look = block_on(Look::at(&object, patience))?;
            for pod in look.members.iter().filter_map(|(it, _)| object.pod_of(it, &look.pods)) {
                block_on(object.log(pod))?.iter().for_each(|line| show(line));
            }
            return Ok(());
        }
        let (sender, news) = mpsc::channel();
        let following = RUNTIME.spawn(follow_all(Arc::new(object), patience, sender));
        for item in news {
            match item {
                News::Line(line) => show(&line),
                News::Waiting(reason) => waiting(&reason),
            }
        }
        block_on(following).unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// Deletes a job, and waits for its workers to go. A step that waits for it fails.
    pub fn delete(&self, job: &Listed) -> Result<()> {
        block_on(self.object_of(job)?.delete(true))
    }

    fn object_of(&self, job: &Listed) -> Result<Object> {
        Object::at(self.client()?, &job.place, job.shape.clone())
    }

    /// It is not for us to give up on another's job.
    fn patience_with(&self, job: &Listed) -> Patience {
        if job.shape.is_some() { self.patience } else { Patience::of(u64::MAX) }
    }
}

/// Most batch Jobs are something else, such as a step, or a part of a job of another kind.
pub(super) fn is_training(kind: Kind, job: &DynamicObject) -> bool {
    kind != Kind::Indexed
        || (job.data["spec"]["completionMode"] == "Indexed"
            && !job.labels().contains_key("jobset.sigs.k8s.io/jobset-name"))
}

/// The rank by which each member goes, in the order in which they are asked for a reason.
fn ranked<'a>(object: &'a Object, look: &'a Look) -> impl Iterator<Item = (usize, usize)> + Clone {
    let each = object.shape.as_ref().map_or(1, |shape| shape.workers_per_pod);
    let launchers = usize::from(object.is_launched() && look.members[0].0.leads());
    let workers = (launchers..look.members.len()).map(move |at| (at, (at - launchers) * each));
    workers.chain((0..launchers).map(|at| (at, 0)))
}

fn status(object: &Object, look: &Look) -> Status {
    let Some(job) = &look.job else { return Status::Stopped("it was deleted".into()) };
    let pod = |at: usize| object.pod_of(&look.members[at].0, &look.pods);
    let about = |at: usize, words: &str| match pod(at) {
        Some(pod) if object.shape.is_none() => format!("(the pod {}) {words}", pod.name_any()),
        Some(_) if object.is_launched() && at == 0 => format!("has a launcher that {words}"),
        _ => words.into(),
    };
    let failed = |rank, cause| Status::Failed(Failure { rank, cause, last_lines: vec![] });
    // The controller of another's job removes its pods for reasons of its own, such as a deadline.
    let can_tell = |at| {
        object.shape.is_some() || pod(at).is_some_and(|it| it.metadata.deletion_timestamp.is_none())
    };
    let failures = ranked(object, look).filter_map(|(at, rank)| match &look.members[at].1 {
        Host::Failed(cause) if can_tell(at) => Some((at, failed(rank, about(at, cause)))),
        _ => None,
    });
    let is_victim = |at| {
        pod(at).is_some_and(|pod| exit_code(pod, object.container(pod)) == Some(INTERRUPTED.into()))
    };
    let failure = failures.min_by_key(|&(at, _)| is_victim(at)).map(|(_, failure)| failure);
    let states = || look.members.iter().map(|(_, state)| state);
    // Another's job may restart its pods, or be done before they are. Only its controller knows.
    match (outcome(job), failure) {
        (Some(Ok(())), _) if object.shape.is_none() => return Status::Succeeded,
        _ if object.shape.is_some()
            && states().take(object.hosts).all(|it| *it == Host::Succeeded) =>
        {
            return Status::Succeeded;
        }
        (Some(Err(_)), Some(failure)) => return failure,
        (Some(Err(why)), None) => {
            return failed(0, format!("failed, says its {}: {why}", object.facts.kind));
        }
        (_, Some(failure)) if object.shape.is_some() => return failure,
        _ => {}
    }
    let waiting = ranked(object, look).filter_map(|(at, rank)| match &look.members[at].1 {
        Host::Waiting(why) => {
            Some(why.as_ref().map(|why| format!("rank {rank} {}", about(at, why))))
        }
        _ => None,
    });
    waiting.reduce(Option::or).map_or(Status::Running, Status::Waiting)
}

/// A log that cannot be had must not hide the failure.
async fn last_lines(object: &Object, look: &Look, rank: usize) -> Vec<String> {
    let at = ranked(object, look).find(|it| it.1 == rank).filter(|_| !object.is_launched());
    let Some(pod) = object.pod_of(&look.members[at.map_or(0, |it| it.0)].0, &look.pods) else {
        return Vec::new();
    };
    let mut lines = object.log(pod).await.unwrap_or_default();
    lines.split_off(lines.len().saturating_sub(LAST_LINES))
}

enum News {
    Line(String),
    Waiting(String),
}

/// Follows each pod from its start until it has ended, or the job has.
async fn follow_all(
    object: Arc<Object>,
    patience: Patience,
    news: mpsc::Sender<News>,
) -> Result<()> {
    let mut streams = BTreeMap::<Option<String>, JoinHandle<kube::Result<()>>>::new();
    let last = loop {
        let look = match Look::at(&object, patience).await {
            Ok(look) => look,
            Err(error) => break Err(error),
        };
        for pod in look.members.iter().filter_map(|(it, _)| object.pod_of(it, &look.pods)) {
            let Some(mark) = object.mark(pod) else { continue };
            streams.entry(pod.uid()).or_insert_with(|| {
                let (object, pod, news) = (object.clone(), pod.clone(), news.clone());
                tokio::spawn(async move {
                    let pass_on = |line| drop(news.send(News::Line(format!("{mark}{line}"))));
                    follow_log(&object.pod_api(), &pod.name_any(), object.container(&pod), pass_on)
                        .await
                })
            });
        }
        match status(&object, &look) {
            status if status.has_ended() => break Ok(look),
            Status::Waiting(Some(reason)) => drop(news.send(News::Waiting(reason))),
            _ => {}
        }
        look.outdated(&object).await;
    };
    let ended = last.iter().flat_map(|look| &look.pods);
    let ended = ended.filter(|pod| is_over(pod, object.container(pod)));
    let (ended, deadline) =
        (Vec::from_iter(ended.map(|pod| pod.uid())), tokio::time::Instant::now() + AFTERWORD);
    let mut followed = Ok(());
    for (uid, mut stream) in streams {
        let done = match ended.contains(&uid) {
            true => Ok((&mut stream).await),
            false => tokio::time::timeout_at(deadline, &mut stream).await,
        };
        stream.abort();
        if let Ok(Ok(Err(error))) = done {
            followed = Err(cannot("follow the workers' logs")(error));
        }
    }
    last.and(followed)
}
