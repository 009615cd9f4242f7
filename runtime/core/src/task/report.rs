//! What is known of a task while it runs and after it has ended.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Something that has just happened in a task.
#[derive(Debug)]
pub enum Event<'a> {
    /// A step has begun.
    Started {
        /// The step's name.
        step: &'a str,
    },
    /// A step has come to a cell.
    Cell {
        /// The step's name.
        step: &'a str,
        /// The cell's number.
        cell: usize,
    },
    /// A step has printed a line. Only its last line can lack the line break.
    Printed {
        /// The step's name.
        step: &'a str,
        /// Where it printed.
        stream: Stream,
        /// The line.
        text: &'a str,
    },
    /// A cell has shown its final expression, a plot or a table.
    Displayed {
        /// The step's name.
        step: &'a str,
        /// What it showed.
        output: &'a Output,
    },
    /// A step has ended, well or not.
    Finished(&'a StepReport),
}

/// One of a process's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a task ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The task's steps, in the order in which they begin.
    pub steps: Vec<StepReport>,
    /// The metrics that it reported. `None` stands for NaN or an infinity, which JSON lacks.
    pub metrics: BTreeMap<String, Option<f64>>,
    /// The values that it stored, by name.
    pub values: BTreeMap<String, crate::digest::Content>,
    /// Why it failed, if it did.
    pub failure: Option<Failure>,
}

/// How one step of a task ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepReport {
    /// The step's name.
    pub name: String,
    /// Its outcome.
    pub status: StepStatus,
    /// The time that it took, with loading and storing its values.
    pub seconds: f64,
    /// What it printed on standard output, less rich output.
    pub stdout: String,
    /// What it printed on standard error.
    pub stderr: String,
    /// Its cells' final expressions, plots and tables.
    pub outputs: Vec<Output>,
}

/// The outcome of a step within its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    /// All its cells ran.
    Succeeded,
    /// The task ended within it.
    Failed,
    /// The task ended before it, or between its cells.
    #[default]
    Skipped,
}

/// Something that a cell showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// The cell's number.
    pub cell: usize,
    /// The media type, such as `text/plain` or `image/png`.
    pub mime: String,
    /// The content: text, or base64 for a binary type.
    pub data: String,
}

/// Why a task failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The step that was running.
    pub step: String,
    /// The cause, such as `panicked: attempt to add with overflow`.
    pub message: String,
    /// Where in the notebook, if a cell was running.
    pub place: Option<Place>,
}

/// A place in the notebook. All numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The cell, counting every cell of the file.
    pub cell: usize,
    /// The line within the cell and the column in characters, where they are known.
    pub position: Option<(usize, usize)>,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cell {}", self.cell)?;
        self.position.map_or(Ok(()), |(line, column)| write!(f, ":{line}:{column}"))
    }
}
