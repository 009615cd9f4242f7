//! The Training Operator's PyTorchJob. Its master is host 0, and its worker N is host N + 1.

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::{Kind, Result};
use kale_pod::conventions::WAIT_FOR_DNS_MODE;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Driver, Facts, JobTemplate, Member, Parts, PyTorchJob, Variables, replicas};
use crate::jobs::json::push_agent_container;

/// Marks the pods of a job whose worker N is host N.
const NO_MASTER_LABEL: &str = "kale-rs/no-master";

impl Driver for PyTorchJob {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::PyTorchJob,
            article: "a",
            api: ["kubeflow.org/v1", "PyTorchJob"],
            operator: replicas::TRAINING_OPERATOR,
            container: "pytorch",
            port: 23456,
            selector: "training.kubeflow.org/operator-name=pytorchjob-controller,training.kubeflow.org/job-name=",
            suspend: "/runPolicy/suspend",
            inner_job: None,
        }
    }

    fn parts(&self, job: &JobTemplate) -> Result<Parts> {
        let template = job.template_with_port("pytorchjob-port");
        let roles = match job.admission.is_restricted {
            true => without_master(job, template),
            false => with_master(job, template),
        };
        // The job succeeds when its master does. Cleanup would then kill unfinished workers.
        let mut spec =
            json!({"runPolicy": replicas::run_policy(job, "None"), "pytorchReplicaSpecs": roles});
        if job.is_ready_made {
            spec["nprocPerNode"] = job.compute.workers_per_pod().to_string().into();
        }
        Ok(Parts { spec, ..Parts::default() })
    }

    fn members(&self, pods: usize) -> Vec<Member> {
        Member::numbered("master", 1).chain(Member::numbered("worker", pods)).take(pods).collect()
    }

    fn member_of(&self, pod: &Pod) -> Option<Member> {
        let member = replicas::member_of(pod)?;
        match pod.labels().contains_key(NO_MASTER_LABEL) {
            true => self.members(member.index + 1).pop(),
            false => Some(member),
        }
    }

    fn pods_in(&self, spec: &Value) -> usize {
        replicas::pods_in(&spec["pytorchReplicaSpecs"])
    }

    fn host_rank(&self, _: &str, variable: Variables<'_>) -> Option<(usize, String)> {
        Some((variable("RANK")?.parse().ok()?, variable("MASTER_ADDR")?))
    }
}

fn with_master(job: &JobTemplate, template: Value) -> Value {
    let mut roles = json!({"Master": replicas::replicas(job, 1, &template)});
    if job.compute.pods() > 1 {
        let template = awaiting_master(job, template);
        roles["Worker"] = replicas::replicas(job, job.compute.pods() - 1, &template);
    }
    roles
}

/// Pod Security `restricted` refuses the init container that the operator adds where a job has a
/// master. So the first worker takes the master's place.
fn without_master(job: &JobTemplate, mut template: Value) -> Value {
    let index = format!("metadata.labels['{}']", replicas::INDEX_LABEL);
    job.set_torch_env(&mut template, &format!("{}-worker-0", job.name), &index);
    template["metadata"]["labels"][NO_MASTER_LABEL] = "true".into();
    json!({"Worker": replicas::replicas(job, job.compute.pods(), &template)})
}

/// The operator's own init container fails a worker whose master has not started within 200 s, and
/// a new node or a large image can take longer. So an earlier init container runs the agent to
/// wait for the master. A ready-made image does not contain the agent, so it cannot wait.
fn awaiting_master(job: &JobTemplate, mut template: Value) -> Value {
    if !job.is_ready_made {
        let master = format!("{}-master-0", job.name);
        push_agent_container(&mut template, "kale-wait-for-master", &[WAIT_FOR_DNS_MODE, &master]);
    }
    template
}
