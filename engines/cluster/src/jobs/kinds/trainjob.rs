//! Kubeflow Trainer's TrainJob.
//!
//! A TrainJob takes its pod template from a runtime, and can change only some fields, through an
//! API that differs between versions. So each job creates its own TrainingRuntime, unless the job
//! is configured to use an installed runtime.

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::{Compute, Kind, Result};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Driver, Facts, JobTemplate, Member, Parts, TrainJob, Variables, indexed};
use crate::access::Permission;
use crate::jobs::json::container;

/// The runtime that Trainer ships for PyTorch.
const STOCK_RUNTIME: &str = "torch-distributed";
/// The name of the runtime's job, and of its container.
pub(super) const NODE: &str = "node";

impl Driver for TrainJob {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::TrainJob,
            article: "a",
            api: ["trainer.kubeflow.org/v1alpha1", "TrainJob"],
            operator: "Kubeflow Trainer",
            container: NODE,
            port: 29500,
            selector: "jobset.sigs.k8s.io/jobset-name=",
            suspend: "/suspend",
            inner_job: Some("-node-0"),
        }
    }

    fn parts(&self, job: &JobTemplate) -> Result<Parts> {
        let (mut template, name) = (job.template.clone(), &job.name);
        job.set_script_env(
            &mut template,
            &format!("{name}-{NODE}-0-0.{name}"),
            &indexed::index_field(),
        );
        let trainer = json!({
            "image": container(&mut template)["image"],
            "numNodes": job.compute.pods(),
            "numProcPerNode": job.compute.workers_per_pod(),
        });
        if let Some(runtime) = &job.compute.runtime {
            let mut spec = json!({"runtimeRef": {"name": runtime}, "trainer": trainer});
            job.trainer.apply(template, &mut spec, runtime)?;
            return Ok(Parts { spec, ..Parts::default() });
        }
        let labels = json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"});
        let nodes =
            json!({"metadata": {"labels": labels}, "spec": indexed::job_spec(job, template)});
        let runtime = json!({
            "apiVersion": self.facts().resource().api_version,
            "kind": "TrainingRuntime",
            "spec": {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": job_set(nodes)},
        });
        let spec =
            json!({"runtimeRef": {"kind": "TrainingRuntime", "name": name}, "trainer": trainer});
        Ok(Parts { before: Some(runtime), spec, after: None })
    }

    fn also_needs(&self, compute: &Compute) -> Vec<Permission> {
        let verbs = ["create", "patch"].into_iter().filter(|_| compute.runtime.is_none());
        let group = self.facts().resource().group;
        verbs.map(|verb| Permission::new(&group, "trainingruntimes", verb)).collect()
    }

    /// Kubeflow's own roles let a user read runtimes, but not create them.
    fn do_without_before(&self, job: &mut JobTemplate) -> Option<String> {
        job.compute.runtime = Some(STOCK_RUNTIME.into());
        Some(format!("may not bring its own TrainingRuntime, so it uses {STOCK_RUNTIME}"))
    }

    /// Trainer's webhook looks for the runtime in a cache, which may lag.
    fn misses_before(&self, refusal: &str) -> bool {
        refusal.contains("must be created before")
    }

    fn members(&self, pods: usize) -> Vec<Member> {
        Member::numbered(NODE, pods).collect()
    }

    fn member_of(&self, pod: &Pod) -> Option<Member> {
        let role = pod.labels().get("jobset.sigs.k8s.io/replicatedjob-name")?.clone();
        Some(Member { role, index: indexed::index_of(pod).unwrap_or(0) })
    }

    fn pods_in(&self, spec: &Value) -> usize {
        spec["trainer"]["numNodes"].as_u64().unwrap_or(1) as usize
    }

    fn host_rank(&self, _: &str, variable: Variables<'_>) -> Option<(usize, String)> {
        Some((variable("PET_NODE_RANK")?.parse().ok()?, variable("PET_MASTER_ADDR")?))
    }
}

pub(super) fn job_set(nodes: Value) -> Value {
    json!({"spec": {"replicatedJobs": [{"name": NODE, "template": nodes}]}})
}
