//! What a run reports about training that is still under way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A point of a curve: its step, its value unless that is NaN or infinite, and its time in seconds
/// since 1970.
pub type Sample = (u64, Option<f64>, f64);

/// Some of the points that were logged since the last report, by the name of their curve.
pub type Samples = BTreeMap<String, Vec<Sample>>;

/// A job at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobState {
    /// The job's id, which is unique within its run.
    pub id: String,
    /// The job's name in the notebook. Several jobs may share a name.
    pub name: String,
    /// The step, or the part of a step, that has started the job.
    pub step: String,
    pub kind: String,
    pub workers: usize,
    /// When this state was observed, in milliseconds since 1970.
    pub at: u64,
    pub status: JobStatus,
    /// Why the job waits, has failed or was stopped.
    pub reason: Option<String>,
    /// The status of each pod or machine, in the order of their ranks. Empty once the job has ended.
    pub hosts: Vec<JobStatus>,
    /// The number of completed training steps.
    pub done: u64,
    /// The total number of training steps, if known.
    pub total: Option<u64>,
    /// A short status, such as `epoch 2/4`.
    pub note: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    #[default]
    Waiting,
    Running,
    Succeeded,
    Failed,
    Stopped,
}

impl JobStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, JobStatus::Waiting | JobStatus::Running)
    }
}
