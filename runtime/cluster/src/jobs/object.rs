//! A job's object in Kubernetes: creating it, reading it and deleting it.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, Service};
use kale_jobs::backend::{Place, Record};
use kale_jobs::{Error, Kind, Result};
use kube::api::{DeleteParams, DynamicObject, ListParams, ObjectList, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::owner::Owner;
use super::{cannot, kinds};
use crate::api::{changed, code, retry};
use crate::pods::read_log;

/// The label of a job's object, pods and service, which holds the object's name.
pub(super) const JOB_LABEL: &str = "kale-rs/job";
/// The label of a job's object that holds its run's id. The label of steps would make it one.
pub(super) const RUN_LABEL: &str = "kale-rs/job-of-run";
/// The annotation that holds the name by which the notebook knows the job.
pub(super) const NAME_ANNOTATION: &str = "kale-rs/job-name";
/// How long deleted workers are waited for. Those on a lost node never go.
const DEPARTURE: Duration = Duration::from_secs(90);

/// A name that leaves room for what controllers append, within the 63 characters of a host's.
pub(super) fn name(job: &str, unique: &str) -> String {
    let lower = job.to_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-");
    if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
        stem.insert_str(0, "job-");
    }
    stem.truncate(30);
    format!("{}-{unique}", stem.trim_end_matches('-'))
}

/// The object of one job, which need not exist.
#[derive(Clone)]
pub(super) struct Object {
    pub client: Client,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub hosts: usize,
}

impl Object {
    pub fn at(client: &Client, place: &Place) -> Result<Object> {
        let Place { kind, address, hosts, .. } = place.clone();
        let (namespace, name) = (address.split_once('/'))
            .ok_or_else(|| Error::new(format!("`{address}` is not the address of a {kind}")))?;
        let (namespace, name) = (namespace.into(), name.into());
        Ok(Object { client: client.clone(), kind, namespace, name, hosts })
    }

    pub fn pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn selector(&self) -> String {
        format!("{JOB_LABEL}={}", self.name)
    }

    fn api(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &kinds::resource(self.kind))
    }

    fn services(&self) -> Api<Service> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn action(&self, verb: &str) -> String {
        format!("{verb} the {} {}", self.kind, self.name)
    }

    pub async fn create(
        &self,
        job: &Record,
        template: PodTemplateSpec,
        owner: Option<&Owner>,
    ) -> Result<()> {
        let resource = kinds::resource(self.kind);
        let object = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {
                "name": self.name,
                "labels": {JOB_LABEL: self.name, RUN_LABEL: job.run},
                "annotations": {NAME_ANNOTATION: job.name},
                "ownerReferences": Vec::from_iter(owner),
            },
            "spec": kinds::spec(self.kind, &self.name, self.hosts, template),
        });
        create_once(&self.api(), object).await.map_err(cannot(self.action("create")))?;
        if self.kind != Kind::Indexed {
            return Ok(());
        }
        // Only the Training Operator gives its pods names in DNS.
        let gone = || Error::new(format!("the {} {} was deleted at once", self.kind, self.name));
        let uid = self.get().await?.and_then(|made| made.uid()).ok_or_else(gone)?;
        let (api_version, kind, name) = (resource.api_version, resource.kind, self.name.clone());
        let service = json!({
            "metadata": {
                "name": self.name,
                "labels": {JOB_LABEL: self.name},
                "ownerReferences": [Owner { api_version, kind, name, uid }],
            },
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": true,
                "selector": {JOB_LABEL: self.name},
                "ports": [{"name": "tcp-workers", "port": kinds::PORT}],
            },
        });
        create_once(&self.services(), service).await.map_err(cannot("create the workers' service"))
    }

    pub async fn get(&self) -> Result<Option<DynamicObject>> {
        let api = self.api();
        retry(|| api.get_opt(&self.name)).await.map_err(cannot(self.action("read")))
    }

    pub async fn pods(&self) -> Result<ObjectList<Pod>> {
        let (api, params) = (self.pod_api(), ListParams::default().labels(&self.selector()));
        retry(|| api.list(&params)).await.map_err(cannot(self.action("list the pods of")))
    }

    /// The oldest pod of `host`. Any other is a replacement, which starts no worker.
    pub fn pod_of<'a>(&self, host: usize, pods: &'a [Pod]) -> Option<&'a Pod> {
        let own = pods.iter().filter(|pod| kinds::index(self.kind, pod) == Some(host));
        own.min_by_key(|pod| pod.creation_timestamp().map(|time| time.0))
    }

    pub async fn log(&self, host: usize) -> Result<Vec<String>> {
        let (pods, mut lines) = (self.pods().await?, Vec::new());
        if let Some(name) = self.pod_of(host, &pods.items).map(Pod::name_any) {
            read_log(&self.pod_api(), &name, kinds::container(self.kind), |line| lines.push(line))
                .await
                .map_err(cannot(format!("read the log of {name}")))?;
        }
        Ok(lines)
    }

    /// Deletes the job if it is there and, with `wait`, waits for its pods to go.
    pub async fn delete(&self, wait: bool) -> Result<()> {
        // Without a policy, a batch Job's pods would be left running.
        let (api, params) = (self.api(), DeleteParams::background());
        match retry(|| api.delete(&self.name, &params)).await {
            Err(error) if code(&error) == Some(404) => {}
            deleted => drop(deleted.map_err(cannot(self.action("delete")))?),
        }
        let asked = Instant::now();
        while wait && asked.elapsed() < DEPARTURE {
            let pods = self.pods().await?;
            if pods.items.is_empty() {
                break;
            }
            let version = pods.metadata.resource_version.unwrap_or_default();
            changed(&self.pod_api(), &self.selector(), &version, Duration::from_secs(5)).await;
        }
        Ok(())
    }
}

/// No other object has this name, so one that exists is from a call whose answer was lost.
async fn create_once<K>(api: &Api<K>, object: Value) -> kube::Result<()>
where
    K: Clone + DeserializeOwned + Serialize + std::fmt::Debug,
{
    let object: K = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
    let params = PostParams::default();
    match retry(|| api.create(&params, &object)).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => created.map(drop),
    }
}

/// The message of the condition `kind` of a job or a run, if that holds. A job can have both
/// `Succeeded` and `Failed`, and its last condition need not be its outcome.
pub(super) fn condition<'a>(object: &'a DynamicObject, kind: &str) -> Option<&'a str> {
    let mut conditions = object.data["status"]["conditions"].as_array()?.iter();
    let holding = conditions.find(|each| each["type"] == kind && each["status"] == "True")?;
    Some(holding["message"].as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_of_a_job_gives_a_name_of_a_host() {
        assert_eq!(name("model_training", "01"), "model-training-01");
        assert_eq!(name("2nd Try!", "01"), "job-2nd-try-01");
        assert_eq!(name("训练", "01"), "job-01");
        assert_eq!(name(&"ab_".repeat(40), "01"), "ab-".repeat(10) + "01");
    }
}
