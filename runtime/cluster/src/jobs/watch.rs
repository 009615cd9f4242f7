//! Following a job's pods and their logs.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::Result;
use kale_jobs::backend::{Host, Update, Watch};
use kube::ResourceExt;
use tokio::task::JoinSet;

use super::look::Look;
use super::object::Object;
use super::{RUNTIME, block_on};
use crate::api::explain;
use crate::pods::{StartTimeouts, follow_log};

/// The maximum number of lines in one update, so that heavy output cannot hide the job's end.
const BATCH: usize = 4096;

enum News {
    Members(Result<Vec<Host>>),
    Line(usize, String),
}

pub(super) struct Follower {
    object: Object,
    logs: bool,
    start_timeouts: StartTimeouts,
    members: Vec<Host>,
    /// The background task starts with the second update, since `Job::status` needs only one
    /// update.
    background: Option<(Receiver<News>, JoinSet<()>)>,
}

impl Follower {
    pub fn new(object: Object, logs: bool, start_timeouts: StartTimeouts) -> Follower {
        Follower { object, logs, start_timeouts, members: Vec::new(), background: None }
    }

    fn update(&self, lines: Vec<(usize, String)>) -> Update {
        let (hosts, mpi_worker_pods) = self.members.split_at(self.object.hosts);
        Update { hosts: hosts.into(), mpi_worker_pods: mpi_worker_pods.into(), lines }
    }
}

impl Watch for Follower {
    fn next(&mut self) -> Result<Update> {
        let mut lines = Vec::new();
        if self.members.is_empty() {
            self.members = block_on(Look::at(&self.object, self.start_timeouts))?.states();
            return Ok(self.update(lines));
        }
        let (news, _) = self.background.get_or_insert_with(|| {
            let ((sender, news), mut tasks) = (mpsc::channel(), JoinSet::new());
            let work = follow(self.object.clone(), self.logs, self.start_timeouts, sender);
            tasks.spawn_on(work, RUNTIME.handle());
            (news, tasks)
        });
        let first = news.recv_timeout(Duration::from_secs(1));
        for item in first.into_iter().chain(news.try_iter()).take(BATCH) {
            match item {
                News::Members(members) => self.members = members?,
                News::Line(host, line) => lines.push((host, line)),
            }
        }
        Ok(self.update(lines))
    }
}

async fn follow(object: Object, logs: bool, start_timeouts: StartTimeouts, news: Sender<News>) {
    let (mut streams, mut streamed) = (JoinSet::new(), BTreeSet::new());
    loop {
        let look = match Look::at(&object, start_timeouts).await {
            Ok(look) => look,
            Err(error) => return drop(news.send(News::Members(Err(error)))),
        };
        for (host, (member, state)) in look.members.iter().enumerate().take(object.hosts) {
            let has_started = !matches!(state, Host::Waiting(_));
            if let Some(pod) = object.pod_of(member, &look.pods).filter(|_| logs && has_started)
                && streamed.insert((host, pod.uid().filter(|_| object.replaces_pods())))
            {
                streams.spawn(stream(object.clone(), host, pod.clone(), news.clone()));
            }
        }
        let _ = news.send(News::Members(Ok(look.states())));
        look.outdated(&object).await;
    }
}

/// A log that cannot be followed does not fail the job. The store has the log when the job ends.
async fn stream(object: Object, host: usize, pod: Pod, news: Sender<News>) {
    let (name, mark) = (pod.name_any(), object.mark(&pod).unwrap_or_default());
    let pass_on = |line| drop(news.send(News::Line(host, format!("{mark}{line}"))));
    if let Err(error) = follow_log(&object.pod_api(), &name, object.container(&pod), pass_on).await
    {
        let why = explain(&error, &format!("follow the log of {name}"));
        eprintln!("warning: the lines of {name} will come when the job has ended: {why}");
    }
}
