//! Converts a plan to a KFP pipeline, an Argo Workflow, or plain pods.
//!
//! Every container runs the agent, so no source is in a manifest. Parameters' text goes through
//! [`kale_plan::text::protect`], since Argo and Kubernetes would expand parts of it.

pub mod argo;
mod colocation;
pub mod kfp;
pub mod pod;
pub(crate) mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use kale_cluster::pod_builder::PodBuilder;
use kale_jobs::Profiles;
use kale_plan::text::escape;
use kale_plan::{Control, Parameter, Plan, SecretKey, Task, names};
use kale_pod::admission::Admission;
use kale_pod::conventions::WAIT_TASK;
use kale_pod::launch::{Decision, Format, Launch};
use kale_pod::layers;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::colocation::Colocation;
use crate::{Error, Result};

/// Where pods mount a store that is a directory or a claim.
pub const STORE_MOUNT: &str = "/kale/store";

/// What is known about the cluster, from the settings and from the cluster itself.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The image that holds the agent and the program. Its [`layers`] may be in the store.
    pub image: String,
    /// For each base image that a task asks for, the image that has the program on that base.
    pub images: BTreeMap<String, String>,
    /// The image that holds the CUDA build too, on the CUDA runtime.
    pub cuda_image: Option<String>,
    pub profiles: Profiles,
    pub store: Option<Store>,
    /// Variables for every container.
    pub variables: BTreeMap<String, String>,
    /// Secrets for every container, by the environment variable that they set.
    pub secrets: BTreeMap<String, SecretKey>,
    /// The pods' service account. KFP reads the account from the run, not from the pipeline.
    pub service_account: Option<String>,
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
    /// The MLflow server to which the exit task reports each run.
    pub mlflow: Option<kale_mlflow::pod::Destination>,
}

impl Target {
    /// A pod that runs the agent with `args`, with only this image, identity and node selector.
    pub(crate) fn helper_pod(&self, args: &[&str]) -> PodBuilder {
        let mut pod = PodBuilder::helper(&self.image, args);
        let has_loader = layers::split(&self.image).1.is_some();
        self.add_variables(&mut pod, |name| has_loader && layers::is_read_by_loader(name));
        pod.spec.service_account_name.clone_from(&self.service_account);
        pod.pull_secrets(&self.pull_secrets);
        pod.select_nodes(&self.node_selector);
        pod
    }

    /// Gives `pod` those of the variables and secrets that `keep` selects.
    fn add_variables(&self, pod: &mut PodBuilder, keep: impl Fn(&str) -> bool) {
        for (name, value) in self.variables.iter().filter(|(name, _)| keep(name)) {
            pod.variable(name, &escape(value));
        }
        for (name, from) in self.secrets.iter().filter(|(name, _)| keep(name)) {
            pod.variable_from(name, secret_source(from));
        }
    }

    /// Whether the claims that a run of `plan` creates are ReadWriteOnce.
    pub fn creates_single_node_claims(&self, plan: &Plan) -> bool {
        plan.metadata.claims_serve_one_node.unwrap_or(self.has_single_node_class)
    }
}

fn secret_source(from: &SecretKey) -> Value {
    json!({"secretKeyRef": {"name": from.secret, "key": from.key}})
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

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The run's id, which must be a DNS label.
    pub id: String,
    /// The text of each parameter that is not left at its default.
    pub parameters: BTreeMap<String, String>,
}

/// What one pod does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Runs the plan's task with this index.
    Task(usize),
    /// After all tasks have succeeded, waits for the jobs that no task has waited for.
    WaitForJobs,
    /// Deletes the run's jobs, whatever the run's outcome.
    EndJobs,
    /// Does the same, and then reports the run to MLflow.
    Report,
}

