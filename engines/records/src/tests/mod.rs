mod cancelled;
mod curves;

use std::fs;

use kale_plan::{Control, Event, Step, Task};

use super::*;

fn record(engine: &str) -> Record {
    let step = |name: &str| Step { name: name.into(), ..Step::default() };
    let task = |name: &str| Task { name: name.into(), steps: vec![name.into()], ..Task::default() };
    let (steps, tasks) = (["a", "b"].map(step).into(), ["a", "b"].map(task).into());
    Record::new(&Plan { steps, tasks, ..Plan::default() }, "nb.ipynb", engine, &BTreeMap::new())
}

/// A run of the `foreach` step `each`, whose three elements have been listed.
fn fan_out() -> Record {
    let control = Some(Control::Foreach { at_once: None, in_order: false });
    let steps = vec![Step { name: "each".into(), control, ..Step::default() }];
    let parts = [kale_plan::Part::Split, kale_plan::Part::Element(None), kale_plan::Part::Last];
    let task = |name: String| Task { name: name.clone(), steps: vec![name], ..Task::default() };
    let tasks = parts.map(|part| task(part.label("each"))).into();
    let plan = Plan { steps, tasks, ..Plan::default() };
    let mut record = Record::new(&plan, "nb.ipynb", LOCAL_ENGINE, &BTreeMap::new());
    let head = parts[0].label("each");
    record.apply(&started(&head));
    record.apply(&Event::Succeeded { step: head, seconds: 1.0 });
    record.apply(&Event::Elements { step: "each".into(), count: 3 });
    record
}

fn started(step: &str) -> Event {
    Event::Started { step: step.into(), at: kale_core::now_millis() }
}

fn printed(step: &str, text: &str) -> Event {
    Event::Printed { step: step.into(), text: text.into(), stderr: false }
}

fn statuses(record: &Record) -> Vec<StepStatus> {
    record.steps.iter().map(|step| step.status).collect()
}

#[test]
fn a_step_shows_its_last_attempt_and_counts_all() {
    let mut record = record(LOCAL_ENGINE);
    let never_started = Event::failed("a", "evicted".into());
    let succeeded = Event::Succeeded { step: "a".into(), seconds: 2.0 };
    let failed = Event::failed("a", "panicked".into());
    [never_started, started("a"), printed("a", "1\n"), failed, started("a"), printed("a", "2\n")]
        .iter()
        .chain([&succeeded])
        .for_each(|event| record.apply(event));
    let step = &record.steps[0];
    assert_eq!((step.attempts, &*step.shown.stdout.to_string(), &step.failure), (3, "2\n", &None));
}

#[test]
fn success_is_not_believed_while_a_step_is_unaccounted_for() {
    let mut record = record("argo");
    record.finish(Status::Succeeded);
    assert_eq!(record.status, Status::Failed);
    assert!(record.errors[0].contains("step `a`"), "{:?}", record.errors);
}

#[test]
fn a_run_whose_process_has_gone_is_not_shown_as_running() {
    let folder = tempfile::tempdir().unwrap();
    let (history, record) = (History::of(folder.path()), record(LOCAL_ENGINE));
    let (id, mut observer) = (record.id.clone(), |_: &Record, _: &Event| {});
    let mut journal = Journal::own(&history, record, &mut observer).unwrap();
    journal.add(&started("a"));
    assert_eq!(history.load(&id).unwrap().status, Status::Running);

    drop(journal);
    let events = history.file(&id, history::EVENTS);
    fs::write(&events, fs::read_to_string(&events).unwrap() + r#"{"event": "pri"#).unwrap();
    let record = history.find(&id[16..]).unwrap();
    assert_eq!(record.status, Status::Failed);
    assert_eq!(statuses(&record), [StepStatus::Failed, StepStatus::Skipped]);
}

#[test]
fn two_followers_double_no_line() {
    let folder = tempfile::tempdir().unwrap();
    let (history, record) = (History::of(folder.path()), record("argo"));
    history.save(&record).unwrap();
    let (mut one, mut other) = (|_: &Record, _: &Event| {}, |_: &Record, _: &Event| {});
    let mut journals = [
        Journal::follow(&history, record.clone(), &mut one).unwrap(),
        Journal::follow(&history, record.clone(), &mut other).unwrap(),
    ];
    let events = [started("a"), printed("a", "once\n")];
    events.iter().for_each(|event| journals.iter_mut().for_each(|journal| journal.add(event)));
    journals.into_iter().for_each(|journal| drop(journal.close(Status::Cancelled)));

    let mut stored = Vec::new();
    history.read_events(&record.id, true, &mut |event| stored.push(event)).unwrap();
    assert_eq!(stored, events);
    assert_eq!(history.load(&record.id).unwrap().status, Status::Cancelled);
    let access = |name| history.file(&record.id, name).metadata().unwrap().permissions();
    fs::write(history.file(&record.id, "usual"), "").unwrap();
    assert_eq!(access(history::EVENTS), access("usual"));
}

#[test]
fn a_newer_or_damaged_record_is_named_and_hides_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::of(folder.path());
    let whole = &*serde_json::to_string(&record("local")).unwrap();
    for (id, text) in [("newer", r#"{"version": 4}"#), ("damaged", "{"), ("whole", whole)] {
        history.reserve(id).unwrap();
        fs::write(history.file(id, "run.json"), text).unwrap();
    }
    let (records, errors) = history.list().unwrap();
    assert_eq!((records.len(), errors.len()), (1, 2));
    assert_eq!(records[0].id, "whole");
    assert!(history.load("newer").unwrap_err().to_string().contains("upgrade"));
    assert!(history.load("damaged").unwrap_err().to_string().contains("is damaged"));
}

#[test]
fn a_run_does_not_get_the_id_of_another() {
    let folder = tempfile::tempdir().unwrap();
    let (history, first) = (History::of(folder.path()), record("local"));
    let mut second = first.clone();
    history.give_free_id(&mut second);
    assert_eq!(second.id, first.id);
    history.reserve(&first.id).unwrap();
    assert!(history.reserve(&second.id).unwrap_err().to_string().contains("start it again"));
    history.give_free_id(&mut second);
    assert_ne!(second.id, first.id);
    history.reserve(&second.id).unwrap();
}

#[test]
fn the_record_of_an_engine_that_is_not_known_opens() {
    let folder = tempfile::tempdir().unwrap();
    let (history, record) = (History::of(folder.path()), record("later"));
    history.save(&record).unwrap();
    assert_eq!(history.load(&record.id).unwrap(), record);
}

#[test]
fn a_whole_id_wins_over_those_that_begin_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let (history, record) = (History::of(folder.path()), record("argo"));
    history.save(&record).unwrap();
    history.save(&Record { id: format!("{}-copy", record.id), ..record.clone() }).unwrap();
    assert_eq!(history.find(&record.id).unwrap().id, record.id);
}
