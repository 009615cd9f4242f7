//! Turns the logs and states of a run's pods into run events, and emits each event once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kale_core::context::run_key;
use kale_core::storage::{Directory, Storage};
use kale_plan::{Event, Part};
use kale_pod::conventions::WAIT_TASK;
use kale_pod::transcript::{FOLDER, Reader};

use crate::outputs::RunStore;
use crate::record::Record;
use crate::settings::Settings;
use crate::{Error, Result};

/// How much of one pod's transcript has been emitted.
#[derive(Default)]
struct Transcript {
    reader: Reader,
    reported: usize,
    /// Whether the log's start was missing, so `reported` is not an offset in the full transcript.
    is_partial: bool,
    /// Whether the transcript has been emitted to its end.
    is_complete: bool,
    /// Whether the pod's last attempt failed.
    has_failure: bool,
    /// The step that the pod started most recently.
    step: Option<String>,
}

pub(crate) struct EventRelay<'a> {
    record: &'a Record,
    /// The store, and the run's id in it.
    pub store: Option<(Arc<dyn Storage>, String)>,
    /// Whether the run has been cancelled, which ends its pods without any fault of theirs.
    pub is_cancelled: bool,
    pods: BTreeMap<String, Transcript>,
    /// For each step, or part of a step, that has ended: whether it succeeded.
    ended: BTreeMap<String, bool>,
    /// The number of elements of each step that has listed them.
    elements: BTreeMap<String, usize>,
    /// The tasks whose failure has been reported. Only consulted for tasks that have no steps.
    reported: BTreeSet<String>,
    has_waited_for_jobs: bool,
}

impl<'a> EventRelay<'a> {
    pub fn new(record: &'a Record) -> Self {
        let (pods, ended, elements, reported, is_cancelled) = Default::default();
        let (store, has_waited_for_jobs) = (None, false);
        Self { record, store, is_cancelled, pods, ended, elements, reported, has_waited_for_jobs }
    }

    /// Whether every selected step, and the final wait for jobs, is known to have succeeded.
    pub fn has_succeeded(&self) -> bool {
        let steps = self.record.steps.iter().filter(|step| !step.left_out);
        let named = steps.flat_map(|step| step.head.as_deref().into_iter().chain([step]));
        let elements = self.elements.iter().flat_map(|(step, &count)| {
            (0..count).map(|index| Part::Element(Some(index)).label(step))
        });
        let mut labels = named.map(|it| it.name.clone()).chain(elements);
        labels.all(|label| self.ended.get(&label) == Some(&true))
            && (self.has_waited_for_jobs || !self.record.uses_jobs)
    }

    /// Whether the latest attempt of any step is known to have failed.
    pub fn has_failure(&self) -> bool {
        self.ended.values().any(|has_succeeded| !has_succeeded)
    }

    /// Whether no pod has been seen.
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// Emits the events that remain only in the stored transcripts. Reading a claim starts a pod.
    pub async fn recover(
        &mut self,
        settings: &Settings,
        observer: &mut dyn FnMut(Event),
    ) -> Result<()> {
        if self.record.store.is_none() {
            return Ok(());
        }
        let (folder, id) = (tempfile::tempdir().map_err(Error::new)?, self.record.store_id());
        let copy = Directory::new(folder.path()).map_err(Error::new)?;
        let store = RunStore::of(self.record, settings, &mut |_| {}).await?;
        store.copy_folder(&run_key(id, FOLDER), &copy).await?;
        self.store = Some((Arc::new(copy), id.into()));
        let unfinished = self.pods.iter().filter(|(_, it)| !it.is_complete && !it.is_partial);
        for pod in Vec::from_iter(unfinished.map(|(pod, _)| pod.clone())) {
            self.complete(&pod, observer);
        }
        self.unseen(observer);
        self.store = None;
        Ok(())
    }

    /// The name of `task` in messages: that of its first step, if it has one.
    pub fn title(&self, task: &str) -> String {
        format!("`{}`", self.record.first_step(task).as_deref().unwrap_or(task))
    }

    /// Processes the next line of a pod's log.
    pub fn line(&mut self, pod: &str, line: &str, observer: &mut dyn FnMut(Event)) {
        let Transcript { reader, is_partial, .. } = self.pods.entry(pod.into()).or_default();
        // If the store is readable, it supplies the whole transcript instead.
        if self.store.is_none() && reader.enter_at(line) {
            *is_partial = true;
            let text = format!("warning: the node has dropped the start of the log of {pod}");
            observer(Event::Note { text });
        }
        let event = reader.event(line);
        event.into_iter().for_each(|event| self.emit(pod, event, observer));
    }

