//! The metadata in a job's labels and annotations.

use kale_jobs::backend::Record;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The label of a job's objects and pods, which holds the object's name.
pub(super) const JOB_LABEL: &str = "kale-rs/job";
/// The label of a job's object that holds its run's id. With the run label that steps use, the job
/// would count as a step.
pub(super) const JOB_OF_RUN_LABEL: &str = "kale-rs/job-of-run";
const NAME_ANNOTATION: &str = "kale-rs/job-name";
/// The annotation's name includes its format version.
const SHAPE_ANNOTATION: &str = "kale-rs/job-shape.v1";

/// The contents of a job's annotations, for readers without access to the store.
#[derive(Clone, Debug)]
pub(super) struct Label {
    /// The job's user-facing name.
    pub name: String,
    pub shape: Shape,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Shape {
    pub workers_per_pod: usize,
    pub restarts: usize,
    pub is_ready_made: bool,
    /// When the job was requested, in milliseconds since 1970. The time distinguishes the job from
    /// an earlier job with the same name.
    pub started: u64,
}

impl Label {
    pub fn of_record(job: &Record) -> Label {
        let (restarts, started, is_ready_made) = (job.restarts, job.started, job.command.is_some());
        let workers_per_pod = job.compute.workers_per_pod();
        Label {
            name: job.name.clone(),
            shape: Shape { workers_per_pod, restarts, is_ready_made, started },
        }
    }

    /// Returns `None` for a job that kale-rs did not create.
    pub fn of_object(object: &DynamicObject) -> Option<Label> {
        let name = object.annotations().get(NAME_ANNOTATION)?.clone();
        let shape = object.annotations().get(SHAPE_ANNOTATION);
        let plain = Shape { workers_per_pod: 1, restarts: 0, is_ready_made: false, started: 0 };
        let shape = shape.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(plain);
        Some(Label { name, shape })
    }

    pub fn annotations(&self) -> Value {
        json!({NAME_ANNOTATION: self.name, SHAPE_ANNOTATION: json!(self.shape).to_string()})
    }
}
