//! Derives the state of a job's members from its object and its pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kale_jobs::Result;
use kale_jobs::backend::{Host, INTERRUPTED};
use kale_pod::admission::is_final_refusal;
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::kinds::Member;
use super::object::{Object, outcome};
use super::queue;
use crate::api::changed;
use crate::clock::{self, age};
use crate::pods::{
    self, QUIET_START, REMOVED, StartTimeouts, current_warning, exit_code, has_phase, stuck,
};

/// The longest time between snapshots. New events and timeouts do not trigger the pod watch.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The lowest exit code of a container that a signal has terminated.
const SIGNALLED: i32 = 128;
/// The operator delays a PyTorchJob's workers until they find their master still running.
const TOO_LATE: &str = "has not started, and may never: rank 0 has ended without waiting for it";

pub(super) struct Snapshot {
    /// `None` if the job has been deleted.
    pub job: Option<DynamicObject>,
    pub members: Vec<(Member, Host)>,
    pub pods: Vec<Pod>,
    version: String,
}

impl Snapshot {
    pub async fn at(object: &Object, start_timeouts: StartTimeouts) -> Result<Snapshot> {
        // The job is read first, so that pods which it has created are not missed.
        let (job, mut list) = (object.get().await?, object.pods().await?);
        list.items.retain(|pod| job.as_ref().is_none_or(|job| !is_left_over(pod, job)));
        let job = job.filter(|job| job.metadata.deletion_timestamp.is_none());
        let is_active = job.as_ref().is_some_and(|job| outcome(job).is_none());
        let holding = match &job {
            Some(job) if is_active => queue::holding(object, job).await,
            _ => None,
        };
        let (mut seen, mut has_failed_pod) = (Vec::new(), false);
        for member in members(object, &list.items) {
            let Some(pod) = object.pod_of(&member, &list.items).filter(|_| holding.is_none())
            else {
                seen.push((member, None, true));
                continue;
            };
            let container = object.container(pod);
            let mut state = pods::examine(&object.client, pod, container, start_timeouts).await;
            let (code, is_removed) =
                (exit_code(pod, container), pod.metadata.deletion_timestamp.is_some());
            let is_lost =
                is_removed || code.map_or(has_phase(pod, "Failed"), |code| code >= SIGNALLED);
            if is_lost && is_active && object.replaces_pods() && state != Host::Succeeded {
                let released = match object.shape {
                    Some(_) => pods::release(&object.client, pod, container).await,
                    None => None,
                };
                state = match released {
                    Some(false) => Host::Failed(pods::NOT_RELEASED.into()),
                    _ => Host::Waiting(Some("has lost its pod, and waits for a new one".into())),
                };
            }
            if state == Host::Waiting(None) && job.as_ref().and_then(outcome) == Some(Ok(())) {
                state = Host::Waiting(Some(TOO_LATE.into()));
            }
            has_failed_pod |=
                matches!(state, Host::Failed(_)) && !is_removed && code != Some(INTERRUPTED.into());
            seen.push((member, Some(state), is_removed));
        }
        let mut absent = Host::Waiting(holding.clone());
        if holding.is_none() && !has_failed_pod && seen.iter().any(|(_, state, _)| state.is_none())
        {
            absent = without_pod(object, job.as_ref(), start_timeouts).await;
        }
        let members = seen.into_iter().map(|(member, state, is_gone)| match state {
            // Controllers remove the other pods of a job in which one has failed.
            _ if is_gone && has_failed_pod => (member, Host::Waiting(None)),
            state => (member, state.unwrap_or_else(|| absent.clone())),
        });
        let version = list.metadata.resource_version.clone().unwrap_or_default();
        Ok(Snapshot { job, members: members.collect(), pods: list.items, version })
    }

    /// Returns when this snapshot may be out of date.
    pub fn outdated(&self, object: &Object) -> impl Future<Output = ()> + use<> {
        let (pods, selector, version) = (object.pod_api(), object.selector(), self.version.clone());
        async move { changed(&pods, &selector, &version, POLL_INTERVAL).await }
    }
}

/// Pods of an earlier job with the same name have the same labels, and may be slow to terminate.
fn is_left_over(pod: &Pod, job: &DynamicObject) -> bool {
    pod.metadata.deletion_timestamp.is_some() && pod.creation_timestamp() < job.creation_timestamp()
}

/// A job that kale-rs did not create may have any roles, which only its pods show.
fn members(object: &Object, pods: &[Pod]) -> Vec<Member> {
    let mut seen = Vec::from_iter(pods.iter().filter_map(|pod| object.driver.member_of(pod)));
    if object.shape.is_some() || seen.is_empty() {
        return object.members.clone();
    }
    seen.sort_by_key(|member| (!member.leads(), member.role != "worker", member.clone()));
    seen.dedup();
    seen
}

/// The state of a member that has no pod.
async fn without_pod(
    object: &Object,
    job: Option<&DynamicObject>,
    start_timeouts: StartTimeouts,
) -> Host {
    let (Object { client, namespace, facts, .. }, kind) = (object, object.facts.kind);
    let Some(job) = job else {
        return Host::Failed(format!("was lost: its {kind} was deleted from outside"));
    };
    match outcome(job) {
        Some(Err(message)) => {
            return Host::Failed(format!("{REMOVED} (the {kind} says: {message})"));
        }
        Some(Ok(())) => return Host::Succeeded,
        None => {}
    }
    let waited = age(resumed(job).as_ref().or(job.metadata.creation_timestamp.as_ref()));
    if waited < QUIET_START.min(start_timeouts.for_room) {
        return Host::Waiting(None);
    }
    let mut warning = current_warning(client, namespace, &job.uid().unwrap_or_default()).await;
    if let (None, Some(suffix)) = (&warning, facts.inner_job) {
        let inner = format!("involvedObject.name={}{suffix}", object.name);
        warning = pods::latest_warning(client, namespace, &inner).await;
    }
    let why = match warning {
        Some(warning) if is_final_refusal(&warning) => {
            return Host::Failed(format!("has no pod: {warning}"));
        }
        Some(warning) => warning,
        None if job.data["status"].is_null() => format!(
            "nothing has taken up its {kind}; check that {} runs, or choose another kind",
            facts.operator
        ),
        // The controller is about to replace a pod that has gone, or to fail the job.
        None => return Host::Waiting(None),
    };
    stuck(format!("has no pod: {why}"), waited, start_timeouts.for_room)
}

/// When the job last left its queue. Time in the queue does not count towards the start timeout.
fn resumed(job: &DynamicObject) -> Option<Time> {
    let mut conditions = job.data["status"]["conditions"].as_array()?.iter();
    let suspension = conditions.find(|each| each["type"] == "Suspended")?;
    match suspension["status"] == "True" {
        // The job was resumed, but the controller has not yet updated the condition.
        true => Some(Time(clock::now())),
        false => serde_json::from_value(suspension["lastTransitionTime"].clone()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_not_judged_by_the_pods_of_an_earlier_namesake() {
        let created_at = |minute: u8, is_deleted: bool| {
            let time = format!("2026-01-01T00:0{minute}:00Z");
            let end = is_deleted.then_some("2026-01-01T00:09:00Z");
            json!({"metadata": {"creationTimestamp": time, "deletionTimestamp": end}})
        };
        let job = serde_json::from_value(created_at(5, false)).unwrap();
        let is_left_over = |pod| is_left_over(&serde_json::from_value(pod).unwrap(), &job);
        assert!(is_left_over(created_at(4, true)));
        assert!(!is_left_over(created_at(5, true)) && !is_left_over(created_at(4, false)));
    }
}
