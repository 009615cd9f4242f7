//! Follows the pods of a run's steps, whichever orchestrator created them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kale_cluster::api::{OUTAGE, explain, retry};
use kale_cluster::pods::{
    PodState, StartTimeouts, cannot_start, examine, follow_log, has_started, read_log, release,
};
use kale_plan::{Event, Part};
use kale_pod::conventions::CONTAINER;
use kale_pod::launch;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::pod_events::EventRelay;
use crate::record::Record;
use crate::settings::Settings;
use crate::{Error, Result};

/// How long to wait for the next log line of a finished pod before abandoning the rest of its log.
const LOG_TIMEOUT: Duration = OUTAGE.saturating_mul(2);
const WORKFLOW_LABEL: &str = "workflows.argoproj.io/workflow";

/// Emits the events in the logs of a run's pods. Each event is emitted once, and a step's events
/// follow those of its dependencies.
///
/// Query the run's state, then call [`Pods::catch_up`]. If the run had ended, call `finish`;
/// otherwise call [`Pods::listen`], and query again.
pub struct Pods<'a> {
    client: Client,
    api: Api<Pod>,
    start_timeouts: StartTimeouts,
    selector: ListParams,
    record: &'a Record,
    live: bool,
    relay: EventRelay<'a>,
    seen: BTreeMap<String, Seen>,
    streams: JoinSet<()>,
    stuck: bool,
}

/// A log line, or the error that ended the log.
type Line = std::result::Result<String, String>;

struct Seen {
    uid: Option<String>,
    task: String,
    stage: Stage,
}

enum Stage {
    /// The pod has not started. Holds the last reported reason.
    Waiting(Option<String>),
    Reading(UnboundedReceiver<Line>),
    Closed,
}

impl<'a> Pods<'a> {
    /// The error message for a run that is stopped because it [`is_stuck`](Pods::is_stuck).
    pub const STUCK: &'static str =
        "the run was stopped, because a step's pod cannot start or is on a lost node";

    /// Follows the pods that match `selector`. Unless `live`, reads only their logs so far.
    pub async fn new(
        client: &Client,
        settings: &Settings,
        selector: &str,
        record: &'a Record,
        live: bool,
    ) -> Self {
        // The store only fills the gaps in logs, so a run can be followed without it.
        let store = super::open_store(settings).await.ok().flatten();
        let mut relay = EventRelay::new(record);
        relay.store = store.map(|store| (store, record.store_id().into()));
        Self {
            client: client.clone(),
            start_timeouts: settings.start_timeouts(),
            api: Api::default_namespaced(client.clone()),
            selector: ListParams::default().labels(selector),
            record,
            live,
            relay,
            seen: BTreeMap::new(),
            streams: JoinSet::new(),
            stuck: false,
        }
    }

    /// Whether a pod will never start, which would hang the run. The cause is already reported.
    pub fn is_stuck(&self) -> bool {
        self.stuck
    }

    /// From now on, a pod that is deleted or killed does not fail its step.
    pub fn mark_cancelled(&mut self) {
        self.relay.is_cancelled = true;
    }

    /// Emits all events of the pods that have ended, and starts reading the logs of running pods.
    pub async fn catch_up(&mut self, observer: &mut dyn FnMut(Event)) -> Result<()> {
        let found = retry(|| self.api.list(&self.selector)).await;
        let found = found.map_err(|error| Error::new(explain(&error, "list pods")))?;
        let mut pods: Vec<_> = found.iter().filter_map(|pod| Some((task_of(pod)?, pod))).collect();
        // Timestamps are in whole seconds. Notebook order, which is topological, breaks ties.
        pods.sort_by_cached_key(|(task, pod)| {
            let label = self.record.first_step(task).unwrap_or_default();
            let (step, part) = self.record.position(&label);
            let is_element = self
                .record
                .steps
                .get(step)
                .is_some_and(|it| it.element_task.as_ref() == Some(task));
            (pod.creation_timestamp(), step, if is_element { Part::Element(None) } else { part })
        });

        let present: BTreeMap<_, _> = pods.iter().map(|(_, p)| (p.name_any(), p.uid())).collect();
        let gone = self.seen.iter().filter(|(name, seen)| present.get(*name) != Some(&seen.uid));
        let gone: Vec<_> = gone.map(|(name, _)| name.clone()).collect();
        for name in gone {
            // If a pod was deleted before it started, only whatever deleted it can give the reason.
            let started = matches!(self.seen[&name].stage, Stage::Reading(_));
            let failure = started.then(|| "its pod was deleted or evicted".into());
            self.close(&name, failure, observer).await;
            // Argo recreates a pod under the same name if Argo never saw that pod run.
            if present.contains_key(&name) {
                self.seen.remove(&name);
                self.relay.forget(&name);
            }
        }
        for (task, pod) in pods {
            self.update(&task, pod, observer).await;
        }
        self.emit_received(observer);
        Ok(())
    }

