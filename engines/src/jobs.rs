//! The training jobs of a directory's local runs and of a namespace, for `kale-rs jobs`.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use kale_cluster::ReadyMade;
use kale_cluster::{Cluster, Listed};
use kale_core::storage::Directory;
pub use kale_jobs::Status;
use kale_jobs::{Handle, JobEvent, Jobs, Kind};
use serde_json::Value;

use crate::record::{History, Record};
use crate::settings::Settings;
use crate::{Error, Result, connect};

/// A local or cluster job. Its methods block.
pub struct Job {
    /// The unique id: the name of the Kubernetes object, or `RUN/JOB` for a local job.
    pub id: String,
    /// The job's name in the notebook.
    pub name: String,
    /// The id of the run that started the job, if any.
    pub run: Option<String>,
    /// What runs the job's workers.
    pub kind: Kind,
    pub workers: usize,
    pub started: Timestamp,
    /// Whether the job has been deleted. Only local jobs are still listed after deletion.
    pub deleted: bool,
    access: Access,
}

enum Access {
    Local(Box<Handle>),
    Cluster(Arc<Cluster>, Listed),
}

/// The jobs of the local `runs` and of the configured namespace, newest first.
///
/// An unreachable cluster does not hide the local jobs; the error goes to `warn`. If only a
/// kubeconfig names a cluster, that cluster is not queried when `wanted` is an existing local job.
pub async fn list(
    history: &History,
    runs: &[Record],
    settings: &Settings,
    wanted: Option<&str>,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<Job>> {
    let mut jobs = local(history, runs)?;
    let is_named =
        settings.namespace.is_some() || settings.context.is_some() || settings.store.is_some();
    let is_local = match wanted {
        Some(words) => find(&jobs, words).is_ok_and(|job| !job.deleted || job.id == words),
        None => jobs.iter().any(|job| !job.deleted),
    };
    if is_named || (!is_local && connect::kubernetes_config(settings).await.is_ok()) {
        match on_cluster(settings).await {
            Ok(on_cluster) => jobs.extend(on_cluster),
            Err(error) if is_named && jobs.is_empty() => return Err(error),
            Err(error) => warn(format!("only local jobs are known: {error}")),
        }
    }
    jobs.sort_by_key(|job| Reverse(job.started));
    Ok(jobs)
}

/// The jobs of the local runs among `runs`.
fn local(history: &History, runs: &[Record]) -> Result<Vec<Job>> {
    let store = Arc::new(Directory::new(history.root()).map_err(Error::at(history.root()))?);
    let mut jobs = Vec::new();
    for run in runs.iter().filter(|run| run.remote.is_none()) {
        for handle in Jobs::new(store.clone(), &run.id).list().map_err(Error::new)? {
            let record = &handle.record;
            jobs.push(Job {
                id: format!("{}/{}", record.run, record.id),
                name: record.name.clone(),
                run: Some(record.run.clone()),
                kind: record.place.kind,
                workers: record.workers,
                started: time(record.started),
                deleted: handle.is_deleted().map_err(Error::new)?,
                access: Access::Local(Box::new(handle)),
            });
        }
    }
    Ok(jobs)
}

/// The jobs in the configured namespace, whoever created them.
async fn on_cluster(settings: &Settings) -> Result<Vec<Job>> {
    let cluster = reach(settings, "list jobs").await?;
    let listed = cluster.list(None).map_err(Error::new)?;
    Ok(listed.into_iter().map(|listed| Job::listed(&cluster, listed)).collect())
}

/// Creates a job from a ready-made image.
pub async fn create(job: &ReadyMade, settings: &Settings) -> Result<Job> {
    let cluster = reach(settings, "create the job").await?;
    Ok(Job::listed(&cluster, cluster.create(job).map_err(Error::new)?))
}

/// The objects that [`create`] would make.
pub fn manifest(job: &ReadyMade, settings: &Settings) -> Result<Vec<Value>> {
    job.manifest(settings.namespace.as_deref()).map_err(Error::new)
}

/// Serialises objects as YAML for `kubectl apply`.
pub fn to_yaml(objects: &[Value]) -> String {
    Vec::from_iter(objects.iter().map(crate::manifest::yaml)).join("---\n")
}

async fn reach(settings: &Settings, purpose: &str) -> Result<Arc<Cluster>> {
    // This call is not retried, so that an unreachable cluster is reported immediately.
    let version = connect::kubernetes(settings).await?.apiserver_version().await;
    version.map_err(|error| Error::new(kale_cluster::api::explain(&error, purpose)))?;
    let cluster = Cluster::new(connect::kubernetes_config(settings).await?);
    Ok(Arc::new(cluster.with_start_timeouts(settings.start_timeouts())))
}

fn time(milliseconds: u64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds as i64).unwrap_or_default()
}

