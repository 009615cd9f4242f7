//! What the kinds of the Training Operator and of mpi-operator have in common.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{JobTemplate, Member};

pub(super) const TRAINING_OPERATOR: &str = "Kubeflow's Training Operator";
pub(super) const INDEX_LABEL: &str = "training.kubeflow.org/replica-index";
const ROLE_LABELS: [&str; 2] =
    ["training.kubeflow.org/replica-type", "training.kubeflow.org/job-role"];

/// The restart policy `ExitCode` replaces only pods that a signal has terminated.
pub(super) fn replicas(job: &JobTemplate, count: usize, template: &Value) -> Value {
    let policy = if job.restarts > 0 { "ExitCode" } else { "Never" };
    json!({"replicas": count, "restartPolicy": policy, "template": template})
}

/// No `backoffLimit` is set: with one, operators before 1.9.4 delete a failed job's pods and logs.
pub(super) fn run_policy(job: &JobTemplate, pods_to_clean: &str) -> Value {
    job.with_time_to_live(json!({"cleanPodPolicy": pods_to_clean}))
}

pub(super) fn member_of(pod: &Pod) -> Option<Member> {
    let role = ROLE_LABELS.iter().find_map(|label| pod.labels().get(*label))?.to_lowercase();
    // The index comes from the pod's name, since a launcher that is also a worker shifts the other
    // pods' index labels.
    let index =
        if role == "launcher" { 0 } else { pod.name_any().rsplit('-').next()?.parse().ok()? };
    Some(Member { role, index })
}

/// The number of pods of all roles but the launcher's.
pub(super) fn pods_in(roles: &Value) -> usize {
    let roles = roles.as_object().into_iter().flatten();
    let roles = roles.filter(|(role, _)| !role.eq_ignore_ascii_case("launcher"));
    roles.map(|(_, role)| role["replicas"].as_u64().unwrap_or(1) as usize).sum()
}