impl Work {
    /// The name in manifests and transcripts. No task has a name like those of the others.
    pub fn name(self, plan: &Plan) -> &str {
        match self {
            Work::Task(index) => &plan.tasks[index].name,
            Work::WaitForJobs => WAIT_TASK,
            Work::EndJobs => "jobs--end",
            Work::Report => kale_mlflow::pod::TASK,
        }
    }

    pub fn task(self, plan: &Plan) -> Option<&Task> {
        match self {
            Work::Task(index) => Some(&plan.tasks[index]),
            Work::WaitForJobs | Work::EndJobs | Work::Report => None,
        }
    }

    /// How many times to retry after a failure.
    pub fn retries(self, plan: &Plan) -> u32 {
        self.task(plan).and_then(|task| task.options.retries).unwrap_or(0)
    }

    /// The agent's command line. `value` maps a parameter's name to its value or placeholder.
    fn launch(self, plan: &Plan, value: impl Fn(&str) -> Option<String>) -> Launch {
        let mut launch = Launch { name: self.name(plan).into(), ..Launch::default() };
        match self {
            Work::Task(index) => {
                let task = &plan.tasks[index];
                launch.task.actions.clone_from(&task.actions);
                let pair = |name: &String| Some((name.clone(), value(name)?));
                launch.task.parameters = task.parameters.iter().filter_map(pair).collect();
                launch.timeout = task.options.timeout;
            }
            Work::WaitForJobs => launch.jobs = Some("wait".into()),
            Work::EndJobs => launch.jobs = Some("end".into()),
            Work::Report => {
                launch.jobs = plan.uses_jobs.then(|| "end".into());
                let pair = |it: &Parameter| Some((it.name.clone(), value(&it.name)?));
                launch.task.parameters = plan.parameters.iter().filter_map(pair).collect();
            }
        }
        launch
    }

    /// The tasks, by index, whose number of runs this work decides.
    fn decides(self, plan: &Plan) -> impl Iterator<Item = (usize, &Task)> {
        let is_head =
            move |task: &Task| task.list().is_some_and(|it| Work::Task(it.producer) == self);
        plan.tasks.iter().enumerate().filter(move |(_, task)| is_head(task))
    }

    /// All the work that must succeed for a run to succeed.
    pub fn graph(plan: &Plan) -> Result<Vec<Work>> {
        if plan.tasks.is_empty() {
            return Err(Error::new("the notebook has no step to run; add a cell with code"));
        }
        let wait = plan.uses_jobs.then_some(Work::WaitForJobs);
        Ok((0..plan.tasks.len()).map(Work::Task).chain(wait).collect())
    }

    /// What runs last, whatever the outcome.
    pub fn on_exit(plan: &Plan, target: &Target) -> Option<Work> {
        target.mlflow.as_ref().map(|_| Work::Report).or(plan.uses_jobs.then_some(Work::EndJobs))
    }

    /// The dependencies of this work within [`Work::graph`].
    pub fn needs(self, plan: &Plan) -> Vec<Work> {
        match self {
            Work::Task(index) => plan.tasks[index].needs.iter().copied().map(Work::Task).collect(),
            Work::WaitForJobs => last_tasks(plan),
            Work::EndJobs | Work::Report => Vec::new(),
        }
    }
}

/// The name of the output parameter that says how often the task `index` runs.
fn decision_key(index: usize) -> String {
    format!("kale-list-{index}")
}

/// That parameter, in the form that the loops and conditions of Argo and KFP take.
fn decision(task: &Task, path: String) -> Decision {
    let is_foreach = task.control.is_some_and(Control::is_foreach);
    let format = if is_foreach { Format::Indices } else { Format::Count };
    Decision { task: task.name.clone(), format, path }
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

pub fn yaml(document: &impl Serialize) -> String {
    // Folded text is harder to search, and to change by hand.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(document, options).expect("a manifest is plain data")
}

/// `object` without its null and empty fields.
fn pruned(mut object: Value) -> Value {
    let is_empty = |value: &Value| match value {
        Value::Object(fields) => fields.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    };
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !is_empty(it)));
    object
}
