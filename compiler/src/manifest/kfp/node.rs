//! One piece of work as KFP describes it: a task, its component, its container and its pod.

use std::collections::BTreeMap;

use kale_core::context::RUN_ID_VARIABLE;
use kale_pod::conventions::{ARGO_NODE_VARIABLE, METRICS_ARTIFACT, MODEL_ARTIFACT};
use kale_pod::launch::{Launch, protect};

use super::Version;
use super::parameters::Typed;
use super::platform::Pod;
use super::resources::Resources;
use super::spec::{
    Artifact, ArtifactInput, Component, Container, Input, OutputArtifact, Parameter, ParameterType,
    RetryPolicy, Task, Variable,
};
use crate::manifest::setup::{Setup, launch};
use crate::manifest::{Error, PROGRAM, Target, Work};
use crate::plan::{self, Plan, Value};

/// The input that holds the run's id. No parameter has this key.
const RUN_INPUT: &str = "kale-run";
/// The output that holds a step's page. No value has this key.
const PAGE_ARTIFACT: &str = "step-report";
const A_YEAR: &str = "31536000s";

pub(super) struct Node {
    pub key: String,
    pub task: Task,
    pub component: Component,
    pub container: Container,
    pub pod: Pod,
}

/// The inputs that all nodes of a pipeline are built from.
pub(super) struct Nodes<'a> {
    pub plan: &'a Plan,
    pub target: &'a Target,
    /// The parameters, by variable name.
    pub parameters: &'a BTreeMap<&'a str, Typed>,
}