    /// Handles the end of a pod. `error` is the reason that Kubernetes gives if the pod failed.
    pub fn close(
        &mut self,
        (pod, task): (&str, &str),
        error: Option<String>,
        observer: &mut dyn FnMut(Event),
    ) {
        let whole = self.complete(pod, observer);
        let Transcript { has_failure, step, .. } = &self.pods[pod];
        match error {
            // The step's own error says only that the step was killed.
            Some(words) if *has_failure && words.contains("memory") => {
                observer(Event::Note { text: format!("{}: {words}", self.title(task)) });
            }
            _ if *has_failure => _ = self.reported.insert(task.into()),
            Some(words) if self.is_cancelled && !words.contains("out of memory") => {}
            // If a pod's deletion after its work is done fails the run, the run reports it.
            Some(words) if !whole => {
                let step = step.clone().or_else(|| self.record.first_step(task));
                self.fail(task, step, words, observer);
            }
            _ => {}
        }
    }

    /// Emits the rest of a pod's transcript from the store, and returns whether it is complete.
    fn complete(&mut self, pod: &str, observer: &mut dyn FnMut(Event)) -> bool {
        let Transcript { reader, reported, .. } = self.pods.entry(pod.into()).or_default();
        let (is_whole, reported) = (reader.is_whole(), *reported);
        let rest = if is_whole { Some(Vec::new()) } else { self.stored(pod) };
        let is_complete = rest.is_some();
        rest.into_iter().flatten().skip(reported).for_each(|event| self.emit(pod, event, observer));
        self.pods.entry(pod.into()).or_default().is_complete = is_complete;
        is_complete
    }

