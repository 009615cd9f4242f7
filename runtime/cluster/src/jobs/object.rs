//! A job's object in Kubernetes: its names, its pods, and its end.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::{Place, Record};
use kale_jobs::{Error, Result};
use kube::api::{DeleteParams, DynamicObject, ListParams, ObjectList};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cannot;
use super::kinds::{self, Driver, Facts, Member};
use crate::api::{changed, code, retry};
use crate::pods::read_log;

/// The label of a job's objects and pods, which holds the object's name.
pub(super) const JOB_LABEL: &str = "kale-rs/job";
/// The label of a job's object that holds its run's id. The label of steps would make it one.
pub(super) const JOB_OF_RUN_LABEL: &str = "kale-rs/job-of-run";
const NAME_ANNOTATION: &str = "kale-rs/job-name";
/// Its name holds the version of its format.
const SHAPE_ANNOTATION: &str = "kale-rs/job-shape.v1";
/// The longest name that leaves room for what any controller appends, within a host's 63 characters.
const LONGEST_NAME: usize = 39;
/// How long deleted workers are waited for. Those on a lost node never go.
const DEPARTURE: Duration = Duration::from_secs(90);

/// The name of an object for the job `job`, which ends in `unique`.
pub(super) fn name(job: &str, unique: &str) -> String {
    let lower = job.to_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-");
    if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
        stem.insert_str(0, "job-");
    }
    stem.truncate(LONGEST_NAME - 9);
    format!("{}-{unique}", stem.trim_end_matches('-'))
}

/// `job` itself if every kind can have that name. Otherwise one that no other job's name gives.
pub(super) fn fixed_name(job: &str) -> String {
    let is_fit = job.len() <= LONGEST_NAME
        && job.starts_with(|c: char| c.is_ascii_lowercase())
        && !job.ends_with('-')
        && job.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if is_fit { job.into() } else { name(job, &format!("{:08x}", crc32fast::hash(job.as_bytes()))) }
}

/// What a job's annotations say to whoever has no store.
#[derive(Clone, Debug)]
pub(super) struct Label {
    /// The name that its user knows it by.
    pub name: String,
    pub shape: Shape,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Shape {
    pub workers_per_pod: usize,
    pub restarts: usize,
    pub is_ready_made: bool,
    /// When it was asked for, in milliseconds since 1970. This tells it from an earlier namesake.
    pub started: u64,
}

impl Label {
    pub fn of_record(job: &Record) -> Label {
        let (restarts, started, is_ready_made) = (job.restarts, job.started, job.command.is_some());
        let workers_per_pod = job.compute.workers_per_pod();
        Label {
            name: job.name.clone(),
            shape: Shape { workers_per_pod, restarts, is_ready_made, started },
        }
    }

    /// It is `None` for a job that others have created.
    pub fn of_object(object: &DynamicObject) -> Option<Label> {
        let name = object.annotations().get(NAME_ANNOTATION)?.clone();
        let shape = object.annotations().get(SHAPE_ANNOTATION);
        let plain = Shape { workers_per_pod: 1, restarts: 0, is_ready_made: false, started: 0 };
        let shape = shape.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(plain);
        Some(Label { name, shape })
    }

    pub fn annotations(&self) -> Value {
        json!({NAME_ANNOTATION: self.name, SHAPE_ANNOTATION: json!(self.shape).to_string()})
    }
}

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
    /// It is `None` for a job that others have created.
    pub shape: Option<Shape>,
}

impl Object {
    pub fn at(client: &Client, place: &Place, shape: Option<Shape>) -> Result<Object> {
        let (Place { kind, address, hosts, carriers, .. }, client) =
            (place.clone(), client.clone());
        let (namespace, name) = (address.split_once('/'))
            .ok_or_else(|| Error::new(format!("`{address}` is not the address of a {kind}")))?;
        let (namespace, name, driver) = (namespace.into(), name.into(), kinds::driver(kind)?);
        let members = driver.members(if place.is_launched() { carriers } else { hosts });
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

    /// Whether a pod that is lost has a replacement that goes on with its work.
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
        let birth = |pod: &&Pod| pod.creation_timestamp().map(|time| time.0);
        if self.replaces_pods() { own.max_by_key(birth) } else { own.min_by_key(birth) }
    }

    /// The container that does a pod's work. Only some kinds prescribe its name.
    pub fn container<'a>(&self, pod: &'a Pod) -> &'a str {
        let mut names = pod.spec.iter().flat_map(|spec| &spec.containers).map(|it| &*it.name);
        names
            .clone()
            .find(|name| *name == self.facts.container)
            .or(names.next())
            .unwrap_or_default()
    }

    /// What the lines of a pod start with, where no supervisor has marked them. It is `None` for a
    /// pod whose workers' lines are in their launcher's log.
    pub fn mark(&self, pod: &Pod) -> Option<String> {
        let member = self.driver.member_of(pod)?;
        if self.is_launched() {
            return member.leads().then(String::new);
        }
        let Some(shape) = &self.shape else { return Some(format!("[{member}] ")) };
        let rank = self.members.iter().position(|own| *own == member)? * shape.workers_per_pod;
        Some(if shape.is_ready_made { kale_jobs::backend::mark(rank) } else { String::new() })
    }

    /// The marked lines that a pod has printed so far.
    pub async fn log(&self, pod: &Pod) -> Result<Vec<String>> {
        let (name, mut lines) = (pod.name_any(), Vec::new());
        if let Some(mark) = self.mark(pod) {
            let keep = |line| lines.push(format!("{mark}{line}"));
            let read = read_log(&self.pod_api(), &name, self.container(pod), keep).await;
            read.map_err(cannot(format!("read the log of {name}")))?;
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

/// The message of the condition `kind` of a job or a run, if that holds. A job can have both
/// `Succeeded` and `Failed`, and its last condition need not be its outcome.
pub(super) fn condition<'a>(object: &'a DynamicObject, kind: &str) -> Option<&'a str> {
    let mut conditions = object.data["status"]["conditions"].as_array()?.iter();
    let holding = conditions.find(|each| each["type"] == kind && each["status"] == "True")?;
    Some(holding["message"].as_str().unwrap_or_default())
}

/// What a job's controller says of its end: nothing yet, success, or why it has failed.
pub(super) fn outcome(job: &DynamicObject) -> Option<Result<(), &str>> {
    let failure = condition(job, "Failed").or(condition(job, "FailureTarget"));
    failure.map(Err).or(condition(job, "Succeeded").or(condition(job, "Complete")).map(|_| Ok(())))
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

    #[test]
    fn names_that_are_shortened_stay_apart() {
        assert_eq!(fixed_name("mnist-2"), "mnist-2");
        let [first, second] = ["1", "2"].map(|end| fixed_name(&("a".repeat(70) + end)));
        assert_ne!(first, second);
        assert_eq!(first.len(), LONGEST_NAME);
        assert_ne!(fixed_name("a_b"), fixed_name("a.b"));
    }
}
