use kale_core::curves::{self, Curve};
use kale_plan::Output;
use kale_plan::live::{JobStatus, Samples};

use super::*;

fn samples(points: &[(u64, f64)]) -> Samples {
    [("loss".into(), points.iter().map(|&(step, time)| (step, Some(0.5), time)).collect())].into()
}

fn steps_of_curves(record: &Record) -> Vec<(Option<String>, Vec<u64>)> {
    let steps = |curve: Curve| (curve.job, curve.points.iter().map(|it| it.step).collect());
    record.curves().into_iter().map(steps).collect()
}

#[test]
fn each_step_has_its_own_curve_whether_or_not_its_cell_has_ended() {
    let mut record = record(LOCAL_ENGINE);
    let logged = |step: &str, points| Event::Logged { step: step.into(), curves: samples(points) };
    record.apply(&logged("a", &[(0, 1.0), (2, 3.0)]));
    assert_eq!(steps_of_curves(&record), [(None, vec![0, 2])]);

    record.apply(&shown("a", 1, None, &[(0, 1.0), (1, 2.0), (2, 3.0)]));
    record.apply(&logged("b", &[(0, 4.0)]));
    let expected = [(Some("a".into()), vec![0, 1, 2]), (Some("b".into()), vec![0])];
    assert_eq!(steps_of_curves(&record), expected);
}

#[test]
fn reports_of_a_job_may_repeat_and_come_in_any_order() {
    let mut record = record("argo");
    let report = |at, points| {
        let (id, name, status) = ("a.1".into(), "fit".into(), JobStatus::Running);
        let job = JobState { id, name, at, done: at, status, ..JobState::default() };
        Event::Job { job, curves: samples(points) }
    };
    // The workers restart from step 10 at the time 4.
    record.apply(&report(5, &[(0, 1.0), (10, 4.0), (15, 5.0)]));
    record.apply(&report(3, &[(0, 1.0), (10, 2.0), (20, 3.0)]));
    record.finish(Status::Cancelled);
    assert_eq!(steps_of_curves(&record), [(Some("fit".into()), vec![0, 10, 15])]);
    assert!(matches!(record.jobs[..], [JobState { done: 5, status: JobStatus::Stopped, .. }]));
}

fn shown(step: &str, cell: usize, job: Option<&str>, points: &[(u64, f64)]) -> Event {
    let points = samples(points)["loss"].iter().map(|&it| it.into()).collect();
    let curve = Curve { job: job.map(String::from), name: "loss".into(), points };
    let data = serde_json::to_string(&[curve]).unwrap();
    Event::Displayed { step: step.into(), output: Output { cell, mime: curves::MIME.into(), data } }
}

/// Each curve of a run with these events, as `LABEL: STEPS`.
fn curves_after(events: &[Event]) -> Vec<String> {
    let mut record = record(LOCAL_ENGINE);
    events.iter().for_each(|event| record.apply(event));
    let text =
        |(job, steps): (Option<String>, _)| format!("{}: {steps:?}", job.unwrap_or_default());
    steps_of_curves(&record).into_iter().map(text).collect()
}

fn job(id: &str, name: &str, points: &[(u64, f64)]) -> Event {
    let job =
        JobState { id: id.into(), name: name.into(), step: "a".into(), ..JobState::default() };
    Event::Job { job, curves: samples(points) }
}

#[test]
fn a_curve_goes_on_in_a_later_cell_unless_its_steps_begin_again() {
    let first = shown("a", 1, None, &[(0, 1.0), (1, 2.0)]);
    let with = |next: &[Event]| curves_after(&[std::slice::from_ref(&first), next].concat());
    assert_eq!(with(&[shown("a", 2, None, &[(2, 3.0)])]), [": [0, 1, 2]"]);
    let apart = ["a, cell 1: [0, 1]", "a, cell 2: [0, 1]"];
    assert_eq!(with(&[shown("a", 2, None, &[(0, 3.0), (1, 4.0)])]), apart);

    let cell = Event::Cell { step: "a".into(), cell: 2 };
    let curves = samples(&[(1, 2.0), (0, 2.0), (1, 4.0)]);
    assert_eq!(with(&[cell, Event::Logged { step: "a".into(), curves }]), apart);
}

#[test]
fn each_pass_of_a_loop_is_a_curve_but_points_out_of_order_are_one() {
    let of = |steps: &[u64]| {
        curves_after(&[shown("a", 1, None, &Vec::from_iter(steps.iter().map(|&it| (it, 1.0))))])
    };
    assert_eq!(of(&[0, 1, 1, 0, 1]), ["a #1: [0, 1, 1]", "a #2: [0, 1]"]);
    assert_eq!(of(&[3, 0, 2, 1]), [": [0, 1, 2, 3]"]);
}

#[test]
fn each_job_has_one_curve_however_often_it_is_shown_and_whatever_its_name() {
    let (one, two) = ([(0, 1.0), (1, 2.0)], [(0, 3.0), (1, 4.0), (2, 5.0)]);
    let waits = ["a", "b"].map(|step| [&one[..], &two].map(|it| shown(step, 1, Some("fit"), it)));
    assert_eq!(curves_after(&waits.concat()), ["fit #1: [0, 1]", "fit #2: [0, 1, 2]"]);

    let live =
        [job("a-2.1", "fit", &two[..1]), job("a.1", "fit", &one), job("a-3.1", "fit", &[(0, 6.0)])];
    let expected = ["fit (a.1): [0, 1]", "fit (a-2.1): [0, 1, 2]", "fit (a-3.1): [0]"];
    assert_eq!(curves_after(&[&waits.concat()[..], &live].concat()), expected);
}

#[test]
fn a_step_is_not_taken_for_the_job_that_has_its_name() {
    let events = [
        shown("a", 1, None, &[(0, 1.0)]),
        shown("b", 2, None, &[(0, 2.0)]),
        job("a.1", "a", &[(0, 3.0)]),
    ];
    assert_eq!(curves_after(&events), ["a, cell 1: [0]", "b: [0]", "a: [0]"]);
}

#[test]
fn tensorboard_has_a_folder_for_each_curve_of_one_name_even_if_the_run_was_killed() {
    let folder = tempfile::tempdir().unwrap();
    let (history, record) = (History::of(folder.path()), fan_out());
    let (id, mut observer) = (record.id.clone(), |_: &Record, _: &Event| {});
    let mut journal = Journal::own(&history, record, &mut observer).unwrap();
    for index in 0..1000 {
        journal.add(&shown(&format!("each[{index}]"), 1, None, &[(0, 1.0)]));
    }
    for end in ["1", "2"] {
        journal.add(&job(end, &("long".repeat(15) + end), &[(0, 1.0)]));
    }
    drop(journal);
    history.load(&id).unwrap();
    assert_eq!(fs::read_dir(history.file(&id, "tensorboard")).unwrap().count(), 1002);
}
