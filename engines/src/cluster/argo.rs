//! `--on argo`: the run is a Workflow.

use async_trait::async_trait;
use jiff::Timestamp;
use kale_cluster::pods::Patience;
use kale_compiler::manifest::Run;
use kale_compiler::manifest::argo::Workflow;
use kale_conductor::Outcome;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::engine::{Kind, Standing, UNREAD_LIFETIME};
use crate::engine::Submission;
use crate::record::Status;
use crate::{Error, Result};

/// The seconds after which a Workflow that has no status is taken to have no controller.
const CONTROLLER_PATIENCE: u64 = 120;

pub(crate) struct Argo;

#[async_trait(?Send)]
impl Kind for Argo {
    const IF_ABSENT: &str = "Argo Workflows is not installed in this cluster; \
                             `--on kubernetes` needs nothing installed";
    const NEEDS_STORE: bool = false;

    fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("argoproj.io", "v1alpha1", "Workflow"))
    }

    fn object(run: &Submission<'_>) -> Result<Value> {
        let own = Run { id: run.id.into(), parameters: run.parameters.clone() };
        let workflow = Workflow::new(run.plan, run.target, Some(&own)).map_err(Error::new)?;
        let mut workflow = json!(workflow);
        workflow["spec"]["ttlStrategy"] = Self::lifetime(UNREAD_LIFETIME)["ttlStrategy"].take();
        Ok(workflow)
    }

    fn belongings(_run: &Submission<'_>) -> Result<Vec<(&'static str, Value)>> {
        Ok(Vec::new())
    }

    async fn standing(
        _client: &Client,
        workflow: &DynamicObject,
        patience: Patience,
    ) -> Result<Standing> {
        let created = workflow.creation_timestamp().map_or(0, |time| time.0.as_second());
        let age = (Timestamp::now().as_second() - created).try_into().unwrap_or(0);
        Ok(standing(&workflow.data, age, patience))
    }

    fn lifetime(seconds: u32) -> Value {
        json!({"ttlStrategy": {"secondsAfterCompletion": seconds}})
    }
}

fn standing(workflow: &Value, age: u64, patience: Patience) -> Standing {
    let status = &workflow["status"];
    let nodes = status["nodes"].as_object().into_iter().flat_map(|nodes| nodes.values());
    let mut pods: Vec<_> = nodes.filter(|node| node["type"] == "Pod").collect();
    pods.sort_by_key(|node| (text(&node["startedAt"]), text(&node["name"])));
    match text(&status["phase"]) {
        "Succeeded" => Standing::Ended(Status::Succeeded, Outcome::default()),
        "Failed" | "Error" => Standing::Ended(Status::Failed, outcome(workflow, &pods, age)),
        "" if age > CONTROLLER_PATIENCE => Standing::Stuck(format!(
            "no Argo controller has taken up the Workflow in {age} s; check that \
             one runs and watches this namespace, or use `--on kubernetes`"
        )),
        "Pending" => Standing::Active(status["message"].as_str().map(str::to_owned)),
        _ => {
            // A pod that was refused exists only as a node, which Argo tries again.
            let waiting = pods.iter().filter(|node| node["phase"] == "Pending");
            let mut refused = waiting.filter(|node| text(&node["message"]).contains("forbidden"));
            let Some(node) = refused.next() else { return Standing::Active(None) };
            let words = format!("a pod cannot be created: {}", text(&node["message"]));
            let since = text(&node["startedAt"]).parse().map_or(0, Timestamp::as_second);
            match u64::try_from(Timestamp::now().as_second() - since) {
                Ok(waited) if waited > patience.for_room => Standing::Stuck(words),
                _ => Standing::Active(Some(words)),
            }
        }
    }
}

fn outcome(workflow: &Value, pods: &[&Value], age: u64) -> Outcome {
    let mut outcome = Outcome::default();
    for node in pods {
        let task = text(&node["templateName"]);
        outcome.faults.remove(task);
        if matches!(text(&node["phase"]), "Failed" | "Error") {
            outcome.faults.insert(task.into(), explain(text(&node["message"])));
        }
    }
    let limit = workflow["spec"]["activeDeadlineSeconds"].as_u64().filter(|&s| s <= age);
    let message = text(&workflow["status"]["message"]);
    let overdue = pods.iter().any(|node| text(&node["message"]).contains("deadline"));
    outcome.error = if let Some(strategy) = workflow["spec"]["shutdown"].as_str() {
        Some(format!("the Workflow was ended from outside kale-rs, with `shutdown: {strategy}`"))
    } else if let Some(limit) = limit.filter(|_| overdue || message.contains("deadline")) {
        Some(kale_pod::Reason::TimedOut(std::time::Duration::from_secs(limit)).to_string())
    } else {
        outcome.faults.is_empty().then(|| format!("Argo has failed the Workflow: {message}"))
    };
    outcome
}

fn explain(message: &str) -> String {
    if message.contains("workflowtaskresults") || message.contains("service account") {
        format!("Argo cannot run its pod: {message}; run `kale-rs init`, or set `service_account`")
    } else if message.contains("pod deleted") {
        "its pod was deleted or evicted".into()
    } else {
        format!("Argo reports: {message}")
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
