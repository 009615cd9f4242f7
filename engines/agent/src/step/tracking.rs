//! Reports a run to MLflow from its exit task, so that no command has to follow the run.

use std::env;
use std::io::{self, BufRead, BufReader};
use std::time::Duration;

use kale_core::context::Run;
use kale_core::{curves, model};
use kale_executor::Spool;
use kale_executor::cache::Policy;
use kale_mlflow::outbox::Outbox;
use kale_mlflow::pod::{Destination, NAMESPACE_VARIABLE};
use kale_mlflow::{Client, Report, Sent};
use kale_plan::{Bundle, Event};
use kale_pod::conventions::WAIT_TASK;
use kale_pod::launch::Launch;
use kale_pod::transcript::{self, Reader};
use kale_records::{Record, Remote, Status};

use super::bundle;

/// How long a server that does not answer can delay the run's end.
const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the reports of earlier runs can delay it.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);

/// Returns lines for the log, since nothing here may fail the run. `own_log` is this pod's
/// transcript so far.
pub(super) fn report(launch: &Launch, own_log: &Spool) -> Vec<String> {
    let mut notes = Vec::new();
    if let Err(error) = send(launch, own_log, &mut notes) {
        notes.push(format!("warning: the run has not been sent to MLflow: {error}"));
    }
    notes
}

fn send(launch: &Launch, own_log: &Spool, notes: &mut Vec<String>) -> io::Result<()> {
    let unreadable = || io::Error::other("the manifest names no server; compile it again");
    let destination = Destination::from_env().ok_or_else(unreadable)?;
    let run = Run::current_or_named(launch.run.clone())?;
    let mut transcripts = Vec::new();
    for key in run.store.list(&run.key(transcript::FOLDER))? {
        let blob = run.store.read(&key)?;
        transcripts.extend(blob.map(|blob| results(BufReader::new(blob))).transpose()?);
    }
    transcripts.push(results(own_log.reader())?);
    let mut record = begin(launch, &bundle()?);
    (record.id, record.sweep) = (run.id.clone(), destination.sweep.clone());
    conclude(&mut record, transcripts);

    let server = destination.server();
    let outbox = Outbox::new(&*run.store, &server);
    let mut note = |name: &str, sent: kale_mlflow::Result<Sent>| match sent {
        Ok(Sent { url, omitted }) => {
            notes.push(format!("the run {name} is in MLflow: {url}"));
            notes.extend(omitted.iter().map(|text| format!("warning: {text}")));
        }
        Err(error) => notes.push(format!("warning: the run {name} goes to MLflow later: {error}")),
    };
    let (report, client) = (Report::of(&record), Client::new(&server));
    let client = match client {
        Ok(client) => client.giving_up_after(FIRST_TIMEOUT),
        Err(error) => {
            note(&run.id, outbox.send(&report, Err(error)));
            return Ok(());
        }
    };
    let sent = outbox.send(&report, Ok(&client));
    let is_reachable = sent.is_ok();
    note(&run.id, sent);
    if is_reachable && let Err(error) = outbox.flush(&client, CATCH_UP_TIME, &mut note) {
        notes.push(format!("warning: earlier runs may still wait for MLflow: {error}"));
    }
    Ok(())
}

/// The record as the command would have begun it.
fn begin(launch: &Launch, bundle: &Bundle) -> Record {
    // A parameter that cannot be decoded has failed the run, which is still to be reported.
    let given = launch.decoded_task().unwrap_or_else(|_| launch.task.clone()).parameters;
    let mut record = Record::new(&bundle.plan, &bundle.cache_keys.notebook, "", &given);
    let part = Policy::from_env().only.map(|task| bundle.plan.up_to(&task));
    record.describe(bundle, part.as_ref().unwrap_or(&bundle.plan));
    let namespace = env::var(NAMESPACE_VARIABLE).ok();
    record.remote = Some(Remote { namespace, ..Remote::default() });
    record
}

