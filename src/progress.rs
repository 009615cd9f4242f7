//! Progress output: permanent lines, and on a terminal an animated last line.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use kale_engines::engine::Notice;
use kale_engines::record::{Record, StepStatus, is_cancellation};
use kale_plan::{Event, Part};

use crate::events;
use crate::output::{self, counted, duration, headed, style};

/// Creates the animated line. indicatif hides it if standard error is not a terminal.
fn moving_line(template: &str, verb: &'static str) -> ProgressBar {
    let look = ProgressStyle::with_template(template).expect("the templates are constants");
    let line = ProgressBar::new(0).with_style(look.progress_chars("━╸─")).with_prefix(verb);
    let line = line.with_finish(indicatif::ProgressFinish::AndClear);
    if !line.is_hidden() {
        line.enable_steady_tick(Duration::from_millis(100));
    }
    line
}

/// A progress indicator for work of unknown length.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new(verb: &'static str) -> Spinner {
        events::message(verb, &"");
        Spinner(moving_line("{prefix:>10.cyan.bold} {spinner} {elapsed} {wide_msg}", verb))
    }

    /// Shows the current activity. Without a terminal, this prints a separate line.
    pub fn report(&self, verb: &'static str, what: &str) {
        if self.0.is_hidden() {
            output::status(verb, what);
        }
        self.0.set_prefix(verb);
        self.0.set_message(what.to_owned());
    }

    pub fn show(&self, notice: Notice<'_>) {
        match notice {
            Notice::Compiling(name) => self.report("Compiling", name),
            Notice::Note(text) => self.0.suspend(|| output::note(text)),
            Notice::Started(_) => self.0.finish_and_clear(),
        }
    }
}

/// Displays a run's events.
pub struct Progress {
    line: ProgressBar,
    name_width: usize,
    /// Whether standard output is reserved for a JSON document.
    json: bool,
    /// Whether to show what cached steps printed when they ran.
    replays: bool,
}

impl Progress {
    pub fn new(run: &Record, json: bool) -> Progress {
        events::begin(run);
        let template = "{prefix:>10.cyan.bold} {bar:20.cyan/dim} {pos}/{len} {elapsed} {wide_msg}";
        let line = moving_line(template, "Running");
        line.set_length(run.steps.len() as u64);
        let widths = run.steps.iter().map(|step| {
            let index = if step.instances.is_some() { "[0]".len() } else { 0 };
            console::measure_text_width(&step.name) + index
        });
        Progress { line, name_width: widths.max().unwrap_or(0), json, replays: true }
    }

    pub fn without_replays(self) -> Progress {
        Progress { replays: false, ..self }
    }

    pub fn show(&self, run: &Record, event: &Event) {
        if events::happened(run, event) {
            return;
        }
        let is_cached = |label| run.part(label).is_some_and(|it| it.status == StepStatus::Cached);
        let is_head = |label| matches!(Part::of(label).1, Part::Split | Part::Condition);
        match event {
            Event::Printed { step, .. } | Event::Displayed { step, .. }
                if !self.replays && is_cached(step) =>
            {
                return;
            }
            // What a head has decided is shown instead.
            Event::Started { step, .. }
            | Event::Cached { step, .. }
            | Event::Succeeded { step, .. }
                if is_head(step) => {}
            Event::Elements { step, count } => {
                let text = format!("{step} into {}", counted(*count, "element"));
                self.say(headed(style().green(), "Split", text));
            }
            Event::Skipped { step } => {
                let text = format!("{step}: its condition is false");
                self.say(headed(style().yellow(), "Skipped", text));
            }
            Event::Cached { step, run, .. } => {
                self.say(headed(style().green(), "Cached", format!("{step}, from run {run}")));
            }
            Event::Rerun { step, reason } => {
                self.say(headed(style().yellow(), "Running", format!("{step}: {reason}")));
            }
            Event::Printed { step, text, stderr } => return self.printed(step, text, *stderr),
            Event::Displayed { step, output } if output.mime == "text/plain" => {
                return output.data.lines().for_each(|line| self.printed(step, line, false));
            }
            Event::Displayed { step, output } => {
                let what = match &*output.mime {
                    kale_core::curves::MIME => "curves",
                    kale_core::model::MIME => "the model's card",
                    other => other,
                };
                self.printed(step, &format!("[{what}, kept in the run's record]"), true);
            }
            Event::Started { step, .. } if self.line.is_hidden() => output::status("Started", step),
            Event::Succeeded { step, seconds } => {
                let text = format!("{step} in {}", duration(*seconds));
                self.say(headed(style().green(), "Finished", text));
            }
            Event::Failed { failure, .. } if is_cancellation(failure) => {
                self.say(headed(style().yellow(), "Cancelled", &failure.step));
            }
            Event::Failed { failure, .. } => {
                let cause = failure.message.lines().next().unwrap_or_default();
                self.say(headed(style().red(), "Failed", format!("{}: {cause}", failure.step)));
            }
            Event::Note { text } => self.say(headed(style(), "", text)),
            // The summary has the metrics and the errors.
            Event::Started { .. }
            | Event::Cell { .. }
            | Event::Stored { .. }
            | Event::Kept { .. }
            | Event::Logged { .. }
            | Event::Job { .. }
            | Event::Metric { .. }
            | Event::Error { .. } => {}
        }
        if !self.line.is_hidden() {
            let with = |status| run.steps.iter().filter(move |step| step.status == status);
            let running: Vec<&str> = with(StepStatus::Running).map(|step| &*step.name).collect();
            let done = run.steps.iter().filter(|it| it.status.is_done() || it.condition_is_false);
            self.line.set_position(done.count() as u64);
            self.line.set_message(running.join(", "));
        }
    }

    fn say(&self, line: String) {
        self.line.suspend(|| say!("{line}"));
    }

    fn printed(&self, step: &str, text: &str, stderr: bool) {
        let on_stderr = stderr || self.json;
        let colour = if on_stderr { style() } else { console::Style::new() };
        let name = console::pad_str(step, self.name_width, console::Alignment::Left, None);
        let margin = colour.dim().apply_to(format!("{name} |"));
        let line = format!("{margin} {}\n", text.strip_suffix('\n').unwrap_or(text));
        // The run continues even if the pipe is closed, since the record keeps every line.
        let _ = self.line.suspend(|| match on_stderr {
            true => std::io::stderr().write_all(line.as_bytes()),
            false => std::io::stdout().write_all(line.as_bytes()),
        });
    }
}
