//! Where runs and steps stand, in one word each.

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
    /// Where a run stands.
    Status {
        /// It has not ended.
        #[default]
        Running = "running",
        /// Every step and job has succeeded.
        Succeeded = "succeeded",
        /// A step or a job has failed, or the run was lost.
        Failed = "failed",
        /// Somebody has stopped it.
        Cancelled = "cancelled",
    }
}

words! {
    /// Where a step stands. In a run that has ended, none is pending or running.
    StepStatus {
        /// It has yet to start.
        #[default]
        Pending = "pending",
        /// It has started.
        Running = "running",
        /// All its cells ran.
        Succeeded = "succeeded",
        /// Its result was taken from an earlier run.
        Cached = "cached",
        /// Its last attempt failed.
        Failed = "failed",
        /// A failure, the run's end or `--step` kept it from running.
        Skipped = "skipped",
    }
}

impl StepStatus {
    /// Whether the run has the step's result.
    pub fn is_done(self) -> bool {
        matches!(self, StepStatus::Succeeded | StepStatus::Cached)
    }
}