/// The events of a transcript, without the output that MLflow does not get.
fn results(transcript: impl BufRead) -> io::Result<Vec<Event>> {
    let (mut reader, mut events) = (Reader::default(), Vec::new());
    for line in transcript.split(b'\n') {
        events.extend(reader.event(&String::from_utf8_lossy(&line?)).filter(|event| match event {
            Event::Displayed { output, .. } => [curves::MIME, model::MIME].contains(&&*output.mime),
            other => !matches!(other, Event::Printed { .. } | Event::Note { .. }),
        }));
    }
    Ok(events)
}

/// Applies the transcripts, and derives the run's status from them. KFP does not reliably tell an
/// exit task the status, and a pod that was killed leaves no transcript, so a run has succeeded
/// only if the transcripts show that every step has.
fn conclude(record: &mut Record, mut transcripts: Vec<Vec<Event>>) {
    let start = |events: &[Event]| {
        events.iter().find_map(|event| match event {
            Event::Started { at, .. } | Event::Cached { at, .. } => Some(*at),
            _ => None,
        })
    };
    // A task's successful attempt is its last, whatever the nodes' clocks say.
    transcripts.sort_by_cached_key(|events| {
        let mut last_attempt =
            events.iter().rev().take_while(|it| !matches!(it, Event::Started { .. }));
        let has_failed = last_attempt.any(|it| matches!(it, Event::Failed { .. }));
        (!has_failed, start(events).unwrap_or(u64::MAX))
    });
    let mut has_jobs_left = record.uses_jobs;
    for event in transcripts.iter().flatten() {
        has_jobs_left &= !matches!(event, Event::Stored { task, .. } if task == WAIT_TASK);
        record.apply(event);
    }
    let now = record.started;
    let starts = record.steps.iter().filter_map(|step| step.started);
    (record.started, record.ended) = (starts.min().unwrap_or(now).min(now), Some(now));

    let mut steps = record.steps.iter();
    let unfinished =
        steps.find(|it| !(it.status.is_done() || it.left_out || it.condition_is_false));
    let has_cause = !record.errors.is_empty() || record.steps.iter().any(|it| it.failure.is_some());
    let cause = match unfinished {
        Some(step) => format!("the step `{}` has left no result; see its pod", step.name),
        None if has_jobs_left => "the run ended before its jobs did".into(),
        None => return record.finish(Status::Succeeded),
    };
    record.errors.extend((!has_cause).then_some(cause));
    record.finish(Status::Failed);
}

#[cfg(test)]
mod tests {
    use kale_plan::{Plan, Step, Task};

    use super::*;

    fn status(uses_jobs: bool, transcripts: &[&[Event]]) -> Status {
        let step = Step { name: "a".into(), ..Step::default() };
        let task = Task { name: "a".into(), steps: vec!["a".into()], ..Task::default() };
        let plan = Plan { steps: vec![step], tasks: vec![task], uses_jobs, ..Plan::default() };
        let mut record = Record::new(&plan, "nb.ipynb", "", &Default::default());
        conclude(&mut record, transcripts.iter().map(|events| events.to_vec()).collect());
        record.status
    }

    #[test]
    fn a_run_has_succeeded_only_if_its_transcripts_show_it() {
        let started = |at| Event::Started { step: "a".into(), at };
        let success = &[started(1), Event::Succeeded { step: "a".into(), seconds: 1.0 }];
        let failure = &[started(2), Event::failed("a", "no".into())];
        let wait = &[Event::Stored { task: WAIT_TASK.into(), values: vec![], writes_again: false }];
        assert_eq!(status(false, &[success, failure]), Status::Succeeded);
        assert_eq!(status(true, &[wait, success]), Status::Succeeded);
        assert_eq!(status(false, &[failure]), Status::Failed);
        assert_eq!(status(false, &[]), Status::Failed);
        assert_eq!(status(true, &[success]), Status::Failed);
    }
}
