//! Following a job's pods, and telling from them how its hosts stand.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::{Host, INTERRUPTED, Update, Watch};
use kale_jobs::{Kind, Result};
use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::task::JoinSet;

use super::object::{Object, condition};
use super::{RUNTIME, block_on, kinds};
use crate::api::{changed, explain};
use crate::pods::{self, Patience, REMOVED, age, current_warning, exit_code, follow_log, stuck};

/// The longest time between two looks. Events, and the time that a pod has waited, change no pod.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// The seconds that a controller may take to create a pod before that is worth a word.
const QUIET_START: u64 = 10;
/// The most lines in one update, so that a flood does not keep the job's end from being seen.
const BATCH: usize = 4096;

/// A job at one moment.
pub(super) struct Look {
    pub hosts: Vec<Host>,
    pub pods: Vec<Pod>,
    version: String,
}

impl Look {
    pub async fn at(object: &Object, patience: Patience) -> Result<Look> {
        // The job is read first, so that pods which it has created are not missed.
        let (job, list) = (object.get().await?, object.pods().await?);
        let container = kinds::container(object.kind);
        let (mut hosts, mut has_culprit) = (Vec::new(), false);
        for host in 0..object.hosts {
            let Some(pod) = object.pod_of(host, &list.items) else {
                hosts.push((None, true));
                continue;
            };
            let state = pods::examine(&object.client, pod, container, patience).await;
            let is_removed = pod.metadata.deletion_timestamp.is_some();
            has_culprit |= matches!(state, Host::Failed(_))
                && !is_removed
                && exit_code(pod, container) != Some(INTERRUPTED.into());
            hosts.push((Some(state), is_removed));
        }
        let mut absent = Host::Waiting(None);
        if !has_culprit && hosts.iter().any(|(state, _)| state.is_none()) {
            absent = without_pod(object, job.as_ref(), patience).await;
        }
        let hosts = hosts.into_iter().map(|host| match host {
            // Controllers remove the other pods of a job in which one has failed.
            (_, true) if has_culprit => Host::Waiting(None),
            (state, _) => state.unwrap_or_else(|| absent.clone()),
        });
        let version = list.metadata.resource_version.clone().unwrap_or_default();
        Ok(Look { hosts: hosts.collect(), pods: list.items, version })
    }
}

/// The state of a host that has no pod.
async fn without_pod(object: &Object, job: Option<&DynamicObject>, patience: Patience) -> Host {
    let Object { client, kind, namespace, .. } = object;
    let Some(job) = job.filter(|job| job.metadata.deletion_timestamp.is_none()) else {
        return Host::Failed(format!("was lost: its {kind} was deleted from outside"));
    };
    if let Some(message) = condition(job, "Failed").or(condition(job, "FailureTarget")) {
        return Host::Failed(format!("{REMOVED} (the {kind} says: {message})"));
    }
    if condition(job, "Succeeded").or(condition(job, "Complete")).is_some() {
        return Host::Succeeded;
    }
    let waited = age(job.metadata.creation_timestamp.as_ref());
    if waited < QUIET_START.min(patience.for_room) {
        return Host::Waiting(None);
    }
    // A queue holds a job back on purpose, for as long as it takes.
    if condition(job, "Suspended").is_some() {
        return Host::Waiting(Some(format!("has no pod: its {kind} is suspended")));
    }
    let why = match current_warning(client, namespace, &job.uid().unwrap_or_default()).await {
        Some(warning) => warning,
        None if *kind == Kind::TfJob && job.data["status"].is_null() => {
            "nothing has taken up its TFJob; check that the Training Operator runs, \
             or set `job_kind` to indexed"
                .into()
        }
        // The controller is about to replace a pod that has gone, or to fail the job.
        None => return Host::Waiting(None),
    };
    stuck(format!("has no pod: {why}"), waited, patience.for_room)
}

enum News {
    Hosts(Result<Vec<Host>>),
    Line(usize, String),
}

pub(super) struct Follower {
    object: Object,
    logs: bool,
    patience: Patience,
    hosts: Vec<Host>,
    /// It starts with the second update, since `Job::status` asks for only one.
    background: Option<(Receiver<News>, JoinSet<()>)>,
}

impl Follower {
    pub fn new(object: Object, logs: bool, patience: Patience) -> Follower {
        Follower { object, logs, patience, hosts: Vec::new(), background: None }
    }
}

impl Watch for Follower {
    fn next(&mut self) -> Result<Update> {
        let mut lines = Vec::new();
        if self.hosts.is_empty() {
            self.hosts = block_on(Look::at(&self.object, self.patience))?.hosts;
            return Ok(Update { hosts: self.hosts.clone(), lines });
        }
        let (news, _) = self.background.get_or_insert_with(|| {
            let ((sender, news), mut tasks) = (mpsc::channel(), JoinSet::new());
            let work = follow(self.object.clone(), self.logs, self.patience, sender);
            tasks.spawn_on(work, RUNTIME.handle());
            (news, tasks)
        });
        let first = news.recv_timeout(Duration::from_secs(1));
        for item in first.into_iter().chain(news.try_iter()).take(BATCH) {
            match item {
                News::Hosts(hosts) => self.hosts = hosts?,
                News::Line(host, line) => lines.push((host, line)),
            }
        }
        Ok(Update { hosts: self.hosts.clone(), lines })
    }
}

async fn follow(object: Object, logs: bool, patience: Patience, news: Sender<News>) {
    let (mut streams, mut is_streamed) = (JoinSet::new(), vec![!logs; object.hosts]);
    loop {
        let look = match Look::at(&object, patience).await {
            Ok(look) => look,
            Err(error) => return drop(news.send(News::Hosts(Err(error)))),
        };
        for (host, is_streamed) in is_streamed.iter_mut().enumerate() {
            let has_started = !matches!(look.hosts[host], Host::Waiting(_));
            if let Some(pod) = object.pod_of(host, &look.pods).filter(|_| has_started)
                && !std::mem::replace(is_streamed, true)
            {
                streams.spawn(stream(object.clone(), host, pod.name_any(), news.clone()));
            }
        }
        let _ = news.send(News::Hosts(Ok(look.hosts)));
        changed(&object.pod_api(), &object.selector(), &look.version, LOOK_INTERVAL).await;
    }
}

/// A log that cannot be followed does not fail the job. The store has it when the job ends.
async fn stream(object: Object, host: usize, pod: String, news: Sender<News>) {
    let pass_on = |line| drop(news.send(News::Line(host, line)));
    let container = kinds::container(object.kind);
    if let Err(error) = follow_log(&object.pod_api(), &pod, container, pass_on).await {
        let why = explain(&error, &format!("follow the log of {pod}"));
        eprintln!("warning: the lines of rank {host} will come when the job has ended: {why}");
    }
}
