//! The events of a run. Records and transcripts store events, so their shape is a stored format.

use serde::{Deserialize, Serialize};

use crate::live::{JobState, Samples};
use crate::{Failure, KeptFile, Output, StoredValue};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// An attempt at a step has begun.
    Started {
        step: String,
        /// The milliseconds since 1970, or 0 if that is not known.
        #[serde(default)]
        at: u64,
    },
    /// A step's result is reused from an earlier run. The step's recorded output follows.
    Cached {
        step: String,
        /// The store's id for the run in which the step ran.
        run: String,
        /// The milliseconds since 1970.
        at: u64,
    },
    /// A step is about to run, although reuse of earlier results was requested.
    Rerun {
        step: String,
        /// The reason, as a clause.
        reason: String,
    },
    /// A step with the tag `foreach` has this many elements.
    Elements { step: String, count: usize },
    /// A step's condition is false, so the step has ended without running its block.
    Skipped { step: String },
    /// What a step prints from now on comes from this cell.
    Cell { step: String, cell: usize },
    /// A task's result is in the store, where other runs can find it.
    Stored {
        task: String,
        /// The task's outputs.
        values: Vec<StoredValue>,
        /// Whether the task wrote files, and other trials of a sweep cannot reuse its result.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        writes_again: bool,
    },
    /// A task, or the jobs that it started, have left these files.
    Kept { files: Vec<KeptFile> },
    /// A step has printed a line. Only the step's last line, or a fragment of a very long line, can
    /// lack the line break.
    Printed {
        step: String,
        text: String,
        /// Whether the line went to standard error.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stderr: bool,
    },
    /// A cell has shown its final expression, a plot or a table.
    Displayed { step: String, output: Output },
    /// A running cell has logged points. The whole curves are displayed when the cell ends.
    Logged { step: String, curves: Samples },
    /// A job has changed, or its first worker has logged points. Several pods may report one job.
    Job { job: JobState, curves: Samples },
    /// An attempt at a step has succeeded.
    Succeeded {
        step: String,
        /// The attempt's duration.
        seconds: f64,
    },
    /// An attempt at a step has failed.
    Failed {
        failure: Failure,
        /// The attempt's duration.
        seconds: f64,
    },
    /// A step has reported a metric.
    Metric {
        /// The variable's name.
        name: String,
        /// `None` stands for NaN or an infinity.
        value: Option<f64>,
    },
    /// A line from an engine or a job, which belongs to no step.
    Note {
        /// The line, without its line break.
        text: String,
    },
    /// The run has failed for a reason that is not specific to a step.
    Error {
        /// The cause.
        message: String,
    },
}

impl Event {
    /// The event for a step's failure that has no location in the notebook.
    pub fn failed(step: &str, message: String) -> Event {
        Event::Failed { failure: Failure { step: step.into(), message, place: None }, seconds: 0.0 }
    }

    /// The step, or the [part](crate::Part::label) of a step, that the event is about.
    pub fn step(&self) -> Option<&str> {
        match self {
            Event::Started { step, .. }
            | Event::Cached { step, .. }
            | Event::Rerun { step, .. }
            | Event::Elements { step, .. }
            | Event::Skipped { step }
            | Event::Cell { step, .. }
            | Event::Printed { step, .. }
            | Event::Displayed { step, .. }
            | Event::Logged { step, .. }
            | Event::Succeeded { step, .. }
            | Event::Failed { failure: Failure { step, .. }, .. } => Some(step),
            Event::Stored { .. }
            | Event::Kept { .. }
            | Event::Job { .. }
            | Event::Metric { .. }
            | Event::Note { .. }
            | Event::Error { .. } => None,
        }
    }
}
