//! A run's report: one HTML page, or the notebook with its outputs.

mod executed;
mod markdown;
mod page;
mod python;
mod sweep;
mod timeline;

use kale_page::{Outputs, Piece};
use kale_plan::{Bundle, Cell, Document, Event, Failure};
pub use sweep::SweepReport;
use timeline::Attempts;

use crate::record::{Record, StepRecord, StepStatus};

/// The data from a run's events that a report needs in addition to the record.
#[derive(Default)]
pub struct RunLog {
    outputs: Outputs,
    attempts: Attempts,
    /// The messages from engines and jobs that belong to no step.
    notes: String,
}

impl RunLog {
    pub fn add(&mut self, event: &Event) {
        self.outputs.add(event);
        self.attempts.add(event);
        if let Event::Note { text } = event {
            self.notes.extend([text, "\n"]);
        }
    }
}

/// A run, with the notebook as it was run.
pub struct Report<'a> {
    run: &'a Record,
    run_log: &'a RunLog,
    /// `None` if the record's copy of the notebook is missing or unreadable.
    notebook: Option<Document>,
}

/// A code cell's step, output and outcome in the run.
struct ExecutedCell<'a> {
    step: Option<&'a StepRecord>,
    has_run: bool,
    pieces: Vec<&'a Piece>,
    /// The status of the step, if the step has stopped in this cell or is still running it.
    stop: Option<StepStatus>,
    failure: Option<&'a Failure>,
}

impl<'a> Report<'a> {
    /// Creates the report. All events of `run` must have been added to `run_log`.
    pub fn new(run: &'a Record, run_log: &'a RunLog, notebook: Option<Document>) -> Report<'a> {
        Report { run, run_log, notebook: notebook.filter(|it| !it.cells.is_empty()) }
    }

    /// A step's output from outside its cells, as from loading inputs, goes to its first cell.
    fn executed(&self, cell: &Cell) -> ExecutedCell<'a> {
        let number = cell.number;
        let Some(step) = self.run.steps.iter().find(|step| step.cells.contains(&number)) else {
            let pieces = self.run_log.outputs.of_cell(number).collect();
            let has_run = !cell.is_skipped;
            return ExecutedCell { step: None, has_run, pieces, stop: None, failure: None };
        };
        let outputs = &self.run_log.outputs;
        let own = outputs.of_step(&step.name).filter(|(cell, _)| or_first(step, *cell) == number);
        let is_unfinished = [StepStatus::Running, StepStatus::Failed, StepStatus::Cancelled];
        // Use the last cell reached: a panic in a function is located in the cell that defines it.
        let stop = Some(step.status)
            .filter(|status| is_unfinished.contains(status) && self.last_cell(step) == number);
        let has_run = step.status.is_done()
            || (step.status != StepStatus::Pending && number <= outputs.last_cell(&step.name))
            || stop.is_some();
        let (pieces, failure) = (own.map(|(_, it)| it).collect(), stop.and(step.failure.as_ref()));
        ExecutedCell { step: Some(step), has_run, pieces, stop, failure }
    }

    fn last_cell(&self, step: &StepRecord) -> usize {
        or_first(step, self.run_log.outputs.last_cell(&step.name))
    }
}

/// `cell` if it is one of the step's cells, and otherwise the step's first cell.
fn or_first(step: &StepRecord, cell: usize) -> usize {
    if step.cells.contains(&cell) { cell } else { step.cells.first().copied().unwrap_or(0) }
}

/// The code cells of a compiled bundle, which has no notebook.
pub fn document_of(Bundle { plan, sources, .. }: Bundle) -> Document {
    let cell = |(number, source)| Cell {
        number,
        source,
        is_code: true,
        tags: Vec::new(),
        is_skipped: false,
        declares_parameters: false,
    };
    Document { path: Bundle::FILE.into(), plan, cells: sources.into_iter().map(cell).collect() }
}

/// A Markdown cell's text. In a script, each of its lines is a comment.
fn prose(cell: &Cell, is_script: bool) -> String {
    let bare = |line: &'_ str| {
        let rest = line.strip_prefix("//").filter(|_| is_script);
        rest.map_or(line, |rest| rest.strip_prefix(' ').unwrap_or(rest)).to_owned()
    };
    cell.source.lines().map(bare).collect::<Vec<_>>().join("\n")
}

fn is_script(path: &std::path::Path) -> bool {
    path.extension().is_some_and(|end| end == "rs")
}

/// Formats a duration, with a precision that suits its length.
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.2} s"),
        10..60 => format!("{seconds:.1} s"),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
