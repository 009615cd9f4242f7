//! The training jobs of a folder's local runs and of a namespace, for `kale-rs jobs`.

use std::sync::Arc;

use jiff::Timestamp;
use kale_cluster::{Cluster, Listed};
use kale_core::storage::Directory;
use kale_jobs::{Handle, Jobs, Kind, Progress, Status};

use crate::record::{History, Record};
use crate::settings::Settings;
use crate::{Error, Result, connect};

/// A job, wherever it runs. Its methods block.
pub struct Job {
    /// Names it among all others: its Kubernetes object, or a local job's run and place in that.
    pub id: String,
    /// The name that the notebook knows it by.
    pub name: String,
    /// The id of its run.
    pub run: String,
    /// What runs its workers.
    pub kind: Kind,
    /// The number of its workers.
    pub workers: usize,
    /// When it was started.
    pub started: Timestamp,
    /// Whether it has been deleted. Only a local job is still known then.
    pub deleted: bool,
    access: Access,
}

enum Access {
    Local(Box<Handle>),
    Cluster(Arc<Cluster>, Listed),
}

/// The jobs of those of `runs` that ran on this machine.
pub fn local(history: &History, runs: &[Record]) -> Result<Vec<Job>> {
    let store = Arc::new(Directory::new(history.root()).map_err(Error::at(history.root()))?);
    let mut jobs = Vec::new();
    for run in runs.iter().filter(|run| run.remote.is_none()) {
        for handle in Jobs::new(store.clone(), &run.id).list().map_err(Error::new)? {
            let record = handle.record();
            jobs.push(Job {
                id: format!("{}/{}", record.run, record.id),
                name: record.name.clone(),
                run: record.run.clone(),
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

/// The jobs in the settings' namespace. A kubeconfig alone is no reason to ask a cluster.
pub async fn on_cluster(settings: &Settings) -> Result<Vec<Job>> {
    if settings.namespace.is_none() && settings.context.is_none() && settings.store.is_none() {
        return Ok(Vec::new());
    }
    // One call with no second try, so that a cluster which is not there is reported at once.
    let version = connect::kubernetes(settings).await?.apiserver_version().await;
    version.map_err(|error| Error::new(kale_cluster::api::explain(&error, "list jobs")))?;
    let cluster = Arc::new(Cluster::new(connect::kubernetes_config(settings).await?));
    let job = |listed: Listed| Job {
        id: listed.place.address.rsplit('/').next().unwrap_or_default().into(),
        name: listed.name.clone(),
        run: listed.run.clone(),
        kind: listed.place.kind,
        workers: listed.place.hosts,
        started: time(listed.started),
        deleted: false,
        access: Access::Cluster(cluster.clone(), listed),
    };
    Ok(cluster.list(None).map_err(Error::new)?.into_iter().map(job).collect())
}

fn time(milliseconds: u64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds as i64).unwrap_or_default()
}

impl Job {
    /// Where it stands.
    pub fn status(&self) -> Result<Status> {
        match &self.access {
            Access::Local(handle) => handle.status(),
            Access::Cluster(cluster, listed) => cluster.status(listed),
        }
        .map_err(Error::new)
    }

    /// Gives the workers' lines: those so far, or with `follow`, all until the job has ended.
    pub fn logs(&self, follow: bool, mut show: impl FnMut(&str) + Send) -> Result<()> {
        match &self.access {
            Access::Cluster(cluster, listed) => cluster.logs(listed, follow, show),
            Access::Local(handle) if !follow => handle.logs(&mut show),
            Access::Local(handle) => {
                let mut observer = |progress: Progress<'_>| {
                    if let Progress::Line(line) = progress {
                        show(line);
                    }
                };
                handle.follow(true, &mut observer).map(drop)
            }
        }
        .map_err(Error::new)
    }

    /// Stops its workers and frees all that it holds.
    pub fn delete(&self) -> Result<()> {
        match &self.access {
            Access::Local(handle) => handle.delete(),
            Access::Cluster(cluster, listed) => cluster.delete(listed),
        }
        .map_err(Error::new)
    }
}

/// The job with the id `words`, or else the only job of that name. If all of that name have been
/// deleted, it is the newest.
pub fn find<'a>(jobs: &'a [Job], words: &str) -> Result<&'a Job> {
    let named: Vec<_> = jobs.iter().filter(|job| job.id == words || job.name == words).collect();
    match named.iter().filter(|job| !job.deleted).collect::<Vec<_>>()[..] {
        [job] => Ok(job),
        [] => named.into_iter().max_by_key(|job| job.started).ok_or_else(|| {
            Error::new(format!("there is no job `{words}`; `kale-rs jobs --all` lists them"))
        }),
        ref several => {
            let ids = several.iter().map(|job| &*job.id).collect::<Vec<_>>().join(", ");
            Err(Error::new(format!("several jobs are named `{words}`; choose one of {ids}")))
        }
    }
}
