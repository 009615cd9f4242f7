//! The CronJob and the CronWorkflow, each made from the object of a single run.

use k8s_openapi::api::batch::v1::CronJob;
use kale_agent::run_spec::{JOB_NAME_VARIABLE, Repetition};
use kale_cluster::api::resource;
use kube::api::ApiResource;
use serde_json::{Value, json};

use crate::Result;
use crate::cluster::engine::RunObject;
use crate::cluster::{Argo, Kubernetes, kubernetes};
use crate::schedules::config_maps::labels;
use crate::schedules::{Draft, SCHEDULE_LABEL};

/// The annotation that holds the schedule's summary.
pub(super) const SUMMARY: &str = "kale-rs/schedule";
/// Seconds for which a missed start is made up. With no limit, a CronJob would start a run as soon
/// as it is resumed, and a CronWorkflow would lose a start whenever its controller restarts.
const STARTING_DEADLINE: u32 = 600;
/// How many succeeded runs keep their pods, and how many failed runs. The store keeps every run.
const KEPT_RUNS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    CronJob,
    CronWorkflow,
}

impl Kind {
    pub fn of(engine: &str) -> Option<Kind> {
        [Kind::CronJob, Kind::CronWorkflow].into_iter().find(|kind| kind.engine() == engine)
    }

    pub(super) fn engine(self) -> &'static str {
        match self {
            Kind::CronJob => "kubernetes",
            Kind::CronWorkflow => "argo",
        }
    }

    pub(super) fn resource(self) -> ApiResource {
        match self {
            Kind::CronJob => ApiResource::erase::<CronJob>(&()),
            Kind::CronWorkflow => resource("argoproj.io/v1alpha1", "CronWorkflow"),
        }
    }

    pub(super) fn run_resource(self) -> ApiResource {
        match self {
            Kind::CronJob => Kubernetes::resource(),
            Kind::CronWorkflow => Argo::resource(),
        }
    }

    /// The ConfigMaps that the schedule needs, and then its own object.
    pub fn objects(self, draft: &Draft<'_>) -> Result<Vec<Value>> {
        let (mut objects, mut spec) = match self {
            Kind::CronJob => cron_job(draft)?,
            Kind::CronWorkflow => (Vec::new(), cron_workflow(draft)?),
        };
        // A Job's claims last as long as the Job does.
        let holds_claims = self == Kind::CronJob && !kubernetes::claims(&draft.run("")).is_empty();
        let kept = if holds_claims { 1 } else { KEPT_RUNS };
        spec["concurrencyPolicy"] =
            if draft.request.may_overlap { "Allow" } else { "Forbid" }.into();
        spec["startingDeadlineSeconds"] = STARTING_DEADLINE.into();
        spec["successfulJobsHistoryLimit"] = kept.into();
        spec["failedJobsHistoryLimit"] = kept.into();
        spec["suspend"] = draft.is_paused().into();
        let (resource, summary) = (self.resource(), &draft.summary);
        objects.push(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {
                "name": summary.id,
                "labels": {SCHEDULE_LABEL: summary.id},
                "annotations": {SUMMARY: summary.to_text()},
            },
            "spec": spec,
        }));
        Ok(objects)
    }
}

/// A CronJob has no placeholder for a Job's name, so the run controller fills in the run's id.
fn cron_job(draft: &Draft<'_>) -> Result<(Vec<Value>, Value)> {
    let summary = &draft.summary;
    let placeholder = format!("{}-{}", summary.id, summary.revision);
    let run = draft.run(&placeholder);
    let repetition =
        Repetition { placeholder: placeholder.clone(), claims: kubernetes::claims(&run) };
    let mut run_spec = kubernetes::config_map(&run, Some(repetition))?;
    run_spec["metadata"]["labels"] = labels(summary);

    let mut job = Kubernetes::object(&run)?["spec"].take();
    let variables = &mut job["template"]["spec"]["containers"][0]["env"];
    let source = json!({"fieldRef": {"fieldPath": "metadata.labels['job-name']"}});
    let own_name = json!({"name": JOB_NAME_VARIABLE, "valueFrom": source});
    *variables = variables.as_array().into_iter().flatten().cloned().chain([own_name]).collect();
    let spec = json!({
        "schedule": summary.cron,
        "timeZone": summary.timezone,
        "jobTemplate": {"metadata": {"labels": labels(summary)}, "spec": job},
    });
    Ok((vec![run_spec], spec))
}

fn cron_workflow(draft: &Draft<'_>) -> Result<Value> {
    Ok(json!({
        "schedules": [draft.summary.cron],
        "timezone": draft.summary.timezone,
        "workflowMetadata": {"labels": labels(&draft.summary)},
        "workflowSpec": Argo::object(&draft.run("{{workflow.name}}"))?["spec"].take(),
    }))
}
