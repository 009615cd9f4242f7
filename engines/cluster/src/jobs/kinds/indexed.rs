//! Kubernetes' own Indexed Job, with a headless Service that gives its pods DNS names.

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::INTERRUPTED;
use kale_jobs::{Compute, Kind, Result};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{Driver, Facts, Indexed, JobTemplate, Member, Parts, Variables};
use crate::access::Permission;
use crate::jobs::label::JOB_LABEL;

const INDEX_ANNOTATION: &str = "batch.kubernetes.io/job-completion-index";

impl Driver for Indexed {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::Indexed,
            article: "an",
            api: ["batch/v1", "Job"],
            operator: "Kubernetes",
            container: "worker",
            port: 2222,
            selector: "job-name=",
            suspend: "/suspend",
            inner_job: None,
        }
    }

    fn parts(&self, job: &JobTemplate) -> Result<Parts> {
        let mut template = job.template_with_port("tcp-workers");
        template["spec"]["subdomain"] = job.name.clone().into();
        job.set_torch_env(&mut template, &leader(&job.name), &index_field());
        let mut spec = job.with_time_to_live(job_spec(job, template));
        spec["completionMode"] = "Indexed".into();
        spec["completions"] = job.compute.pods().into();
        spec["parallelism"] = job.compute.pods().into();
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": true,
                "selector": {JOB_LABEL: job.name},
                "ports": [{"name": "tcp-workers", "port": self.facts().port}],
            },
        });
        Ok(Parts { before: None, spec, after: Some(service) })
    }

    fn also_needs(&self, _: &Compute) -> Vec<Permission> {
        vec![Permission::new("", "services", "create")]
    }

    fn member_of(&self, pod: &Pod) -> Option<Member> {
        Some(Member { role: "worker".into(), index: index_of(pod)? })
    }

    /// Most batch Jobs are not training jobs: they may be steps, or parts of a job of another kind.
    fn is_job(&self, job: &DynamicObject) -> bool {
        job.data["spec"]["completionMode"] == "Indexed"
            && !job.labels().contains_key("jobset.sigs.k8s.io/jobset-name")
    }

    fn pods_in(&self, spec: &Value) -> usize {
        spec["completions"].as_u64().unwrap_or(1) as usize
    }

    fn host_rank(&self, job: &str, variable: Variables<'_>) -> Option<(usize, String)> {
        Some((variable("JOB_COMPLETION_INDEX")?.parse().ok()?, leader(job)))
    }
}

fn leader(job: &str) -> String {
    format!("{job}-0.{job}")
}

pub(super) fn index_field() -> String {
    format!("metadata.annotations['{INDEX_ANNOTATION}']")
}

pub(super) fn index_of(pod: &Pod) -> Option<usize> {
    pod.annotations().get(INDEX_ANNOTATION)?.parse().ok()
}

/// The `spec` of a batch Job, which replaces only a lost pod, and only if the job may restart.
pub(super) fn job_spec(job: &JobTemplate, mut template: Value) -> Value {
    template["spec"]["restartPolicy"] = "Never".into();
    let mut spec = json!({"backoffLimit": job.restarts * job.compute.pods(), "template": template});
    if job.restarts > 0 {
        let codes = json!({"containerName": job.facts.container, "operator": "In", "values": [1, INTERRUPTED]});
        spec["podFailurePolicy"] = json!({"rules": [{"action": "FailJob", "onExitCodes": codes}]});
    }
    spec
}
