//! Following a job's pods and their logs.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::{Host, Update, Watch};
use kale_jobs::{Result, Status};
use kube::ResourceExt;
use tokio::task::JoinSet;

use super::object::Object;
use super::snapshot::Snapshot;
use super::status::status;
use super::{RUNTIME, block_on, cannot};
use crate::pods::{StartTimeouts, follow_log, has_started, is_over};

/// The maximum number of lines in one update, so that heavy output cannot hide the job's end.
const BATCH: usize = 4096;
/// How long to keep reading the log of a pod that outlives its job, such as a parameter server.
const LINGER: Duration = Duration::from_secs(3);

enum Message {
    Snapshot(Box<Result<Snapshot>>),
    /// The log of the pod with this name is being followed.
    Opened(String),
    Line(usize, String),
    Closed(String, Result<()>),
}

pub(super) struct Follower {
    object: Object,
    logs: bool,
    start_timeouts: StartTimeouts,
    snapshot: Option<Snapshot>,
    /// The names of the pods whose logs have not ended.
    open: BTreeSet<String>,
    /// The errors of the logs that could not be followed.
    errors: Vec<kale_jobs::Error>,
    /// The background task starts with the second update, since `Job::status` needs only one.
    background: Option<(Receiver<Message>, JoinSet<()>)>,
}

impl Follower {
    pub fn new(object: Object, logs: bool, start_timeouts: StartTimeouts) -> Follower {
        let (snapshot, open, errors, background) = Default::default();
        Follower { object, logs, start_timeouts, snapshot, open, errors, background }
    }

    /// Passes all lines to `show` until the job ends, and why it has not started to `waiting`.
    pub fn show_all(
        mut self,
        show: &mut dyn FnMut(&str),
        waiting: &mut dyn FnMut(&str),
    ) -> Result<()> {
        let mut ended = None::<Instant>;
        loop {
            self.receive()?.iter().for_each(|(_, line)| show(line));
            let Some(snapshot) = &self.snapshot else { continue };
            match status(&self.object, snapshot) {
                Status::Waiting(Some(reason)) => waiting(&reason),
                status if status.has_ended() => _ = ended.get_or_insert_with(Instant::now),
                _ => {}
            }
            let is_unread = |pod: &Pod| {
                self.open.contains(&pod.name_any()) && is_over(pod, self.object.container(pod))
            };
            let is_done = |since: Instant| {
                self.open.is_empty()
                    || (since.elapsed() > LINGER && !snapshot.pods.iter().any(is_unread))
            };
            if ended.is_some_and(is_done) {
                return self.errors.pop().map_or(Ok(()), Err);
            }
        }
    }

    /// Waits up to a second for a change, and returns the new lines.
    fn receive(&mut self) -> Result<Vec<(usize, String)>> {
        let (messages, _) = self.background.get_or_insert_with(|| {
            let ((sender, messages), mut tasks) = (mpsc::channel(), JoinSet::new());
            let work = follow(self.object.clone(), self.logs, self.start_timeouts, sender);
            tasks.spawn_on(work, RUNTIME.handle());
            (messages, tasks)
        });
        let (first, mut lines) = (messages.recv_timeout(Duration::from_secs(1)), Vec::new());
        for message in first.into_iter().chain(messages.try_iter()).take(BATCH) {
            match message {
                Message::Snapshot(snapshot) => self.snapshot = Some((*snapshot)?),
                Message::Opened(pod) => _ = self.open.insert(pod),
                Message::Line(member, line) => lines.push((member, line)),
                Message::Closed(pod, outcome) => {
                    self.open.remove(&pod);
                    self.errors.extend(outcome.err());
                }
            }
        }
        Ok(lines)
    }
}

impl Watch for Follower {
    fn next(&mut self) -> Result<Update> {
        let lines = if self.snapshot.is_some() { self.receive()? } else { Vec::new() };
        // A log that cannot be followed does not fail the job. The store has the log at the end.
        for error in self.errors.drain(..) {
            eprintln!("warning: {error}; its lines will come when the job has ended");
        }
        let snapshot = match &mut self.snapshot {
            Some(snapshot) => snapshot,
            none => none.insert(block_on(Snapshot::at(&self.object, self.start_timeouts))?),
        };
        let mut hosts = Vec::from_iter(snapshot.members.iter().map(|(_, state)| state.clone()));
        let mpi_worker_pods = hosts.split_off(self.object.hosts);
        Ok(Update { hosts, mpi_worker_pods, lines })
    }
}

async fn follow(
    object: Object,
    logs: bool,
    start_timeouts: StartTimeouts,
    sender: Sender<Message>,
) {
    let (mut streams, mut streamed) = (JoinSet::new(), BTreeSet::new());
    loop {
        let snapshot = match Snapshot::at(&object, start_timeouts).await {
            Ok(snapshot) => snapshot,
            error => return drop(sender.send(Message::Snapshot(error.into()))),
        };
        for (index, (member, state)) in snapshot.members.iter().enumerate().filter(|_| logs) {
            if let Some(pod) = object.pod_of(member, &snapshot.pods)
                && let Some(mark) = object.mark(pod)
                && (has_started(pod, object.container(pod)) || !matches!(state, Host::Waiting(_)))
                && streamed.insert((member.clone(), pod.uid().filter(|_| object.replaces_pods())))
            {
                let (object, pod, sender) = (object.clone(), pod.clone(), sender.clone());
                let _ = sender.send(Message::Opened(pod.name_any()));
                streams.spawn(async move {
                    let (name, container) = (pod.name_any(), object.container(&pod));
                    let pass_on =
                        |line| drop(sender.send(Message::Line(index, format!("{mark}{line}"))));
                    let outcome = follow_log(&object.pod_api(), &name, container, pass_on).await;
                    let outcome = outcome.map_err(cannot(format!("follow the log of {name}")));
                    let _ = sender.send(Message::Closed(name, outcome));
                });
            }
        }
        let outdated = snapshot.outdated(&object);
        let _ = sender.send(Message::Snapshot(Ok(snapshot).into()));
        outdated.await;
    }
}