impl Nodes<'_> {
    /// A task's key in its DAG. KFP adds a task `NAME-driver` for each task, so a key must not end
    /// in `-driver`.
    pub fn key(&self, work: Work) -> String {
        let name = work.name(self.plan);
        if name.ends_with("-driver") { format!("{name}--step") } else { name.into() }
    }

    pub fn node(&self, work: Work, notes: &mut Vec<String>) -> Result<Node, Error> {
        let Nodes { plan, target, parameters } = self;
        let setup = Setup::new(plan, target, work)?.refuse_tags()?;
        let steps = work.task(plan).map(|task| task.steps.join(" + "));
        let (key, shown_as) = (self.key(work), steps.as_deref().unwrap_or(work.name(plan)));
        let (resources, left_out) = Resources::new(&setup.options);
        notes.extend(left_out.iter().map(|tag| {
            format!("Kubeflow Pipelines has no place for `{tag}`, so `{shown_as}` runs without it")
        }));
        notes.extend(setup.placement.service_account_name.iter().map(|account| {
            format!("Kubeflow Pipelines has one service account for a run, so `{shown_as}` does not run as {account}")
        }));
        let variables = setup.variables.clone().into_iter();
        let mut node = Node {
            task: Task::new(&key),
            key,
            component: Component::default(),
            container: Container {
                image: setup.image.clone(),
                command: vec![PROGRAM],
                args: Vec::new(),
                env: variables.map(|(name, value)| Variable { name, value }).collect(),
                resources,
            },
            pod: Pod::new(plan, target, &setup)?,
        };
        node.task.dependent_tasks = work.needs(plan).into_iter().map(|w| self.key(w)).collect();

        let mut launch = launch(plan, work, |name| Some(placeholder(&parameters.get(name)?.key)));
        launch.claims = setup.claims().map(|mount| protect(&mount.path).into()).collect();
        launch.retries = setup.options.retries.unwrap_or(0);
        // The pod retries its step itself, so this policy is for a lost pod. Pods can share the
        // count of attempts only through a store.
        if launch.retries > 0 && target.store.is_some() {
            node.task.retry_policy = Some(RetryPolicy {
                max_retry_count: launch.retries,
                backoff_duration: "1s",
                backoff_factor: 1,
                backoff_max_duration: A_YEAR,
            });
            let argo_s_name = "metadata.annotations['workflows.argoproj.io/node-name']";
            node.pod.add_field_variable(ARGO_NODE_VARIABLE, argo_s_name);
        }
        // The id names the run's part of the store. KFP substitutes the id only as a whole input.
        if target.store.is_some() || plan.uses_jobs {
            let id = Input::constant("{{$.pipeline_job_uuid}}");
            node.take(RUN_INPUT, ParameterType::String, id);
            launch.run = Some(placeholder(RUN_INPUT));
            if target.kfp_version.is_none_or(|version| version < Version::RUN_ID) {
                node.pod.add_field_variable(RUN_ID_VARIABLE, "metadata.labels['pipeline/runid']");
            }
        }
        if let Some(task) = work.task(plan) {
            self.connect(task, &mut node, &mut launch);
        }
        node.container.args = launch.to_args();
        Ok(node)
    }

    /// Declares a task's parameters and artifacts, and names them on its command line.
    fn connect(&self, task: &plan::Task, node: &mut Node, launch: &mut Launch) {
        for name in &task.parameters {
            let Some(Typed { key, kind, .. }) = self.parameters.get(&**name) else { continue };
            node.take(key, *kind, Input::Outer { component_input_parameter: key.clone() });
            launch.doubles.extend((*kind == ParameterType::NumberInteger).then(|| name.clone()));
        }
        let sides = [
            ("inputs", &task.inputs, &mut node.component.input_definitions),
            ("outputs", &task.outputs, &mut node.component.output_definitions),
        ];
        for (side, values, definitions) in sides {
            for value in values {
                let key = artifact_key(value);
                let path = format!("{{{{$.{side}.artifacts['{key}'].path}}}}");
                launch.task.value_files.insert(value.name.clone(), path.into());
                definitions.artifacts.insert(key, Artifact::new(schema(value)));
            }
        }
        if task.options.report != Some(false) {
            // KFP shows an artifact of this type in the step's Visualizations tab.
            let outputs = &mut node.component.output_definitions.artifacts;
            outputs.insert(PAGE_ARTIFACT.into(), Artifact::new("system.HTML"));
            launch.page = Some(format!("{{{{$.outputs.artifacts['{PAGE_ARTIFACT}'].path}}}}"));
        }
        for value in &task.inputs {
            let source = OutputArtifact {
                producer_task: self.key(Work::Task(value.producer)),
                output_artifact_key: artifact_key(value),
            };
            if !node.task.dependent_tasks.contains(&source.producer_task) {
                node.task.dependent_tasks.push(source.producer_task.clone());
            }
            let input = ArtifactInput { task_output_artifact: source };
            node.task.inputs.artifacts.insert(artifact_key(value), input);
        }
        if task.gives_model {
            let outputs = &mut node.component.output_definitions.artifacts;
            outputs.insert(MODEL_ARTIFACT.into(), Artifact::new("system.Model"));
            let path = format!("{{{{$.outputs.artifacts['{MODEL_ARTIFACT}'].path}}}}");
            launch.task.value_files.insert(MODEL_ARTIFACT.into(), path.into());
            launch.kfp = Some("{{$}}".into());
        }
        if !task.metrics.is_empty() {
            let outputs = &mut node.component.output_definitions.artifacts;
            outputs.insert(METRICS_ARTIFACT.into(), Artifact::new("system.Metrics"));
            launch.kfp = Some("{{$}}".into());
        }
    }
}

impl Node {
    fn take(&mut self, key: &str, kind: ParameterType, from: Input) {
        self.component.input_definitions.parameters.insert(key.into(), Parameter::new(kind, None));
        self.task.inputs.parameters.insert(key.into(), from);
    }
}

fn placeholder(key: &str) -> String {
    format!("{{{{$.inputs.parameters['{key}']}}}}")
}

fn artifact_key(value: &Value) -> String {
    if value.name == METRICS_ARTIFACT {
        format!("{}-value", value.name)
    } else {
        value.name.clone()
    }
}

/// KFP's UI shows trained weights as a model.
fn schema(value: &Value) -> &'static str {
    let is = |krate, name| value.type_name.starts_with(krate) && value.type_name.ends_with(name);
    match is("kale_train::", "::Trained") || is("candle_nn::", "::VarMap") {
        true => "system.Model",
        false => "system.Artifact",
    }
}
