//! The statuses of runs and steps.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Defines an enum that is stored and shown as one lower-case word.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

words! {
    /// The status of a run.
    Status {
        /// The run has not ended.
        #[default]
        Running = "running",
        /// Every step and job has succeeded.
        Succeeded = "succeeded",
        /// A step or a job has failed, or the run was lost.
        Failed = "failed",
        /// A user has stopped the run.
        Cancelled = "cancelled",
    }
}

words! {
    /// The status of a step. In a run that has ended, no step is pending or running.
    StepStatus {
        /// The step has not started.
        #[default]
        Pending = "pending",
        /// The step has started.
        Running = "running",
        /// All of the step's cells ran.
        Succeeded = "succeeded",
        /// The step's result was reused from an earlier run.
        Cached = "cached",
        /// The step's last attempt failed.
        Failed = "failed",
        /// A failure, the run's end or `--step` kept the step from running.
        Skipped = "skipped",
    }
}

impl StepStatus {
    /// Whether the run has the step's result.
    pub fn is_done(self) -> bool {
        matches!(self, StepStatus::Succeeded | StepStatus::Cached)
    }
}
