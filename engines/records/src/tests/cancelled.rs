use super::StepStatus::{Cancelled, Failed, Skipped};
use super::*;

fn cancelled(step: &str) -> Event {
    Event::failed(step, kale_executor::Reason::Cancelled.to_string())
}

fn after(mut record: Record, events: &[Event], status: Status) -> Record {
    events.iter().for_each(|event| record.apply(event));
    record.finish(status);
    record
}

#[test]
fn a_step_is_cancelled_whether_or_not_it_has_reported_its_end() {
    for events in [&[started("a")][..], &[started("a"), cancelled("a")]] {
        let run = after(record("argo"), events, Status::Cancelled);
        assert_eq!((statuses(&run), &run.steps[0].failure), (vec![Cancelled, Skipped], &None));
        assert_eq!(statuses(&after(record("argo"), events, Status::Failed)), [Failed, Skipped]);
    }
    let events = [started("a"), Event::failed("a", "panicked".into()), started("b")];
    assert_eq!(statuses(&after(record("argo"), &events, Status::Cancelled)), [Failed, Cancelled]);
}

#[test]
fn elements_are_cancelled_with_their_step_unless_one_has_failed() {
    let events = [started("each[0]"), started("each[1]"), cancelled("each[0]")];
    let run = after(fan_out(), &events, Status::Cancelled);
    assert_eq!((statuses(&run), &run.steps[0].failure), (vec![Cancelled], &None));
    assert_eq!(run.steps[0].elements().unwrap(), "3 elements, 2 cancelled, 1 skipped");

    let failed = [Event::failed("each[2]", "panicked".into())];
    let run = after(fan_out(), &[&failed[..], &events].concat(), Status::Cancelled);
    assert_eq!(statuses(&run), [Failed]);
    assert_eq!(run.steps[0].elements().unwrap(), "3 elements, 1 failed, 2 cancelled");
}

#[test]
fn a_record_of_format_2_opens_with_its_cancelled_step() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::of(folder.path());
    let mut old = Record { version: 2, status: Status::Cancelled, ..record(LOCAL_ENGINE) };
    for (step, message) in old.steps.iter_mut().zip(["the run was cancelled", "panicked"]) {
        let failure = Failure { step: step.name.clone(), message: message.into(), place: None };
        (step.status, step.failure) = (Failed, Some(failure));
    }
    history.save(&old).unwrap();
    let run = history.load(&old.id).unwrap();
    assert_eq!((statuses(&run), &run.steps[0].failure), (vec![Cancelled, Failed], &None));
}

#[test]
fn of_a_cancelled_run_the_longest_log_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (history, record) = (History::of(folder.path()), record("argo"));
    history.save(&record).unwrap();
    let events = [started("a"), printed("a", "1\n"), printed("a", "2\n")];
    for (count, status, kept) in [
        (1, Status::Cancelled, ""),
        (2, Status::Cancelled, "1\n"),
        (0, Status::Cancelled, "1\n"),
        (3, Status::Failed, "1\n"),
    ] {
        let mut observer = |_: &Record, _: &Event| {};
        let mut journal = Journal::follow(&history, record.clone(), &mut observer).unwrap();
        events[..count].iter().for_each(|event| journal.add(event));
        let run = journal.conclude(status).unwrap();
        assert_eq!(
            (run.status, &*run.steps[0].shown.stdout.to_string()),
            (Status::Cancelled, kept)
        );
    }
}
