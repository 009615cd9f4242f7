//! A namespace's jobs as Kubernetes knows them, for a machine that may not reach their store.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use kale_jobs::backend::{Host, Place};
use kale_jobs::{Failure, Result, Status};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use super::object::{NAME_ANNOTATION, Object, RUN_LABEL};
use super::watch::Look;
use super::{Cluster, block_on, cannot, kinds};
use crate::api::{code, retry};
use crate::pods::{Patience, exit_code, follow_log};

/// A job that has not been deleted.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The name that the notebook knows it by.
    pub name: String,
    /// The id of its run.
    pub run: String,
    /// Its kind, its namespace and object, and the number of its workers.
    pub place: Place,
    /// When it was started, in milliseconds since 1970.
    pub started: u64,
}

impl Cluster {
    /// The jobs in the configured namespace, oldest first: those of `run`, or of all runs.
    pub fn list(&self, run: Option<&str>) -> Result<Vec<Listed>> {
        let client = self.client()?;
        let selector = run.map_or(RUN_LABEL.into(), |run| format!("{RUN_LABEL}={run}"));
        let (params, mut jobs) = (ListParams::default().labels(&selector), Vec::new());
        for kind in kinds::ALL {
            let resource = kinds::resource(kind);
            let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &resource);
            let objects = match block_on(retry(|| api.list(&params))) {
                Err(error) if code(&error) == Some(404) => continue,
                objects => objects.map_err(cannot(format!("list {kind}s")))?,
            };
            jobs.extend(objects.iter().map(|object| Listed {
                name: object.annotations().get(NAME_ANNOTATION).cloned().unwrap_or_default(),
                run: object.labels().get(RUN_LABEL).cloned().unwrap_or_default(),
                place: Place {
                    kind,
                    address: format!("{}/{}", client.default_namespace(), object.name_any()),
                    hosts: kinds::workers(kind, &object.data["spec"]),
                    launcher: vec![],
                    carriers: 0,
                },
                started: object.creation_timestamp().map_or(0, |at| at.0.as_millisecond() as u64),
            }));
        }
        jobs.sort_by_key(|job| job.started);
        Ok(jobs)
    }

    /// Where a job stands, as far as its pods tell.
    pub fn status(&self, job: &Listed) -> Result<Status> {
        let object = Object::at(self.client()?, &job.place)?;
        let Look { hosts, pods, .. } = block_on(Look::at(&object, self.patience))?;
        let is_victim = |rank| {
            let code = exit_code(object.pod_of(rank, &pods)?, kinds::container(object.kind))?;
            Some(code == i32::from(kale_jobs::backend::INTERRUPTED))
        };
        let failures = hosts.iter().enumerate().filter_map(|(rank, host)| match host {
            Host::Failed(cause) => Some(Failure { rank, cause: cause.clone(), last_lines: vec![] }),
            _ => None,
        });
        if let Some(failure) = failures.min_by_key(|failure| is_victim(failure.rank) == Some(true))
        {
            return Ok(Status::Failed(failure));
        }
        let waiting = hosts.iter().enumerate().filter_map(|(rank, host)| match host {
            Host::Waiting(why) => Some(why.as_ref().map(|why| format!("rank {rank} {why}"))),
            _ => None,
        });
        Ok(match waiting.reduce(Option::or) {
            Some(why) => Status::Waiting(why),
            None if hosts.contains(&Host::Running) => Status::Running,
            None => Status::Succeeded,
        })
    }

    /// Gives each line of the workers' logs: those so far, or with `follow`, all until they end.
    pub fn logs(&self, job: &Listed, follow: bool, show: impl FnMut(&str) + Send) -> Result<()> {
        let (object, show) = (Object::at(self.client()?, &job.place)?, Mutex::new(show));
        let show = |line: String| show.lock().unwrap_or_else(PoisonError::into_inner)(&line);
        if !follow {
            for host in 0..object.hosts {
                block_on(object.log(host))?.into_iter().for_each(show);
            }
            return Ok(());
        }
        let pods = block_on(started_pods(&object, self.patience))?;
        let (api, container) = (object.pod_api(), kinds::container(object.kind));
        let streams = pods.iter().map(|pod| follow_log(&api, pod, container, show));
        block_on(try_join_all(streams)).map(drop).map_err(cannot("follow the workers' logs"))
    }

    /// Deletes a job, and waits for its workers to go. A step that waits for it fails.
    pub fn delete(&self, job: &Listed) -> Result<()> {
        block_on(Object::at(self.client()?, &job.place)?.delete(true))
    }
}

/// Waits until all workers have started or one has failed, and names the pods that have a log.
async fn started_pods(object: &Object, patience: Patience) -> Result<Vec<String>> {
    loop {
        let Look { hosts, pods, .. } = Look::at(object, patience).await?;
        let has_failed = hosts.iter().any(|host| matches!(host, Host::Failed(_)));
        if has_failed || !hosts.iter().any(|host| matches!(host, Host::Waiting(_))) {
            let started = hosts.iter().enumerate().filter_map(|(host, state)| {
                let pod = object.pod_of(host, &pods)?;
                let has_ended = exit_code(pod, kinds::container(object.kind)).is_some();
                (has_ended || *state == Host::Running).then(|| pod.name_any())
            });
            return Ok(started.collect());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
