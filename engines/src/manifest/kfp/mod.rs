//! The pipeline file of Kubeflow Pipelines, in which values are passed as artifacts.

mod claims;
mod lifted;
mod node;
mod parameters;
mod platform;
mod resources;
mod spec;
mod version;

use std::collections::BTreeMap;

use kale_plan::Plan;
use serde_json::{Map, Value, json};

pub use self::lifted::{guard_key, lifts_through_store};
use self::node::Nodes;
use self::parameters::Typed;
use self::spec::{Compact, Node, component_name, outer};
pub use self::version::Version;
use super::{Target, Work, last_tasks, pod, pruned, yaml};
use crate::Result;

/// The task that contains all other tasks when the pipeline has an exit handler.
const ALL_STEPS: &str = "all--steps";

/// A pipeline, and the parameters of one run of it.
#[derive(Clone, Debug)]
pub struct Pipeline {
    spec: Value,
    /// The Kubernetes settings, or null if there are none.
    kubernetes: Value,
    run_parameters: Map<String, Value>,
    notes: Vec<String>,
}

impl Pipeline {
    /// `given` holds the text of the parameters that a run sets. These values change the file only
    /// where a number has to be passed as a string.
    pub fn new(plan: &Plan, target: &Target, given: &BTreeMap<String, String>) -> Result<Pipeline> {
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
        let steps = graph.len();
        for claim in pod::new_claims(plan) {
            let create = claims::create(plan, target, &claim);
            graph[..steps].iter_mut().for_each(|step| step.needs.push(create.key.clone()));
            graph.extend([create, claims::delete(&claim, &last)]);
        }
        let mut tasks = pipeline.add(graph);
        // Without a store, an exit task cannot learn what the steps have done.
        let report = Work::on_exit(plan, target).filter(|_| target.store.is_some());
        if let Some(exit) = report.or(plan.uses_jobs.then_some(Work::EndJobs)) {
            tasks = pipeline.with_exit_handler(tasks, &nodes, exit)?;
        }

        let root = &mut pipeline.spec["root"];
        root["dag"]["tasks"] = tasks;
        for (name, Typed { key, kind, default, value }) in parameters {
            root["inputDefinitions"]["parameters"][&key] =
                json!({"parameterType": kind, "defaultValue": default, "isOptional": true});
            pipeline.run_parameters.extend(given.contains_key(name).then_some((key, value)));
        }
        Ok(pipeline)
    }

    /// The content of `pipeline.yaml`.
    pub fn to_yaml(&self) -> String {
        let platforms = json!({"platforms": {"kubernetes": self.kubernetes}});
        let documents =
            [&self.spec].into_iter().chain((!self.kubernetes.is_null()).then_some(&platforms));
        Vec::from_iter(documents.map(|it| yaml(&Compact(it, false)))).join("---\n")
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
        let spec = json!({
            "pipelineInfo": pruned(json!({"name": plan.name, "description": plan.metadata.description})),
            "schemaVersion": "2.1.0",
            "sdkVersion": concat!("kale-rs-", env!("CARGO_PKG_VERSION")),
        });
        let kubernetes = plan.metadata.timeout.map(|seconds| {
            json!({"pipelineConfig": {"activeDeadlineSeconds": seconds}, "deploymentSpec": {"executors": {}}})
        });
        Pipeline {
            spec,
            kubernetes: kubernetes.into(),
            run_parameters: Map::new(),
            notes: Vec::new(),
        }
    }

    /// Adds the nodes' components and executors, and returns their tasks.
    fn add(&mut self, nodes: Vec<Node>) -> Value {
        let mut tasks = json!({});
        for Node { key, needs, mut task, mut component, container, pod, inner } in nodes {
            if inner.is_empty() {
                component["executorLabel"] = json!(key);
                self.spec["deploymentSpec"]["executors"][&key]["container"] = container;
            } else {
                component["dag"]["tasks"] = self.add(inner);
            }
            self.spec["components"][component_name(&key)] = component;
            if let Some(pod) = Some(pruned(pod)).filter(|pod| *pod != json!({})) {
                self.kubernetes["deploymentSpec"]["executors"][&key] = pod;
            }
            if !needs.is_empty() {
                task["dependentTasks"] = needs.into();
            }
            tasks[key] = task;
        }
        tasks
    }

    /// An exit handler follows a single task, so the steps become a nested DAG.
    fn with_exit_handler(&mut self, steps: Value, nodes: &Nodes<'_>, exit: Work) -> Result<Value> {
        let mut all = Node::new(ALL_STEPS);
        all.component["dag"]["tasks"] = steps;
        nodes.parameters.values().for_each(|it| all.take(&it.key, it.kind, outer(&it.key)));
        self.spec["components"][component_name(ALL_STEPS)] = all.component;

        // This task cannot access the run's own claims, and needs only the store.
        let mut bare = nodes.plan.clone();
        bare.metadata.volumes.clear();
        let mut end = Nodes { plan: &bare, ..*nodes }.node(exit, &mut self.notes)?;
        for it in nodes.parameters.values().filter(|_| exit == Work::Report) {
            end.take(&it.key, it.kind, outer(&it.key));
        }
        end.needs = vec![ALL_STEPS.into()];
        end.task["triggerPolicy"]["strategy"] = "ALL_UPSTREAM_TASKS_COMPLETED".into();
        let mut tasks = self.add(vec![end]);
        tasks[ALL_STEPS] = all.task;
        Ok(tasks)
    }
}

/// Values need no store under KFP, but jobs, files and the parts of steps do.
fn missing_store(plan: &Plan, target: &Target) -> Option<String> {
    let writes = |step: &kale_plan::Step| step.files.iter().any(|file| file.may_write);
    let loss = match &target.store {
        None if plan.uses_jobs => "its jobs cannot start",
        None if lifts_through_store(plan) => "its `foreach` or `when` steps cannot pass values on",
        None if plan.steps.iter().any(writes) => "a file that one step writes reaches no other",
        _ => return None,
    };
    Some(format!(
        "no store is set, so if this pipeline is uploaded to Kubeflow, {loss}; \
         set `store`, or run `kale-rs init`"
    ))
}
