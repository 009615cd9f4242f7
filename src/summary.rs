//! A run's outcome, as text and as JSON.

use std::borrow::Cow;
use std::path::Path;

use kale_engines::record::{Record, Shown, Status, StepRecord, StepStatus};
use kale_plan::Failure;
use serde::Serialize;
use serde_json::{Value, json};

use crate::events;
use crate::notebook::Notebook;
use crate::output::{self, Result, counted, duration, headed, style};
use crate::scope::RunChoice;

/// The fields of a run that every JSON document includes.
pub fn outline(run: &Record) -> Value {
    let mut outline = json!(run);
    outline["seconds"] = json!(run.seconds());
    outline["url"] = json!(url(run));
    outline
}

/// The outline, with each step's output. The output is streamed, and never all in memory.
#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    pub fields: Value,
    steps: Vec<StepDocument<'a>>,
}

#[derive(Serialize)]
struct StepDocument<'a> {
    #[serde(flatten)]
    fields: Value,
    /// `None` with `--events`, since the output has already been emitted.
    #[serde(flatten)]
    shown: Option<Cow<'a, Shown>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<Box<StepDocument<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instances: Option<Vec<StepDocument<'a>>>,
}

impl<'a> StepDocument<'a> {
    fn of(step: &'a StepRecord) -> Self {
        let mut fields = json!(step);
        let object = fields.as_object_mut().expect("a step is an object");
        object.retain(|key, _| key != "head" && key != "instances");
        let shown = || match step.head {
            None => Cow::Borrowed(&step.shown),
            Some(_) => Cow::Owned(step.all_shown()),
        };
        StepDocument {
            fields,
            shown: (!events::are_wanted()).then(shown),
            head: step.head.as_deref().map(|head| Self::of(head).into()),
            instances: step.instances.as_ref().map(|all| all.iter().map(Self::of).collect()),
        }
    }
}

impl Document<'_> {
    /// For a command that has failed before any run began.
    pub fn of_no_run() -> Self {
        let fields = json!({"id": null, "status": Status::Failed, "metrics": {}, "errors": []});
        Document { fields, steps: Vec::new() }
    }
}

pub fn document(run: &Record) -> Document<'_> {
    let mut fields = outline(run);
    fields.as_object_mut().expect("a record is an object").remove("steps");
    fields["curves"] = json!(run.curves());
    fields["models"] = json!(run.models());
    Document { fields, steps: run.steps.iter().map(StepDocument::of).collect() }
}

/// Prints the status of `run`. If `notebook` is given, a failure is shown in its cell.
pub fn show(run: &Record, folder: &Path, notebook: Option<&Notebook>, json: bool) -> Result {
    if run.status == Status::Failed {
        show_causes(run, notebook);
    }
    let with = |status| run.steps.iter().filter(move |step: &&StepRecord| step.status == status);
    let (unmet, skipped): (Vec<_>, _) =
        with(StepStatus::Skipped).partition(|it| it.condition_is_false);
    let skipped = Vec::from_iter(skipped.iter().map(|step| &*step.name));
    if !skipped.is_empty() {
        say!("{}", headed(style().yellow(), "Skipped", skipped.join(", ")));
    }
    let (colour, verb) = match run.status {
        Status::Running => (style().cyan(), "Running"),
        Status::Succeeded => (style().green(), "Succeeded"),
        Status::Failed => (style().red(), "Failed"),
        Status::Cancelled if run.stopped.is_some() => (style().yellow(), "Stopped"),
        Status::Cancelled => (style().yellow(), "Cancelled"),
    };
    run.stopped.iter().for_each(|why| output::note(format_args!("stopped early: {why}")));
    let cached = with(StepStatus::Cached).count();
    let (done, all) = (
        with(StepStatus::Succeeded).count() + cached + unmet.len(),
        counted(run.steps.len(), "step"),
    );
    let steps = if done == run.steps.len() { all } else { format!("{done} of {all}") };
    let remarks = [(cached, "cached"), (unmet.len(), "skipped")].into_iter().filter(|it| it.0 > 0);
    let remarks = String::from_iter(remarks.map(|(count, how)| format!(" {count} {how},")));
    let steps = if remarks.is_empty() { steps } else { format!("{steps},{remarks}") };
    let time = run.seconds().map(|time| format!(" in {}", duration(time))).unwrap_or_default();
    say!("{}", headed(colour, verb, format!("run {}: {steps}{time}", run.id)));
    if let Some(url) = url(run) {
        output::status("See", url);
    }
    crate::tracking::show(run);
    if run.status == Status::Running {
        let words = RunChoice::words(&run.id, folder);
        output::status("Follow", format_args!("kale-rs logs --follow {words}"));
        output::status("Stop", format_args!("kale-rs cancel {words}"));
    }
    match json {
        true => output::print_json(&document(run)),
        false => output::print(&metrics(run, " = ").map(|line| line + "\n").collect::<String>()),
    }
}

pub fn metrics(run: &Record, equals: &str) -> impl Iterator<Item = String> {
    run.metrics.iter().map(move |(name, value)| match value {
        Some(value) => format!("{name}{equals}{value}"),
        None => format!("{name}{equals}(not finite)"),
    })
}

fn url(run: &Record) -> Option<&str> {
    run.remote.as_ref()?.url.as_deref()
}

fn show_causes(run: &Record, notebook: Option<&Notebook>) {
    const MOST_ELEMENTS: usize = 5;
    for step in &run.steps {
        // A step repeats the first failure of its parts.
        let own =
            step.parts().filter_map(|it| it.failure.as_ref().filter(|why| why.step == it.name));
        let failures = Vec::from_iter(own);
        failures.iter().take(MOST_ELEMENTS).for_each(|it| show_failure(run, it, notebook));
        if let Some(count) = step.elements().filter(|_| failures.len() > MOST_ELEMENTS) {
            output::note(format_args!("`{}` has {count}; `logs` has every cause", step.name));
        }
    }
    run.errors.iter().for_each(output::error);
}

fn show_failure(run: &Record, failure: &Failure, notebook: Option<&Notebook>) {
    if let Some(notebook) = notebook {
        return notebook.show(&notebook.pipeline.explain(failure));
    }
    let place = failure.place.map(|place| match run.cell_names.get(&place.cell) {
        Some(name) => format!(" at {}", place.in_named(name)),
        None => format!(" at {}: {place}", run.notebook),
    });
    let (step, place) = (&failure.step, place.unwrap_or_default());
    output::error(format_args!("step `{step}` failed{place}: {}", failure.message));
}
