//! `--on kubernetes`: the run is a Job, in which the agent acts as the run controller.

use async_trait::async_trait;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_agent::run_spec::{MODE, Outcome, Part, RUN_FAILED, Repetition, RunSpec};
use kale_cluster::api::explain;
use kale_cluster::batch::{JobState, inspect, last_words};
use kale_cluster::pods::{START_TIMEOUT_VARIABLE, StartTimeouts};
use kale_executor::schedule::Node;
use kale_pod::conventions::RUN_LABEL;
use kube::Client;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use super::engine::{RunObject, RunState, UNREAD_LIFETIME, run_of};
use crate::manifest::{Run, Work, pod};
use crate::orchestrator::Submission;
use crate::record::Status;
use crate::{Error, Result};

const RUN_SPEC_FOLDER: &str = "/kale/run";
const RUN_SPEC_FILE: &str = "run.json";
/// The size limit of a ConfigMap.
const LARGEST_RUN_SPEC: usize = 1 << 20;

pub(crate) struct Kubernetes;

#[async_trait(?Send)]
impl RunObject for Kubernetes {
    const IF_ABSENT: &str = "the server has no Jobs; check that the kubeconfig names a cluster";
    const NEEDS_STORE: bool = true;

    fn resource() -> ApiResource {
        ApiResource::erase::<Job>(&())
    }

    fn object(run: &Submission<'_>) -> Result<Value> {
        let (name, run_spec) = (name(run), format!("{RUN_SPEC_FOLDER}/{RUN_SPEC_FILE}"));
        let mut controller = run.target.helper_pod(&[MODE, &run_spec]);
        if let Some(seconds) = run.target.variables.get(START_TIMEOUT_VARIABLE) {
            controller.variable(START_TIMEOUT_VARIABLE, seconds);
        }
        controller.volume("run-spec", json!({"configMap": {"name": name}}));
        controller.mount("run-spec", RUN_SPEC_FOLDER);
        controller.label(RUN_LABEL, run.id);
        Ok(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": {RUN_LABEL: run.id}},
            "spec": {
                "ttlSecondsAfterFinished": UNREAD_LIFETIME,
                "podFailurePolicy": {"rules": [
                    {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [RUN_FAILED]}},
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                ]},
                "template": controller.build(),
            },
        }))
    }

    fn owned_objects(run: &Submission<'_>) -> Result<Vec<Value>> {
        // The run controller cannot start without its run spec, so that ConfigMap is created last.
        Ok([claims(run), vec![config_map(run, None)?]].concat())
    }

    async fn run_state(
        client: &Client,
        object: &DynamicObject,
        start_timeouts: StartTimeouts,
    ) -> Result<RunState> {
        let job: Job = object.clone().try_parse().map_err(Error::new)?;
        let inspected = inspect(client, &job, start_timeouts).await;
        let (state, pod) = inspected.map_err(|error| Error::new(explain(&error, "list pods")))?;
        let about = |words| format!("the Job of the run's controller has failed: {words}");
        Ok(match state {
            JobState::Active(reason) => RunState::Active(reason),
            JobState::Succeeded => RunState::Ended(Status::Succeeded, Outcome::default()),
            JobState::Stuck(words) => RunState::Stuck(about(words)),
            JobState::Failed(words) => {
                let silent = Outcome { error: Some(about(words)), ..Outcome::default() };
                RunState::Ended(Status::Failed, pod.and_then(outcome).unwrap_or(silent))
            }
        })
    }

    fn lifetime(seconds: u32) -> Value {
        json!({"ttlSecondsAfterFinished": seconds})
    }
}

fn name(run: &Submission<'_>) -> String {
    format!("kale-{}", run.id)
}

/// The claims that a run creates for itself.
pub(super) fn claims(run: &Submission<'_>) -> Vec<Value> {
    let (own, claims) = (run_of(run), pod::new_claims(run.plan));
    claims.iter().map(|it| it.manifest(run.plan, run.target, &it.name_in(&own))).collect()
}

/// The ConfigMap with the run controller's input.
pub(super) fn config_map(run: &Submission<'_>, repetition: Option<Repetition>) -> Result<Value> {
    let run_spec = RunSpec { repetition, ..run_spec(run, &run_of(run))? };
    let run_spec = serde_json::to_string(&run_spec).map_err(Error::new)?;
    if run_spec.len() >= LARGEST_RUN_SPEC {
        return Err(Error::new(format!(
            "the run takes {} bytes to describe, and Kubernetes holds {LARGEST_RUN_SPEC}; \
                 use fewer steps, or pass long parameters as files",
            run_spec.len()
        )));
    }
    Ok(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name(run), "labels": {RUN_LABEL: run.id}},
        "immutable": true,
        "data": {RUN_SPEC_FILE: run_spec},
    }))
}

fn run_spec(run: &Submission<'_>, own: &Run) -> Result<RunSpec> {
    let plan = run.plan;
    let part = |work: Work| -> Result<Part> {
        let template = pod::template(plan, run.target, own, work)?;
        Ok(Part { name: work.name(plan).into(), template })
    };
    let graph = Work::graph(plan)?;
    let task = |&work: &Work| {
        let index = |need| graph.iter().position(|&each| each == need);
        let needs = work.needs(plan).into_iter().filter_map(index).collect();
        let retries = work.retries(plan);
        let control = work.task(plan).and_then(|task| task.control);
        Ok((Node { needs, retries, control }, part(work)?))
    };
    let tasks = graph.iter().map(task).collect::<Result<_>>()?;
    let exit = Work::on_exit(plan, run.target).map(part).transpose()?;
    let (version, timeout) = (RunSpec::VERSION, plan.metadata.timeout);
    Ok(RunSpec { version, name: name(run), timeout, tasks, exit, repetition: None })
}

fn outcome(controller: Pod) -> Option<Outcome> {
    serde_json::from_str(&last_words(controller)?).ok()
}
