//! What happens in a run. Records and transcripts store these, so their shape is a format.

use kale_core::now_millis;
use kale_core::task::{Failure, Output};
use serde::{Deserialize, Serialize};

use crate::Value;

/// Something that has happened in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// An attempt at a step has begun.
    Started {
        /// The step's name.
        step: String,
        /// The milliseconds since 1970, or 0 if that is not known.
        #[serde(default)]
        at: u64,
    },
    /// A step's result is taken from an earlier run. What it printed and showed then follows.
    Cached {
        /// The step's name.
        step: String,
        /// The run in which it ran, as the store knows it.
        run: String,
        /// The milliseconds since 1970.
        at: u64,
    },
    /// A step is about to run, though earlier results were asked for.
    Rerun {
        /// The step's name.
        step: String,
        /// Why, as a clause.
        reason: String,
    },
    /// What a step prints from now on comes from this cell.
    Cell {
        /// The step's name.
        step: String,
        /// The cell's number.
        cell: usize,
    },
    /// A task's result is in the store, where other runs can find it.
    Stored {
        /// The task's name.
        task: String,
        /// Its outputs.
        values: Vec<Value>,
        /// Whether it has written files, and other trials of a sweep cannot reuse its result.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        writes_again: bool,
    },
    /// A step has printed a line. Only its last line, and a part of a very long one, can lack
    /// the line break.
    Printed {
        /// The step's name.
        step: String,
        /// The line.
        text: String,
        /// Whether it went to standard error.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stderr: bool,
    },
    /// A cell has shown its final expression, a plot or a table.
    Displayed {
        /// The step's name.
        step: String,
        /// What it showed.
        output: Output,
    },
    /// An attempt at a step has succeeded.
    Succeeded {
        /// The step's name.
        step: String,
        /// The time that it took.
        seconds: f64,
    },
    /// An attempt at a step has failed.
    Failed {
        /// The step, the cause and the place.
        failure: Failure,
        /// The time that it took.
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
    /// The run has failed for a reason that lies in no step.
    Error {
        /// The cause.
        message: String,
    },
}

impl Event {
    /// A step begins now.
    pub fn started(step: &str) -> Event {
        Event::Started { step: step.into(), at: now_millis() }
    }

    /// A step's failure that has no place in the notebook.
    pub fn failed(step: &str, message: String) -> Event {
        Event::Failed { failure: Failure { step: step.into(), message, place: None }, seconds: 0.0 }
    }

    /// The step that it belongs to.
    pub fn step(&self) -> Option<&str> {
        match self {
            Event::Started { step, .. }
            | Event::Cached { step, .. }
            | Event::Rerun { step, .. }
            | Event::Cell { step, .. }
            | Event::Printed { step, .. }
            | Event::Displayed { step, .. }
            | Event::Succeeded { step, .. }
            | Event::Failed { failure: Failure { step, .. }, .. } => Some(step),
            Event::Stored { .. }
            | Event::Metric { .. }
            | Event::Note { .. }
            | Event::Error { .. } => None,
        }
    }
}
