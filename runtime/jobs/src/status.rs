//! The status of a job.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The status of a job. Deleting a job that has ended does not change its status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Some worker has not started. A reason is given if the delay is more than normal start-up.
    Waiting(Option<String>),
    /// All workers have started.
    Running,
    /// All workers have finished their work.
    Succeeded,
    /// A worker failed, which ended the job.
    Failed(Failure),
    /// The job was ended before it could finish, for the reason given.
    Stopped(String),
}

/// The worker that caused a job to fail. Workers that failed only as a consequence are not named.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The worker's rank.
    pub rank: usize,
    /// What happened to the worker, as a phrase that follows "rank N".
    pub cause: String,
    /// The last lines of the worker's log.
    pub last_lines: Vec<String>,
}

impl Status {
    /// Whether this status is final.
    pub fn has_ended(&self) -> bool {
        !matches!(self, Status::Waiting(_) | Status::Running)
    }

    /// The status in one word.
    pub fn word(&self) -> &'static str {
        match self {
            Status::Waiting(_) => "waiting",
            Status::Running => "running",
            Status::Succeeded => "succeeded",
            Status::Failed(_) => "failed",
            Status::Stopped(_) => "stopped",
        }
    }

    /// Why the job waits, has failed or was stopped, without any lines of its log.
    pub fn reason(&self) -> Option<String> {
        match self {
            Status::Waiting(Some(reason)) | Status::Stopped(reason) => Some(reason.clone()),
            Status::Failed(Failure { rank, cause, .. }) => Some(format!("rank {rank} {cause}")),
            _ => None,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())?;
        self.reason().map_or(Ok(()), |reason| write!(f, ": {reason}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} {}", self.rank, self.cause)?;
        if !self.last_lines.is_empty() {
            write!(f, "\nits last lines:")?;
        }
        self.last_lines.iter().try_for_each(|line| write!(f, "\n    {line}"))
    }
}
