//! The Kubernetes object that represents a run. The run's jobs must not outlive this object.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kale_jobs::Result;
use kube::api::DynamicObject;
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};

use super::cannot;
use super::object::condition;
use crate::api::{explain, resource, retry};

/// The environment variable that holds a worker pod's [`Owner`], as JSON.
pub(super) const VARIABLE: &str = "KALE_RUN_OWNER";
const INTERVAL: Duration = Duration::from_secs(5);

/// An owner reference: to a Workflow, which is also what KFP runs, or to a batch Job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// The run of the step in `pod`: its Workflow, or the outermost Job that owns the pod.
    pub async fn of(client: &Client, pod: &Pod) -> Result<Option<Owner>> {
        let Some(mut owner) = Owner::among(pod.owner_references()) else { return Ok(None) };
        loop {
            let object = match owner.get(client).await {
                Ok(object) => object,
                Err(error) if owner.kind == "Workflow" => {
                    let why = explain(&error, "read this run's Workflow");
                    eprintln!("warning: workers will keep running if the run is terminated: {why}");
                    return Ok(Some(owner));
                }
                Err(error) => return Err(cannot("find this step's run")(error)),
            };
            match object.and_then(|object| Owner::among(object.owner_references())) {
                Some(outer) if owner.kind == "Job" && outer.uid != owner.uid => owner = outer,
                _ => return Ok(Some(owner)),
            }
        }
    }

    /// Returns once the run has ended. API errors are ignored, since they must not stop training.
    pub async fn await_end(&self, client: &Client) {
        while !self.get(client).await.is_ok_and(|object| self.has_ended(object.as_ref())) {
            tokio::time::sleep(INTERVAL).await;
        }
    }

    fn among(references: &[OwnerReference]) -> Option<Owner> {
        let found = references.iter().find(|each| matches!(&*each.kind, "Workflow" | "Job"))?;
        let OwnerReference { api_version, kind, name, uid, .. } = found.clone();
        Some(Owner { api_version, kind, name, uid })
    }

    async fn get(&self, client: &Client) -> kube::Result<Option<DynamicObject>> {
        let resource = resource(&self.api_version, &self.kind);
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &resource);
        retry(|| api.get_opt(&self.name)).await
    }

    fn has_ended(&self, object: Option<&DynamicObject>) -> bool {
        let Some(run) = object.filter(|run| run.uid().as_ref() == Some(&self.uid)) else {
            return true;
        };
        let (spec, status) = (&run.data["spec"], &run.data["status"]);
        run.metadata.deletion_timestamp.is_some()
            || matches!(status["phase"].as_str(), Some("Succeeded" | "Failed" | "Error"))
            || spec["shutdown"].as_str().is_some_and(|strategy| !strategy.is_empty())
            // This is how KFP terminates a run.
            || spec["activeDeadlineSeconds"] == 0
            || ["Complete", "Failed"].iter().any(|kind| condition(run, kind).is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_way_in_which_a_run_ends_is_seen() {
        let (api_version, kind, name) = Default::default();
        let owner = Owner { api_version, kind, name, uid: "1".into() };
        let ended = |mut run: Value| {
            run.as_object_mut().unwrap().entry("metadata").or_insert(json!({"uid": "1"}));
            owner.has_ended(Some(&serde_json::from_value(run).unwrap()))
        };
        let holds =
            |status| json!({"status": {"conditions": [{"type": "Failed", "status": status}]}});
        assert!(!ended(json!({"spec": {"shutdown": ""}, "status": {"phase": "Running"}})));
        assert!(!ended(holds("False")));
        assert!(ended(holds("True")));
        assert!(ended(json!({"status": {"phase": "Error"}})));
        assert!(ended(json!({"spec": {"shutdown": "Terminate"}})));
        assert!(ended(json!({"spec": {"activeDeadlineSeconds": 0}})));
        assert!(ended(json!({"metadata": {"uid": "2"}})));
        assert!(owner.has_ended(None));
    }
}