    /// Emits the output of the running pods for the duration `time`.
    pub async fn listen(&mut self, time: Duration, observer: &mut dyn FnMut(Event)) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(Duration::from_millis(50)).await;
            self.emit_received(observer);
        }
    }

    /// Emits the remaining events of a finished run, and returns the relay with its state.
    pub(crate) fn finish(mut self, observer: &mut dyn FnMut(Event)) -> EventRelay<'a> {
        self.emit_received(observer);
        self.relay.unseen(observer);
        self.relay
    }

    async fn update(&mut self, task: &str, pod: &Pod, observer: &mut dyn FnMut(Event)) {
        let (name, title) = (pod.name_any(), self.relay.title(task));
        let unseen = || Seen { uid: pod.uid(), task: task.into(), stage: Stage::Waiting(None) };
        let state = examine(&self.client, pod, CONTAINER, self.start_timeouts).await;
        match (&mut self.seen.entry(name.clone()).or_insert_with(unseen).stage, &state) {
            (Stage::Closed, _) => return,
            (Stage::Waiting(reported), PodState::Waiting(Some(why)))
                if reported.as_ref() != Some(why) =>
            {
                observer(Event::Note { text: format!("{title} waits: {why}") });
                *reported = Some(why.clone());
            }
            (Stage::Waiting(_), _) if has_started(pod, CONTAINER) => {
                self.open(&name, state == PodState::Running).await;
                // The caller may give up before the logs of all pods have been read.
                if state == PodState::Running {
                    self.emit_received(observer);
                }
            }
            _ => {}
        }
        match state {
            PodState::Waiting(_) | PodState::Running => {}
            PodState::Succeeded => self.close(&name, None, observer).await,
            PodState::Failed(words) => {
                self.stuck |= cannot_start(pod, CONTAINER);
                // Argo waits for a pod on a lost node for as long as that pod exists.
                if pod.labels().contains_key(WORKFLOW_LABEL) {
                    self.stuck |= release(&self.client, pod, CONTAINER).await == Some(false);
                }
                self.close(&name, Some(format!("its pod {words}")), observer).await;
            }
        }
    }

    async fn open(&mut self, name: &str, running: bool) {
        let (sender, lines) = unbounded_channel();
        let (api, pod, only_so_far) = (self.api.clone(), name.to_owned(), running && !self.live);
        self.seen.entry(name.into()).and_modify(|seen| seen.stage = Stage::Reading(lines));
        let stream = async move {
            let each = |line| _ = sender.send(Ok(line));
            let read = match only_so_far {
                true => read_log(&api, &pod, CONTAINER, each).await,
                false => follow_log(&api, &pod, CONTAINER, each).await,
            };
            if let Err(error) = read {
                let _ = sender.send(Err(explain(&error, &format!("read the log of {pod}"))));
            }
        };
        if only_so_far { stream.await } else { drop(self.streams.spawn(stream)) }
    }

    async fn close(&mut self, name: &str, error: Option<String>, observer: &mut dyn FnMut(Event)) {
        let Some(seen) = self.seen.get_mut(name) else { return };
        match std::mem::replace(&mut seen.stage, Stage::Closed) {
            Stage::Closed => return,
            Stage::Waiting(_) => {}
            Stage::Reading(mut lines) => {
                while let Ok(Some(line)) = timeout(LOG_TIMEOUT, lines.recv()).await {
                    emit(&mut self.relay, name, line, observer);
                }
            }
        }
        self.relay.close((name, &seen.task), error, observer);
    }

    fn emit_received(&mut self, observer: &mut dyn FnMut(Event)) {
        for (name, seen) in &mut self.seen {
            while let Stage::Reading(lines) = &mut seen.stage
                && let Ok(line) = lines.try_recv()
            {
                emit(&mut self.relay, name, line, observer);
            }
        }
    }
}

fn emit(relay: &mut EventRelay<'_>, pod: &str, line: Line, observer: &mut dyn FnMut(Event)) {
    match line {
        Ok(line) => relay.line(pod, &line, observer),
        Err(words) => observer(Event::Note { text: format!("warning: {words}") }),
    }
}

/// The task that a pod runs. KFP's own pods run no task, but they block the run if they cannot
/// start. Until such a pod has started, it therefore counts as a task with the pod's name.
fn task_of(pod: &Pod) -> Option<String> {
    let main = pod.spec.as_ref()?.containers.iter().find(|each| each.name == CONTAINER)?;
    let is_awaited = pod.labels().contains_key(WORKFLOW_LABEL) && !has_started(pod, CONTAINER);
    let own_name = pod.metadata.name.clone().filter(|_| is_awaited);
    launch::task_name(main.command.iter().chain(&main.args).flatten()).or(own_name)
}
