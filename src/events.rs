//! `--events`: a run as it happens, one JSON object a line, for programs such as the panel.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use kale_engines::record::{Record, StepRecord};
use kale_plan::{Event, Part};
use serde_json::{Value, json};

use crate::{output, summary};

static WANTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Flag {
    /// With --json, write each event as a line of JSON when it happens, and the outcome last
    #[arg(long, requires = "json")]
    events: bool,
}

impl Flag {
    pub fn apply(&self) {
        WANTED.store(self.events, Ordering::Relaxed);
    }
}

pub fn are_wanted() -> bool {
    WANTED.load(Ordering::Relaxed)
}

/// Prints `line` if `--events` is set. Otherwise returns `false` without building the line.
fn write(line: impl FnOnce() -> Value) -> bool {
    let wanted = are_wanted();
    if wanted {
        // The run continues even if standard output is closed.
        let _ = output::print(&format!("{}\n", line()));
    }
    wanted
}

/// Emits a message of the command itself. `verb` is a word such as `Compiling` or `warning`.
pub fn message(verb: &str, text: &dyn Display) {
    write(|| json!({"event": "message", "verb": verb, "text": text.to_string()}));
}

/// Emits the run whose events follow.
pub fn begin(run: &Record) {
    write(|| json!({"event": "run", "run": summary::outline(run)}));
}

/// Emits an event with the steps that it may have changed, so that consumers need not apply it.
pub fn happened(run: &Record, event: &Event) -> bool {
    write(|| {
        let mut line = json!(event);
        // Several pods report one job, and their logs arrive in any order.
        if let Event::Job { job, .. } = event {
            line["job"] = json!(run.jobs.iter().find(|known| known.id == job.id).unwrap_or(job));
        }
        let is_output =
            matches!(event, Event::Printed { .. } | Event::Displayed { .. } | Event::Logged { .. });
        let Some(label) = event.step().filter(|_| !is_output) else { return line };
        match Part::of(label) {
            // With all elements in every line, the output would grow with the square of their number.
            (name, Part::Element(Some(index))) => {
                let (step, instance) = (run.part(name).map(state), run.part(label));
                line["element"] = json!({"step": step, "index": index, "instance": instance});
            }
            (name, _) => {
                let steps = run.steps.iter();
                let touched =
                    steps.filter(|it| it.name == name || it.joined_with.contains(&name.into()));
                line["steps"] = json!(touched.collect::<Vec<_>>());
            }
        }
        line
    })
}

/// The fields of a step that an element can change.
fn state(StepRecord { name, status, seconds, failure, .. }: &StepRecord) -> Value {
    json!({"name": name, "status": status, "seconds": seconds, "failure": failure})
}

/// Emits the command's final JSON document.
pub fn end(document: &impl serde::Serialize) -> bool {
    write(|| json!({"event": "end", "run": document}))
}
