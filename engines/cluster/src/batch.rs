//! The state of a batch Job with one pod.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_pod::admission::is_final_refusal;
use kale_pod::conventions::CONTAINER;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::api::retry;
use crate::clock::age;
use crate::pods::{
    PodState, QUIET_START, StartTimeouts, cannot_start, current_warning, examine, is_held_up,
    is_on_a_lost_node, lacks_shell, release,
};

/// The state of a Job. The messages are complete clauses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// The Job has not ended. If it is blocked, the message says why.
    Active(Option<String>),
    Succeeded,
    /// The Job's pod has failed or was removed.
    Failed(String),
    /// The Job's pod will not start, though Kubernetes keeps trying.
    Stuck(String),
}

/// Returns a Job's state and its newest pod. Fails if pods cannot be listed.
pub async fn inspect(
    client: &Client,
    job: &Job,
    start_timeouts: StartTimeouts,
) -> kube::Result<(JobState, Option<Pod>)> {
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let own = format!("controller-uid={}", job.uid().unwrap_or_default());
    let own = ListParams::default().labels(&own);
    let pod = retry(|| pods.list(&own)).await?.into_iter().max_by_key(Pod::creation_timestamp);
    let state = match &pod {
        // The Job controller replaces a pod on a lost node only after the pod has been removed.
        Some(pod) if is_replaceable(job) && release(client, pod, CONTAINER).await == Some(true) => {
            JobState::Active(None)
        }
        _ if holds(job, "Complete") => JobState::Succeeded,
        Some(pod) => with_pod(job, pod, examine(client, pod, CONTAINER, start_timeouts).await),
        None if holds(job, "Failed") => removed(),
        None => without_pod(client, job, start_timeouts).await,
    };
    Ok((state, pod))
}

/// The termination message of the pod's own container.
pub fn last_words(pod: Pod) -> Option<String> {
    let main = pod.status?.container_statuses?.into_iter().find(|it| it.name == CONTAINER)?;
    main.state?.terminated?.message
}

fn holds(job: &Job, condition: &str) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|each| each.type_ == condition && each.status == "True")
}

fn is_replaceable(job: &Job) -> bool {
    job.spec.as_ref().is_some_and(|spec| spec.backoff_limit != Some(0))
}

fn removed() -> JobState {
    JobState::Failed("its pod was deleted or evicted".into())
}

/// A Job ends only after its pod ends, which an injected sidecar or a lost node can delay for ever.
fn with_pod(job: &Job, pod: &Pod, state: PodState) -> JobState {
    let words = match state {
        PodState::Succeeded => return JobState::Succeeded,
        PodState::Running => return JobState::Active(None),
        PodState::Waiting(_) if holds(job, "Failed") => return removed(),
        PodState::Waiting(reason) => return JobState::Active(reason),
        PodState::Failed(words) => format!("its pod {words}"),
    };
    if holds(job, "Failed") || holds(job, "FailureTarget") || is_held_up(pod, CONTAINER) {
        JobState::Failed(words)
    } else if cannot_start(pod, CONTAINER) || (is_replaceable(job) && lacks_shell(pod, CONTAINER)) {
        JobState::Stuck(words)
    } else {
        // The controller is about to replace the pod, or to fail the Job.
        let until = "a new one comes when its node is back, or is removed";
        JobState::Active(is_on_a_lost_node(pod, CONTAINER).then(|| format!("{words}; {until}")))
    }
}

/// Only an event shows why the Job controller cannot create the pod.
async fn without_pod(client: &Client, job: &Job, start_timeouts: StartTimeouts) -> JobState {
    let waited = age(job.metadata.creation_timestamp.as_ref());
    if waited < QUIET_START {
        return JobState::Active(None);
    }
    let uid = job.uid().unwrap_or_default();
    let Some(refusal) = current_warning(client, client.default_namespace(), &uid).await else {
        return JobState::Active(None);
    };
    let refusal = refusal.trim_start_matches("Error creating: ");
    let words = format!("its pod cannot be created: {refusal}");
    // Other pods may end and free the namespace's quota, and a webhook may be restarting.
    let may_pass = ["quota", "failed calling webhook"].iter().any(|it| refusal.contains(it));
    if may_pass && !is_final_refusal(refusal) && waited < start_timeouts.for_room {
        JobState::Active(Some(words))
    } else if refusal.contains("service account") {
        JobState::Stuck(format!("{words}; run `kale-rs init`, or correct `service_account`"))
    } else {
        JobState::Stuck(words)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::{SignedDuration, Timestamp};
    use serde_json::{Value, json};

    use super::*;
    use crate::pods::diagnose;

    fn ago(seconds: i64) -> Time {
        Time(Timestamp::now() - SignedDuration::from_secs(seconds))
    }

    /// A Job with `condition`, whose pod has containers in these states.
    fn state(condition: &str, metadata: Value, phase: &str, containers: &[Value]) -> JobState {
        let job = json!({"status": {"conditions": [{"type": condition, "status": "True"}]}});
        let statuses = [CONTAINER, "sidecar"].into_iter().zip(containers);
        let statuses = statuses.map(|(name, state)| json!({"name": name, "state": state}));
        let status = json!({"phase": phase, "containerStatuses": Vec::from_iter(statuses)});
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        let state = diagnose(&pod, CONTAINER, StartTimeouts::of(0));
        with_pod(&serde_json::from_value(job).unwrap(), &pod, state)
    }

    #[test]
    fn a_sidecar_hides_neither_success_nor_failure() {
        let after = |code, seconds, sidecar: Value| {
            let main = json!({"terminated": {"exitCode": code, "finishedAt": ago(seconds)}});
            state("", json!({}), "Running", &[main, sidecar])
        };
        let (runs, ended) = (json!({"running": {}}), json!({"terminated": {"exitCode": 0}}));
        assert_eq!(after(0, 0, runs.clone()), JobState::Succeeded);
        assert_eq!(after(1, 0, runs.clone()), JobState::Active(None));
        assert_eq!(after(1, 60, runs), JobState::Failed("its pod exited with code 1".into()));
        assert_eq!(after(1, 60, ended), JobState::Active(None));
    }

    #[test]
    fn a_pod_on_a_lost_node_is_not_waited_for_in_silence() {
        let deleted = |condition, seconds| {
            let metadata = json!({"deletionTimestamp": ago(seconds)});
            state(condition, metadata, "Running", &[json!({"running": {}})])
        };
        assert_eq!(deleted("FailureTarget", 0), JobState::Active(None));
        assert!(matches!(deleted("FailureTarget", 60), JobState::Failed(_)));
        assert!(matches!(deleted("", 60), JobState::Active(Some(why)) if why.contains("its node")));
    }

    #[test]
    fn only_a_pod_that_has_never_run_is_stuck() {
        let pending = |container| state("", json!({}), "Pending", &[container]);
        let no_image = pending(json!({"waiting": {"reason": "InvalidImageName"}}));
        assert!(matches!(no_image, JobState::Stuck(_)));
        assert_eq!(pending(json!({"terminated": {"exitCode": 1}})), JobState::Active(None));
    }
}
