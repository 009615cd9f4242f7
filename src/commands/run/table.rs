//! A sweep's progress and outcome, as text and as JSON.

use std::collections::BTreeSet;
use std::path::Path;

use kale_engines::record::{Record, Status};
use kale_engines::sweep::SweepRecord;
use kale_search::Stage;
use serde_json::{Value, json};

use super::trial::assignments;
use crate::output::{self, Result, counted, headed, style};
use crate::scope::RunChoice;
use crate::summary;

#[derive(serde::Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    fields: Value,
    trials: Vec<summary::Document<'a>>,
}

/// The fields of a sweep that every JSON document includes.
pub fn outline(sweep: &SweepRecord) -> Value {
    let search = &sweep.state.search;
    json!({
        "id": sweep.id,
        "status": sweep.status,
        "sorted_by": search.objective.as_ref().map(|objective| &objective.name),
        "errors": sweep.errors,
        "search": search.algorithm,
        "seed": search.seed,
        "planned": search.count(),
    })
}

pub fn title(sweep: &SweepRecord, index: usize) -> String {
    let (count, values) = (sweep.state.search.count(), &sweep.state.trials[index].values);
    format!("trial {} of {count}, {}", index + 1, assignments(values))
}

/// Says how many trials have succeeded, and how many were stopped.
pub fn tally(sweep: &SweepRecord) -> String {
    let (state, all) = (&sweep.state, counted(sweep.state.search.count(), "trial"));
    let stopped = Some(state.count(Stage::Stopped)).filter(|&count| count > 0);
    let stopped = stopped.map(|count| format!(", {count} stopped early")).unwrap_or_default();
    format!("{} of {all} succeeded{stopped}", state.count(Stage::Succeeded))
}

pub fn print_end(sweep: &SweepRecord, index: usize, run: &Record) {
    let failures = run.steps.iter().filter_map(|step| step.failure.as_ref());
    let mut causes =
        failures.map(|it| format!("{}: {}", it.step, it.message)).chain(run.errors.clone());
    let (colour, verb, end) = match (run.status, &run.stopped) {
        (_, Some(reason)) => (style().yellow(), "Stopped", reason.clone()),
        (Status::Succeeded, _) => {
            (style().green(), "Finished", Vec::from_iter(summary::metrics(run, "=")).join(" "))
        }
        (Status::Running, _) => (style().cyan(), "Left", "it is still running".into()),
        (Status::Cancelled, _) => (style().yellow(), "Cancelled", "it did not finish".into()),
        (Status::Failed, _) => (style().red(), "Failed", causes.next().unwrap_or_default()),
    };
    let (title, end) = (title(sweep, index), end.lines().next().unwrap_or_default());
    say!("{}", headed(colour, verb, format!("{title}, run {}: {end}", run.id)));
}

/// Warns if `run`, which has succeeded, lacks the curve by which trials are stopped.
pub fn warn_of_missing_curve(sweep: &SweepRecord, run: &Record) {
    let Some(wanted) = &sweep.state.search.stop_by else { return };
    let names = BTreeSet::from_iter(run.curves().into_iter().map(|curve| curve.name));
    if !names.contains(&wanted.name) {
        let known = if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") };
        output::warning(format_args!(
            "no trial can be stopped early: the run {} has no curve `{}`; it has {known}",
            run.id, wanted.name
        ));
    }
}

/// Prints the status of `sweep`, and its `runs` with the best first.
pub fn show(sweep: &SweepRecord, runs: Vec<(usize, Record)>, folder: &Path, json: bool) -> Result {
    sweep.errors.iter().for_each(output::error);
    if let Some(why) = sweep.state.halt().filter(|_| sweep.status != Status::Cancelled) {
        output::note(format_args!("no more trials start: {why}"));
    }
    if sweep.status == Status::Running {
        say!("{}", headed(style().cyan(), "Running", format!("{}: {}", sweep.id, tally(sweep))));
        let words = RunChoice::words(&sweep.id, folder);
        output::status("Follow", format_args!("kale-rs logs --follow {words}"));
        output::status("Stop", format_args!("kale-rs cancel {words}"));
    } else {
        output::status("Swept", tally(sweep));
    }
    let runs = sorted(sweep, runs);
    match json {
        true => {
            let trials = runs.iter().map(summary::document).collect();
            output::print_json(&Document { fields: outline(sweep), trials })
        }
        false if runs.is_empty() => Ok(()),
        false => output::print(&table(sweep, &runs)),
    }
}

/// Trials that have not succeeded, or lack the metric, come last, in the order of their numbers.
fn sorted(sweep: &SweepRecord, mut runs: Vec<(usize, Record)>) -> Vec<Record> {
    let rank = |run: &Record| {
        let objective = sweep.state.search.objective.as_ref();
        let cost = objective.map(|it| it.cost(run.metrics.get(&it.name).copied().flatten()));
        (run.status != Status::Succeeded, cost.unwrap_or_default())
    };
    runs.sort_by(|(i, a), (j, b)| {
        let (a, b) = (rank(a), rank(b));
        a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(i.cmp(j))
    });
    runs.into_iter().map(|(_, run)| run).collect()
}

fn table(sweep: &SweepRecord, runs: &[Record]) -> String {
    let swept = BTreeSet::from_iter(sweep.state.search.axes.iter().map(|axis| &axis.name));
    let head = ["RUN", "STATUS"].map(String::from).into_iter();
    let head: Vec<String> =
        head.chain(swept.iter().copied().chain(&sweep.metrics).cloned()).collect();
    let row = |run: &Record| {
        let values = swept.iter().map(|&name| run.parameters.get(name).map_or("-", |it| it));
        let values = values.map(|text| text.escape_debug().to_string());
        let numbers = sweep.metrics.iter().map(|name| run.metrics.get(name).copied().flatten());
        let numbers = numbers.map(|value| value.map_or("-".into(), |it| it.to_string()));
        [run.id.clone(), run.shown_status()].into_iter().chain(values).chain(numbers).collect()
    };
    output::table(&Vec::from_iter([head].into_iter().chain(runs.iter().map(row))))
}
