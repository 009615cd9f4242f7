//! `--on kubernetes`: the run is a Job, in which the notebook's program conducts the steps.

use async_trait::async_trait;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_cluster::pods::{Patience, START_TIMEOUT_VARIABLE};
use kale_compiler::manifest::pod::{self, Template};
use kale_compiler::manifest::{CONTAINER, PROGRAM, RUN_LABEL, Run, Work};
use kale_conductor::{JobState, MODE, Outcome, Part, RUN_FAILED, Script, inspect};
use kale_pod::schedule::Node;
use kube::Client;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use super::engine::{Kind, Standing, UNREAD_LIFETIME};
use crate::engine::Submission;
use crate::record::Status;
use crate::{Error, Result};

const SCRIPT_FOLDER: &str = "/kale/script";
const SCRIPT_FILE: &str = "run.json";
/// What a ConfigMap can hold.
const LARGEST_SCRIPT: usize = 1 << 20;

pub(crate) struct Kubernetes;

#[async_trait(?Send)]
impl Kind for Kubernetes {
    const IF_ABSENT: &str = "the server has no Jobs; check that the kubeconfig names a cluster";
    const NEEDS_STORE: bool = true;

    fn resource() -> ApiResource {
        ApiResource::erase::<Job>(&())
    }

    fn object(run: &Submission<'_>) -> Result<Value> {
        let (name, target) = (name(run), run.target);
        let pull_secrets: Vec<_> = target.pull_secrets.iter().map(|s| json!({"name": s})).collect();
        let no_sidecar = json!({kale_pod::launch::ISTIO_INJECTION: "false"});
        let mut labels = no_sidecar.clone();
        labels[RUN_LABEL] = run.id.into();
        let patience = target.variables.get_key_value(START_TIMEOUT_VARIABLE).into_iter();
        let env: Vec<_> =
            patience.map(|(name, value)| json!({"name": name, "value": value})).collect();
        let container = json!({
            "name": CONTAINER,
            "image": target.image,
            "command": [PROGRAM, MODE, format!("{SCRIPT_FOLDER}/{SCRIPT_FILE}")],
            "env": env,
            "volumeMounts": [{"name": "script", "mountPath": SCRIPT_FOLDER}],
            "resources": small_resources(),
            "securityContext": least_rights(),
        });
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
                "template": {
                    "metadata": {"labels": labels, "annotations": no_sidecar},
                    "spec": {
                        "restartPolicy": "Never",
                        "terminationGracePeriodSeconds": 1,
                        "serviceAccountName": target.service_account,
                        "imagePullSecrets": pull_secrets,
                        "nodeSelector": target.node_selector,
                        "containers": [container],
                        "volumes": [{"name": "script", "configMap": {"name": name}}],
                    },
                },
            },
        }))
    }

    fn belongings(run: &Submission<'_>) -> Result<Vec<(&'static str, Value)>> {
        let own = Run { id: run.id.into(), parameters: run.parameters.clone() };
        let script = serde_json::to_string(&script(run, &own)?).map_err(Error::new)?;
        if script.len() >= LARGEST_SCRIPT {
            return Err(Error::new(format!(
                "the run takes {} bytes to describe, and Kubernetes holds {LARGEST_SCRIPT}; \
                 use fewer steps, or pass long parameters as files",
                script.len()
            )));
        }
        let script = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name(run), "labels": {RUN_LABEL: run.id}},
            "immutable": true,
            "data": {SCRIPT_FILE: script},
        });
        let claims = pod::new_claims(run.plan, &own).into_iter();
        let claims = claims.map(|claim| ("persistentvolumeclaims", json!(claim)));
        // The conductor cannot start without its script, so that comes last.
        Ok(claims.chain([("configmaps", script)]).collect())
    }

    async fn standing(
        client: &Client,
        object: &DynamicObject,
        patience: Patience,
    ) -> Result<Standing> {
        let job: Job = object.clone().try_parse().map_err(Error::new)?;
        let (state, pod) = inspect(client, &job, patience).await.map_err(Error::new)?;
        let about = |words| format!("the Job that conducts the run has failed: {words}");
        Ok(match state {
            JobState::Active(reason) => Standing::Active(reason),
            JobState::Succeeded => Standing::Ended(Status::Succeeded, Outcome::default()),
            JobState::Stuck(words) => Standing::Stuck(about(words)),
            JobState::Failed(words) => {
                let silent = Outcome { error: Some(about(words)), ..Outcome::default() };
                Standing::Ended(Status::Failed, pod.and_then(outcome).unwrap_or(silent))
            }
        })
    }

    fn lifetime(seconds: u32) -> Value {
        json!({"ttlSecondsAfterFinished": seconds})
    }
}

/// For a container that runs no cell. A namespace with a quota refuses a pod that states none.
pub(super) fn small_resources() -> Value {
    json!({
        "requests": {"cpu": "10m", "memory": "32Mi"},
        "limits": {"cpu": "500m", "memory": "256Mi"},
    })
}

pub(super) fn least_rights() -> Value {
    json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn name(run: &Submission<'_>) -> String {
    format!("kale-{}", run.id)
}

fn script(run: &Submission<'_>, own: &Run) -> Result<Script> {
    let plan = run.plan;
    let part = |work: Work| -> Result<Part> {
        let template = Template::new(plan, run.target, own, work).map_err(Error::new)?;
        Ok(Part { name: work.name(plan).into(), template: json!(template) })
    };
    let mut tasks = Vec::new();
    for (index, task) in plan.tasks.iter().enumerate() {
        let node = Node { needs: task.needs.clone(), retries: task.options.retries.unwrap_or(0) };
        tasks.push((node, part(Work::Task(index))?));
    }
    if plan.uses_jobs {
        let after_all = Node { needs: (0..tasks.len()).collect(), retries: 0 };
        tasks.push((after_all, part(Work::WaitForJobs)?));
    }
    let exit = plan.uses_jobs.then(|| part(Work::EndJobs)).transpose()?;
    let (version, timeout) = (Script::VERSION, plan.metadata.timeout);
    Ok(Script { version, name: name(run), timeout, tasks, exit })
}

fn outcome(conductor: Pod) -> Option<Outcome> {
    let main = conductor.status?.container_statuses?.into_iter().find(|c| c.name == CONTAINER)?;
    serde_json::from_str(&main.state?.terminated?.message?).ok()
}