impl Job {
    fn listed(cluster: &Arc<Cluster>, listed: Listed) -> Job {
        Job {
            id: listed.place.address.rsplit('/').next().unwrap_or_default().into(),
            name: listed.name.clone(),
            run: listed.run.clone(),
            kind: listed.place.kind,
            workers: listed.workers,
            started: time(listed.started),
            deleted: false,
            access: Access::Cluster(cluster.clone(), listed),
        }
    }

    /// Passes the job's status to `should_continue` whenever it may have changed, until the job
    /// ends or `should_continue` returns false.
    pub fn wait(&self, should_continue: &mut dyn FnMut(&Status) -> bool) -> Result<Status> {
        if let Access::Cluster(cluster, listed) = &self.access {
            return cluster.wait(listed, should_continue).map_err(Error::new);
        }
        loop {
            match self.status()? {
                status if status.has_ended() || !should_continue(&status) => return Ok(status),
                _ => std::thread::sleep(Duration::from_millis(200)),
            }
        }
    }

    pub fn status(&self) -> Result<Status> {
        match &self.access {
            Access::Local(handle) => handle.status(),
            Access::Cluster(cluster, listed) => cluster.status(listed),
        }
        .map_err(Error::new)
    }

    /// Passes the workers' log lines to `show`: those so far, or with `follow`, all until the job
    /// ends. `waiting` receives the reason why the job has not started.
    pub fn logs(
        &self,
        follow: bool,
        mut show: impl FnMut(&str),
        mut waiting: impl FnMut(&str),
    ) -> Result<()> {
        match &self.access {
            Access::Cluster(cluster, listed) => {
                cluster.logs(listed, follow, &mut show, &mut waiting)
            }
            Access::Local(handle) if !follow => handle.logs(&mut show),
            Access::Local(handle) => {
                let mut observer = |event: JobEvent<'_>| {
                    if let JobEvent::Line(line) = event {
                        show(line);
                    }
                };
                handle.follow(true, &mut observer).map(drop)
            }
        }
        .map_err(Error::new)
    }

    /// Stops the job's workers and frees its resources.
    pub fn delete(&self) -> Result<()> {
        match &self.access {
            Access::Local(handle) => handle.delete(),
            Access::Cluster(cluster, listed) => cluster.delete(listed),
        }
        .map_err(Error::new)
    }
}

/// The job with the id `words`, or else the only job with that name. If all jobs with that name are
/// deleted, returns the newest. `KIND/ID` distinguishes jobs of different kinds.
pub fn find<'a>(jobs: &'a [Job], words: &str) -> Result<&'a Job> {
    let qualified = |job: &Job| format!("{}/{}", job.kind.key(), job.id);
    let mut named =
        Vec::from_iter(jobs.iter().filter(|job| job.id == words || qualified(job) == words));
    if named.is_empty() {
        named.extend(jobs.iter().filter(|job| job.name == words));
    }
    match named.iter().filter(|job| !job.deleted).collect::<Vec<_>>()[..] {
        [job] => Ok(job),
        [] => named.into_iter().max_by_key(|job| job.started).ok_or_else(|| {
            Error::new(format!("there is no job `{words}`; `kale-rs jobs --all` lists them"))
        }),
        ref several => {
            let ids = several.iter().map(|job| qualified(job)).collect::<Vec<_>>().join(", ");
            Err(Error::new(format!("several jobs are named `{words}`; choose one of {ids}")))
        }
    }
}
