//! The statuses of runs and steps. Each is stored and shown as the same lower-case word.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Running,
    /// Every step and job has succeeded.
    Succeeded,
    /// A step or a job has failed, or the run was lost.
    Failed,
    Cancelled,
}

/// The status of a step. In a run that has ended, no step is pending or running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    #[default]
    Pending,
    Running,
    /// All of the step's cells ran.
    Succeeded,
    /// The step's result was reused from an earlier run.
    Cached,
    /// The step's last attempt failed.
    Failed,
    /// The run was cancelled while the step ran.
    Cancelled,
    /// A false condition, a failure, the run's end or `--step` kept the step from running.
    Skipped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for StepStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl StepStatus {
    /// Whether the run has the step's result.
    pub fn is_done(self) -> bool {
        matches!(self, StepStatus::Succeeded | StepStatus::Cached)
    }
}