    /// Forgets a pod, so that another pod can reuse its name.
    pub fn forget(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    /// Reports why a task failed, unless the task's own log has already done so.
    pub fn report_failure(&mut self, task: &str, words: String, observer: &mut dyn FnMut(Event)) {
        let labels = self.record.labels(task);
        let outcomes: Vec<_> = labels.iter().map(|it| (it, self.ended.get(it).copied())).collect();
        let explained = match &outcomes[..] {
            [] => self.reported.contains(task),
            outcomes => outcomes.iter().any(|(_, outcome)| *outcome == Some(false)),
        };
        if !explained {
            let unfinished = outcomes.iter().find(|(_, outcome)| outcome.is_none());
            let step = unfinished.or(outcomes.last()).map(|(name, _)| name.to_string());
            self.fail(task, step, words, observer);
        }
    }

    /// Emits the stored transcripts of pods that were deleted before they were seen.
    pub fn unseen(&mut self, observer: &mut dyn FnMut(Event)) {
        let Some((store, run)) = &self.store else { return };
        let keys = store.list(&run_key(run, FOLDER)).unwrap_or_default();
        let names = keys.iter().filter_map(|key| key.rsplit('/').next());
        let unseen = names.filter(|pod| !self.pods.contains_key(*pod));
        let mut found: Vec<_> = unseen.filter_map(|pod| Some((pod, self.stored(pod)?))).collect();
        let position =
            |events: &[Event]| Some(self.record.position(events.iter().find_map(started)?));
        // Of a task's attempts, only the last can have succeeded.
        found.sort_by_key(|(_, events)| (position(events), !ends_in_failure(events)));
        for (pod, events) in found {
            let outcome = events.iter().find_map(started).and_then(|step| self.ended.get(step));
            if outcome != Some(&true) || !ends_in_failure(&events) {
                events.into_iter().for_each(|event| self.emit(pod, event, observer));
                self.pods.entry(pod.into()).or_default().is_complete = true;
            }
        }
    }

    fn fail(
        &mut self,
        task: &str,
        step: Option<String>,
        words: String,
        observer: &mut dyn FnMut(Event),
    ) {
        self.reported.insert(task.into());
        match step {
            Some(step) => {
                observer(Event::failed(&step, words));
                self.ended.insert(step, false);
            }
            None => observer(Event::Error { message: format!("{}: {words}", self.title(task)) }),
        }
    }

    fn emit(&mut self, pod: &str, event: Event, observer: &mut dyn FnMut(Event)) {
        let transcript = self.pods.entry(pod.into()).or_default();
        transcript.reported += 1;
        transcript.has_failure |= is_failure(&event);
        match &event {
            Event::Started { step, .. } => {
                (transcript.step, transcript.has_failure) = (Some(step.clone()), false);
                if self.ended.remove(step) == Some(false) {
                    observer(Event::Note { text: format!("trying `{step}` again") });
                }
            }
            Event::Succeeded { step, .. }
            | Event::Cached { step, .. }
            | Event::Skipped { step } => _ = self.ended.insert(step.clone(), true),
            Event::Elements { step, count } => _ = self.elements.insert(step.clone(), *count),
            Event::Failed { failure, .. } => _ = self.ended.insert(failure.step.clone(), false),
            Event::Stored { task, .. } if task == WAIT_TASK => self.has_waited_for_jobs = true,
            _ => {}
        }
        observer(event);
    }

    /// The events that a pod wrote to the store when it ended.
    fn stored(&self, pod: &str) -> Option<Vec<Event>> {
        let (store, run) = self.store.as_ref()?;
        let bytes = store.read_bytes(&run_key(run, &format!("{FOLDER}/{pod}"))).ok()??;
        let (text, mut reader) = (String::from_utf8_lossy(&bytes), Reader::default());
        Some(text.lines().filter_map(|line| reader.event(line)).collect())
    }
}

fn is_failure(event: &Event) -> bool {
    matches!(event, Event::Failed { .. } | Event::Error { .. })
}

/// Whether the last attempt in `events` failed. Under KFP, one pod may make several attempts.
fn ends_in_failure(events: &[Event]) -> bool {
    events.iter().rev().take_while(|event| started(event).is_none()).any(is_failure)
}

fn started(event: &Event) -> Option<&str> {
    match event {
        Event::Started { step, .. } | Event::Cached { step, .. } => Some(step),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use kale_plan::{Plan, Step, Task};

    use super::*;
    use crate::record::StepStatus;

    const BEGIN: [&str; 2] = ["[kale] transcript 2", r#"[kale] {"event":"started","step":"a"}"#];
    const SUCCEEDED: &str = r#"[kale] {"event":"succeeded","step":"a","seconds":1.0}"#;
    const FAILED: &str = r#"[kale] {"event":"failed","failure":{"step":"a","message":"no","place":null},"seconds":1.0}"#;

    /// The step `a` after `script`, with these pods' transcripts in the store.
    fn step_after(
        stored: &[(&str, &[&str])],
        script: impl FnOnce(&mut EventRelay<'_>, &mut dyn FnMut(Event)),
    ) -> crate::record::StepRecord {
        let step = Step { name: "a".into(), ..Step::default() };
        let task = Task { name: "a".into(), steps: vec!["a".into()], ..Task::default() };
        let plan = Plan { steps: vec![step], tasks: vec![task], ..Plan::default() };
        let fresh = Record::new(&plan, "nb.ipynb", "argo", &BTreeMap::new());
        let folder = tempfile::tempdir().unwrap();
        let store = Directory::new(folder.path()).unwrap();
        for (pod, lines) in stored {
            let text = [&BEGIN, *lines, &["[kale] end"]].concat().join("\n");
            store.write_bytes(&run_key("r", &format!("{FOLDER}/{pod}")), text.as_bytes()).unwrap();
        }
        let (mut relay, mut record) = (EventRelay::new(&fresh), fresh.clone());
        relay.store = Some((Arc::new(store), "r".into()));
        script(&mut relay, &mut |event| record.apply(&event));
        record.steps.remove(0)
    }

    #[test]
    fn the_store_completes_a_log_that_broke_off() {
        let step = step_after(&[("p", &["one", "two", SUCCEEDED])], |relay, observer| {
            [BEGIN[0], BEGIN[1], "one"].iter().for_each(|line| relay.line("p", line, observer));
            relay.close(("p", "a"), Some("its pod was deleted".into()), observer);
            relay.unseen(observer);
        });
        assert_eq!((step.status, step.attempts), (StepStatus::Succeeded, 1));
        assert_eq!(step.shown.stdout.to_string(), "one\ntwo\n");
    }

    #[test]
    fn a_pod_that_a_cancellation_has_ended_has_not_failed() {
        let step = step_after(&[], |relay, observer| {
            BEGIN.iter().for_each(|line| relay.line("p", line, observer));
            relay.is_cancelled = true;
            relay.close(("p", "a"), Some("its pod exited with code 143".into()), observer);
        });
        assert_eq!((step.status, step.failure), (StepStatus::Running, None));
    }

    #[test]
    fn of_attempts_that_were_never_seen_the_success_comes_last() {
        let stored: [(_, &[_]); 2] = [("p", &[SUCCEEDED]), ("q", &[FAILED])];
        let step = step_after(&stored, |relay, observer| relay.unseen(observer));
        assert_eq!((step.status, step.attempts), (StepStatus::Succeeded, 2));
    }

    #[test]
    fn a_pod_that_has_retried_counts_by_its_last_attempt() {
        let step = step_after(&[("p", &[FAILED, BEGIN[1], SUCCEEDED])], |relay, observer| {
            relay.unseen(observer);
            assert!(relay.has_succeeded() && !relay.has_failure());
        });
        assert_eq!((step.status, step.attempts), (StepStatus::Succeeded, 2));
    }

    #[test]
    fn a_steps_own_cause_is_not_replaced_by_its_pods() {
        let step = step_after(&[("p", &[FAILED])], |relay, observer| {
            relay.close(("p", "a"), Some("its pod exited with code 1".into()), observer);
            relay.report_failure("a", "Argo reports: Error".into(), observer);
        });
        assert_eq!((step.failure.unwrap().message, step.attempts), ("no".into(), 1));
        let step =
            step_after(&[], |relay, observer| relay.report_failure("a", "lost".into(), observer));
        assert_eq!(step.failure.unwrap().message, "lost");
    }
}
