//! A job's Kubernetes object: its pods, its outcome and its deletion.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::Place;
use kale_jobs::{Error, Result};
use kube::api::{DeleteParams, DynamicObject, ListParams, ObjectList};
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;

use super::cannot;
use super::kinds::{self, Driver, Facts, Member};
use super::label::Shape;
use crate::api::{changed, retry, unless_gone};
use crate::pods::{read_log, release};

/// How long to wait for deleted pods to disappear. Pods on a lost node never do.
const DELETION_TIMEOUT: Duration = Duration::from_secs(90);

/// The object of one job, which need not exist.
#[derive(Clone)]
pub(super) struct Object {
    pub client: Client,
    pub driver: &'static dyn Driver,
    pub facts: Facts,
    pub namespace: String,
    pub name: String,
    /// The number of hosts, which come first among the members.
    pub hosts: usize,
    pub members: Vec<Member>,
    /// `None` for a job that kale-rs did not create.
    pub shape: Option<Shape>,
}

impl Object {
    pub fn at(client: &Client, place: &Place, shape: Option<Shape>) -> Result<Object> {
        let (Place { kind, address, hosts, mpi_worker_pods, .. }, client) =
            (place.clone(), client.clone());
        let (namespace, name) = (address.split_once('/'))
            .ok_or_else(|| Error::new(format!("`{address}` is not the address of a {kind}")))?;
        let (namespace, name, driver) = (namespace.into(), name.into(), kinds::driver(kind)?);
        let members = driver.members(if place.is_launched() { mpi_worker_pods } else { hosts });
        Ok(Object { client, driver, facts: driver.facts(), namespace, name, hosts, members, shape })
    }

    pub fn pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn selector(&self) -> String {
        format!("{}{}", self.facts.selector, self.name)
    }

    fn api(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &self.facts.resource())
    }

    pub fn action(&self, verb: &str) -> String {
        format!("{verb} the {} {}", self.facts.kind, self.name)
    }

    pub fn is_launched(&self) -> bool {
        self.members.len() > self.hosts
    }

    /// Whether a lost pod gets a replacement that continues its work.
    pub fn replaces_pods(&self) -> bool {
        self.shape.as_ref().is_none_or(|shape| shape.restarts > 0)
    }

    pub async fn get(&self) -> Result<Option<DynamicObject>> {
        let api = self.api();
        retry(|| api.get_opt(&self.name)).await.map_err(cannot(self.action("read")))
    }

    pub async fn pods(&self) -> Result<ObjectList<Pod>> {
        let (api, params) = (self.pod_api(), ListParams::default().labels(&self.selector()));
        retry(|| api.list(&params)).await.map_err(cannot(self.action("list the pods of")))
    }

    /// The pod that counts as `member`. Unless the job restarts, a replacement starts no worker.
    pub fn pod_of<'a>(&self, member: &Member, pods: &'a [Pod]) -> Option<&'a Pod> {
        let own = pods.iter().filter(|pod| self.driver.member_of(pod).as_ref() == Some(member));
        let creation = |pod: &&Pod| pod.creation_timestamp().map(|time| time.0);
        if self.replaces_pods() { own.max_by_key(creation) } else { own.min_by_key(creation) }
    }

    /// The name of a pod's main container. Only some kinds prescribe this name.
    pub fn container<'a>(&self, pod: &'a Pod) -> &'a str {
        let mut names = pod.spec.iter().flat_map(|spec| &spec.containers).map(|it| &*it.name);
        let first = names.clone().next().unwrap_or_default();
        names.find(|name| *name == self.facts.container).unwrap_or(first)
    }

    /// The prefix for a pod's lines, which is empty if a supervisor has already added one. Returns
    /// `None` for a pod whose workers' lines are in the launcher's log.
    pub fn mark(&self, pod: &Pod) -> Option<String> {
        let member = self.driver.member_of(pod)?;
        if self.is_launched() {
            return member.leads().then(String::new);
        }
        let Some(shape) = &self.shape else { return Some(format!("[{member}] ")) };
        let rank = self.members.iter().position(|own| *own == member)? * shape.workers_per_pod;
        Some(if shape.is_ready_made { kale_jobs::log::mark(rank) } else { String::new() })
    }

    /// The lines that a pod has printed so far, with their prefix.
    pub async fn log(&self, pod: &Pod) -> Result<Vec<String>> {
        let (name, mut lines) = (pod.name_any(), Vec::new());
        if let Some(mark) = self.mark(pod) {
            let keep = |line| lines.push(format!("{mark}{line}"));
            let read = read_log(&self.pod_api(), &name, self.container(pod), keep).await;
            read.map_err(cannot(format!("read the log of {name}")))?;
        }
        Ok(lines)
    }

    /// Deletes the job if it exists and, with `wait`, waits for its pods to be removed.
    pub async fn delete(&self, wait: bool) -> Result<()> {
        // Without a propagation policy, a batch Job's pods would be left running.
        let (api, params) = (self.api(), DeleteParams::background());
        let deleted = retry(|| api.delete(&self.name, &params)).await;
        unless_gone(deleted).map_err(cannot(self.action("delete")))?;
        let asked = Instant::now();
        while wait && asked.elapsed() < DELETION_TIMEOUT {
            let pods = self.pods().await?;
            if pods.items.is_empty() {
                break;
            }
            for pod in &pods.items {
                release(&self.client, pod, self.container(pod)).await;
            }
            let version = pods.metadata.resource_version.unwrap_or_default();
            changed(&self.pod_api(), &self.selector(), &version, Duration::from_secs(5)).await;
        }
        Ok(())
    }
}

/// The message of the condition `kind` of a job or a run, if the condition is true. A job can have
/// both `Succeeded` and `Failed`, and its last condition need not be its outcome.
pub(super) fn condition<'a>(object: &'a DynamicObject, kind: &str) -> Option<&'a str> {
    let mut conditions = object.data["status"]["conditions"].as_array()?.iter();
    let holding = conditions.find(|each| each["type"] == kind && each["status"] == "True")?;
    Some(holding["message"].as_str().unwrap_or_default())
}

/// The outcome that a job's controller reports: none yet, success, or the reason for a failure.
pub(super) fn outcome(job: &DynamicObject) -> Option<Result<(), &str>> {
    let failure = condition(job, "Failed").or(condition(job, "FailureTarget"));
    failure.map(Err).or(condition(job, "Succeeded").or(condition(job, "Complete")).map(|_| Ok(())))
}
