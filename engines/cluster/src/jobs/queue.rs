//! Explains why a job is suspended: by Kueue, or by a user.

use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use super::object::Object;
use crate::api::{code, once, resource};

pub(super) const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// The versions of Kueue's API, the newest first.
pub const KUEUE_VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

/// For a suspended job, the reason as a phrase that follows "rank N". Suspension has no timeout.
pub(super) async fn holding(object: &Object, job: &DynamicObject) -> Option<String> {
    let kind = object.facts.kind;
    job.data["spec"].pointer(object.facts.suspend).filter(|switch| **switch == true)?;
    let Some(queue) = job.labels().get(QUEUE_LABEL) else {
        return Some(format!("has no pod: its {kind} is suspended"));
    };
    let why = kueue_reason(object, job).await.map(|why| format!(": {why}")).unwrap_or_default();
    Some(format!("has no pod: its {kind} waits in the queue {queue}{why}"))
}

/// Kueue records why a job is not admitted in the job's Workload.
async fn kueue_reason(object: &Object, job: &DynamicObject) -> Option<String> {
    let of_job = ListParams::default().labels(&format!("kueue.x-k8s.io/job-uid={}", job.uid()?));
    for version in KUEUE_VERSIONS {
        let (client, kind) =
            (object.client.clone(), resource(&format!("kueue.x-k8s.io/{version}"), "Workload"));
        let api = Api::<DynamicObject>::namespaced_with(client, &object.namespace, &kind);
        let workloads = match once(api.list(&of_job)).await {
            Err(error) if code(&error) == Some(404) => continue,
            workloads => workloads.ok()?.items,
        };
        let Some(workload) = workloads.first() else {
            return Some("Kueue has not taken it up".into());
        };
        let mut conditions = workload.data["status"]["conditions"].as_array()?.iter();
        let unmet = conditions.find(|each| {
            each["status"] == "False"
                && (each["type"] == "QuotaReserved" || each["type"] == "Admitted")
        })?;
        return unmet["message"].as_str().map(String::from);
    }
    Some("this cluster has no Kueue".into())
}
