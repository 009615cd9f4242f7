//! A run's outcome, as text and as JSON.

use std::path::Path;

use kale_engines::record::{Record, Shown, Status, StepRecord, StepStatus};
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
    step: &'a StepRecord,
    /// `None` with `--events`, since the output has already been emitted.
    #[serde(flatten)]
    shown: Option<&'a Shown>,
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
    let steps = run
        .steps
        .iter()
        .map(|step| StepDocument { step, shown: (!events::are_wanted()).then_some(&step.shown) });
    Document { fields, steps: steps.collect() }
}

/// Prints the status of `run`. If `notebook` is given, a failure is shown in its cell.
pub fn show(run: &Record, folder: &Path, notebook: Option<&Notebook>, json: bool) -> Result {
    if run.status == Status::Failed {
        show_causes(run, notebook);
    }
    let with = |status| run.steps.iter().filter(move |step: &&StepRecord| step.status == status);
    let skipped: Vec<&str> = with(StepStatus::Skipped).map(|step| &*step.name).collect();
    if !skipped.is_empty() {
        say!("{}", headed(style().yellow(), "Skipped", skipped.join(", ")));
    }
    let (colour, verb) = match run.status {
        Status::Running => (style().cyan(), "Running"),
        Status::Succeeded => (style().green(), "Succeeded"),
        Status::Failed => (style().red(), "Failed"),
        Status::Cancelled => (style().yellow(), "Cancelled"),
    };
    let cached = with(StepStatus::Cached).count();
    let (done, all) =
        (with(StepStatus::Succeeded).count() + cached, counted(run.steps.len(), "step"));
    let steps = if done == run.steps.len() { all } else { format!("{done} of {all}") };
    let steps = if cached > 0 { format!("{steps}, {cached} cached,") } else { steps };
    let time = run.seconds().map(|time| format!(" in {}", duration(time))).unwrap_or_default();
    say!("{}", headed(colour, verb, format!("run {}: {steps}{time}", run.id)));
    if let Some(url) = url(run) {
        output::status("See", url);
    }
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
    for failure in run.steps.iter().filter_map(|step| step.failure.as_ref()) {
        if let Some(notebook) = notebook {
            notebook.show(&notebook.pipeline.explain(failure));
            continue;
        }
        let place = failure.place.map(|place| format!(" at {}: {place}", run.notebook));
        let (step, place) = (&failure.step, place.unwrap_or_default());
        output::error(format_args!("step `{step}` failed{place}: {}", failure.message));
    }
    run.errors.iter().for_each(output::error);
}
