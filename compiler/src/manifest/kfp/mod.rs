//! The pipeline file of Kubeflow Pipelines, in which values are passed as artifacts.

mod claims;
mod node;
mod parameters;
mod platform;
mod resources;
mod spec;
mod version;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use self::node::{Node, Nodes};
use self::parameters::Typed;
use self::platform::{Config, Document, Kubernetes, Platforms, Pod};
use self::spec::{
    Component, Dag, Deployment, Executor, Info, Input, Parameter, Spec, Table, Task, TriggerPolicy,
};
pub use self::version::Version;
use super::setup::{Setup, Source};
use super::{Error, Target, Work, last_tasks, yaml};
use crate::plan::Plan;

/// The task that contains all other tasks when the pipeline has an exit handler.
const ALL_STEPS: &str = "all--steps";

/// A pipeline, and the parameters of one run of it.
#[derive(Clone, Debug)]
pub struct Pipeline {
    spec: Spec,
    kubernetes: Kubernetes,
    run_parameters: Map<String, Value>,
    notes: Vec<String>,
}

impl Pipeline {
    /// `given` holds the text of the parameters that a run sets. These values change the file only
    /// where a number has to be passed as a string.
    pub fn new(
        plan: &Plan,
        target: &Target,
        given: &BTreeMap<String, String>,
    ) -> Result<Pipeline, Error> {
        let typed = plan.parameters.iter().map(|each| (&*each.name, Typed::new(each, given)));
        let parameters: BTreeMap<_, _> = typed.collect();
        let nodes = Nodes { plan, target, parameters: &parameters };
        let mut pipeline = Pipeline::empty(plan);
        pipeline.notes.extend(missing_store(plan, target));

        let mut graph = Vec::new();
        for work in Work::graph(plan)? {
            graph.push(nodes.node(work, &mut pipeline.notes)?);
        }
        let last = if plan.uses_jobs { vec![Work::WaitForJobs] } else { last_tasks(plan) };
        let last: Vec<_> = last.into_iter().map(|work| nodes.key(work)).collect();
        add_claims(&mut graph, &nodes, &last)?;
        let mut dag = pipeline.add(graph);
        if plan.uses_jobs {
            dag = pipeline.with_exit_handler(dag, &nodes)?;
        }

        pipeline.spec.root.dag = Some(dag);
        for (name, Typed { key, kind, default, value }) in parameters {
            if given.contains_key(name) {
                pipeline.run_parameters.insert(key.clone(), value);
            }
            let definition = Parameter::new(kind, Some(default));
            pipeline.spec.root.input_definitions.parameters.insert(key, definition);
        }
        Ok(pipeline)
    }

    /// The content of `pipeline.yaml`.
    pub fn to_yaml(&self) -> String {
        let kubernetes = &self.kubernetes;
        if kubernetes.deployment_spec.executors.0.is_empty() && kubernetes.pipeline_config.is_none()
        {
            return yaml(&self.spec);
        }
        let platforms = Document { platforms: Platforms { kubernetes } };
        format!("{}---\n{}", yaml(&self.spec), yaml(&platforms))
    }

    /// What a run's `runtime_config.parameters` must be.
    pub fn run_parameters(&self) -> &Map<String, Value> {
        &self.run_parameters
    }

    /// Warnings about what the notebook asks for and this pipeline does not do.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn empty(plan: &Plan) -> Pipeline {
        let description = plan.metadata.description.clone();
        let deadline = |active_deadline_seconds| Config { active_deadline_seconds };
        Pipeline {
            spec: Spec {
                pipeline_info: Info { name: plan.name.clone(), description },
                schema_version: "2.1.0",
                sdk_version: concat!("kale-rs-", env!("CARGO_PKG_VERSION")),
                root: Component::default(),
                components: Table::default(),
                deployment_spec: Deployment { executors: Table::default() },
            },
            kubernetes: Kubernetes {
                deployment_spec: Deployment { executors: Table::default() },
                pipeline_config: plan.metadata.timeout.map(deadline),
            },
            run_parameters: Map::new(),
            notes: Vec::new(),
        }
    }

    /// Adds the nodes' components and executors, and returns the DAG of their tasks.
    fn add(&mut self, nodes: Vec<Node>) -> Dag {
        let mut dag = Dag::default();
        for Node { key, task, mut component, container, pod } in nodes {
            component.executor_label = Some(key.clone());
            self.spec.components.0.insert(task.component_ref.name.clone(), component);
            self.spec.deployment_spec.executors.0.insert(key.clone(), Executor { container });
            if pod != Pod::default() {
                self.kubernetes.deployment_spec.executors.0.insert(key.clone(), pod);
            }
            dag.tasks.0.insert(key, task);
        }
        dag
    }

    /// An exit handler follows a single task, so the steps become a nested DAG.
    fn with_exit_handler(&mut self, steps: Dag, nodes: &Nodes<'_>) -> Result<Dag, Error> {
        let mut task = Task::new(ALL_STEPS);
        let mut component = Component { dag: Some(steps), ..Component::default() };
        for Typed { key, kind, .. } in nodes.parameters.values() {
            component.input_definitions.parameters.insert(key.clone(), Parameter::new(*kind, None));
            let input = Input::Outer { component_input_parameter: key.clone() };
            task.inputs.parameters.insert(key.clone(), input);
        }
        self.spec.components.0.insert(task.component_ref.name.clone(), component);

        // This task cannot access the run's own claims, and needs only the store.
        let mut bare = nodes.plan.clone();
        bare.metadata.volumes.clear();
        let mut end = Nodes { plan: &bare, ..*nodes }.node(Work::EndJobs, &mut self.notes)?;
        end.task.dependent_tasks = vec![ALL_STEPS.into()];
        end.task.trigger_policy = Some(TriggerPolicy { strategy: "ALL_UPSTREAM_TASKS_COMPLETED" });
        let mut dag = self.add(vec![end]);
        dag.tasks.0.insert(ALL_STEPS.into(), task);
        Ok(dag)
    }
}

/// Creates the run's own claims before every node of `graph`, and deletes them after the tasks in
/// `last`.
fn add_claims(graph: &mut Vec<Node>, nodes: &Nodes<'_>, last: &[String]) -> Result<(), Error> {
    let (Nodes { plan, target, .. }, steps) = (nodes, graph.len());
    let mounts = Setup::new(plan, target, Work::EndJobs)?.mounts;
    let mounts = mounts.iter().filter(|mount| matches!(mount.source, Source::NewClaim(_)));
    let volumes = plan.metadata.volumes.iter().filter(|volume| volume.new_size.is_some());
    for (mount, volume) in mounts.zip(volumes) {
        let create = claims::create(plan, target, mount, volume);
        graph[..steps].iter_mut().for_each(|n| n.task.dependent_tasks.push(create.key.clone()));
        graph.extend([create, claims::delete(mount, last)]);
    }
    Ok(())
}

/// Values need no store under KFP, but jobs and files do.
fn missing_store(plan: &Plan, target: &Target) -> Option<String> {
    let writes = |step: &crate::plan::Step| step.files.iter().any(|file| file.may_write);
    let loss = match &target.store {
        None if plan.uses_jobs => "its jobs cannot start",
        None if plan.steps.iter().any(writes) => "a file that one step writes reaches no other",
        _ => return None,
    };
    Some(format!(
        "no store is set, so if this pipeline is uploaded to Kubeflow, {loss}; \
         set `store`, or run `kale-rs init`"
    ))
}
