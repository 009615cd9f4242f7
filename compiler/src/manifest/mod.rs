//! Converts a plan to a KFP pipeline, an Argo Workflow, or plain pods.
//!
//! Every container runs the notebook's program, so no source is in a manifest. Parameters' text
//! goes through [`kale_pod::launch::protect`], since Argo and Kubernetes would expand parts of it.

pub mod argo;
mod colocation;
pub mod kfp;
pub mod pod;
mod profile;
mod setup;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kale_pod::admission::Admission;
use kale_pod::conventions::WAIT_TASK;
use serde::Serialize;

pub use self::colocation::Colocation;
pub use self::profile::{Placement, Profile};
use crate::names;
use crate::plan::{Parameter, Plan, SecretKey, Task};

/// Where an image holds the notebook's program.
pub const PROGRAM: &str = "/kale/program";
/// The path of the CUDA build, if there is one, in an image that is built on a base image.
pub const CUDA_PROGRAM: &str = "/kale/program.cuda";
/// Where pods mount a store that is a directory or a claim.
pub const STORE_MOUNT: &str = "/kale/store";
pub use kale_pod::conventions::{CONTAINER, RUN_LABEL};

/// What is known about the cluster, from the settings and from the cluster itself.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The image that holds [`PROGRAM`].
    pub image: String,
    /// For each base image that a task asks for, the image that has the program on that base.
    pub images: BTreeMap<String, String>,
    /// The image that holds [`CUDA_PROGRAM`] too, on the CUDA runtime.
    pub cuda_image: Option<String>,
    /// The compute profiles, by name.
    pub profiles: BTreeMap<String, Profile>,
    /// The run's store.
    pub store: Option<Store>,
    /// Variables for every container.
    pub variables: BTreeMap<String, String>,
    /// Secrets for every container, by the environment variable that they set.
    pub secrets: BTreeMap<String, SecretKey>,
    /// The pods' service account. KFP reads the account from the run, not from the pipeline.
    pub service_account: Option<String>,
    /// The secrets with which images are pulled.
    pub pull_secrets: Vec<String>,
    /// The labels of the nodes that can run the images.
    pub node_selector: BTreeMap<String, String>,
    /// The cluster's default storage class. Without it, KFP requests a class called `standard`.
    pub default_storage_class: Option<String>,
    /// Whether the storage class of new claims may be unable to serve several nodes.
    pub has_single_node_class: bool,
    /// Where pods must run to share the ReadWriteOnce claims that exist.
    pub colocation: Option<Colocation>,
    /// What the namespace requires of pods, if the cluster was queried.
    pub admission: Option<Admission>,
    /// The version of Kubeflow Pipelines, if that is known.
    pub kfp_version: Option<kfp::Version>,
}

impl Target {
    /// Whether the claims that a run of `plan` creates are ReadWriteOnce.
    pub fn creates_single_node_claims(&self, plan: &Plan) -> bool {
        plan.metadata.claims_serve_one_node.unwrap_or(self.has_single_node_class)
    }
}

/// How pods reach the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Store {
    /// A directory that every node has at this path.
    Directory(String),
    /// The claim with this name.
    Volume(String),
    /// An address such as `s3://bucket/prefix`.
    Url(String),
}

/// One run of a plan.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The run's id, which must be a DNS label.
    pub id: String,
    /// The text of each parameter that is not left at its default.
    pub parameters: BTreeMap<String, String>,
}

/// Something in a notebook or its settings that a manifest cannot express.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// What one pod does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Runs the plan's task with this index.
    Task(usize),
    /// After all tasks have succeeded, waits for the jobs that no task has waited for.
    WaitForJobs,
    /// Deletes the run's jobs, whatever the run's outcome.
    EndJobs,
}

impl Work {
    /// The name in manifests and transcripts. No task's name has two dashes in a row.
    pub fn name(self, plan: &Plan) -> &str {
        match self {
            Work::Task(index) => &plan.tasks[index].name,
            Work::WaitForJobs => WAIT_TASK,
            Work::EndJobs => "jobs--end",
        }
    }

    /// The plan's task, if this work runs a task.
    pub fn task(self, plan: &Plan) -> Option<&Task> {
        match self {
            Work::Task(index) => Some(&plan.tasks[index]),
            Work::WaitForJobs | Work::EndJobs => None,
        }
    }

    /// All the work that must succeed for a run to succeed.
    pub fn graph(plan: &Plan) -> Result<Vec<Work>, Error> {
        if plan.tasks.is_empty() {
            return Err(Error("the notebook has no step to run; add a cell with code".into()));
        }
        let wait = plan.uses_jobs.then_some(Work::WaitForJobs);
        Ok((0..plan.tasks.len()).map(Work::Task).chain(wait).collect())
    }

    /// What runs last, whatever the outcome.
    pub fn on_exit(plan: &Plan) -> Option<Work> {
        plan.uses_jobs.then_some(Work::EndJobs)
    }

    /// The dependencies of this work within [`Work::graph`].
    pub fn needs(self, plan: &Plan) -> Vec<Work> {
        match self {
            Work::Task(index) => plan.tasks[index].needs.iter().copied().map(Work::Task).collect(),
            Work::WaitForJobs => last_tasks(plan),
            Work::EndJobs => Vec::new(),
        }
    }
}

/// The tasks that no other task waits for.
fn last_tasks(plan: &Plan) -> Vec<Work> {
    let needed: BTreeSet<usize> = plan.tasks.iter().flat_map(|task| task.needs.clone()).collect();
    (0..plan.tasks.len()).filter(|index| !needed.contains(index)).map(Work::Task).collect()
}

/// A parameter's key in a manifest. Orchestrators accept only ASCII. A converted name has a dash,
/// so it cannot clash with a variable's name.
fn parameter_key(name: &str) -> String {
    match name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => name.into(),
        false => names::label(name, "parameter", 40),
    }
}

/// A parameter's text: the value in `given`, or else the default.
fn parameter_text<'a>(parameter: &'a Parameter, given: &'a BTreeMap<String, String>) -> &'a str {
    given.get(&parameter.name).unwrap_or(&parameter.default)
}

/// A manifest as YAML.
pub fn yaml(document: &impl Serialize) -> String {
    // Folded text is harder to search, and to change by hand.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(document, options).expect("a manifest is plain data")
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
