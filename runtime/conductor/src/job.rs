//! What has become of a Job of one pod.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kale_cluster::api::{explain, retry};
use kale_cluster::pods::{Patience, PodState, current_warning, examine, exit_code};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

/// The seconds after which a Job without a pod is taken to have been refused one.
const REFUSAL_PATIENCE: u64 = 10;

/// Where a Job stands. Its words are whole clauses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It has not ended. If its pod cannot start yet, this says why.
    Active(Option<String>),
    /// Its pod has succeeded.
    Succeeded,
    /// Its pod has failed or has gone.
    Failed(String),
    /// Its pod is not going to start, though Kubernetes goes on trying.
    Stuck(String),
}

/// Looks at a Job and at its newest pod, which is returned too. The container is `main`.
pub async fn inspect(
    client: &Client,
    job: &Job,
    patience: Patience,
) -> Result<(JobState, Option<Pod>), String> {
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let own = format!("controller-uid={}", job.uid().unwrap_or_default());
    let own = ListParams::default().labels(&own);
    let pods = retry(|| pods.list(&own)).await.map_err(|error| explain(&error, "list pods"))?;
    let pod = pods.into_iter().max_by_key(ResourceExt::creation_timestamp);

    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let holds = |kind| conditions.clone().any(|each| each.type_ == kind && each.status == "True");
    // A pod whose container ends at once stays `Pending` for a moment after that end.
    let is_pending = |pod: &Pod| {
        pod.metadata.deletion_timestamp.is_none()
            && exit_code(pod, "main").is_none()
            && pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Pending")
    };
    let examined = match &pod {
        Some(pod) => Some((pod, examine(client, pod, "main", patience).await)),
        None => None,
    };
    let state = match examined {
        _ if holds("Complete") => JobState::Succeeded,
        // A sidecar that a webhook has added would keep the Job from completing.
        Some((_, PodState::Succeeded)) => JobState::Succeeded,
        Some((_, PodState::Failed(words))) if holds("Failed") => {
            JobState::Failed(format!("its pod {words}"))
        }
        Some((pod, PodState::Failed(words))) if is_pending(pod) => {
            JobState::Stuck(format!("its pod {words}"))
        }
        Some((_, PodState::Waiting(reason))) if !holds("Failed") => JobState::Active(reason),
        None | Some((_, PodState::Waiting(_))) if holds("Failed") => {
            JobState::Failed("its pod was deleted or evicted".into())
        }
        None => without_pod(client, job, patience).await,
        Some(_) => JobState::Active(None),
    };
    Ok((state, pod))
}

/// Only an event tells why the Job's controller may not create the pod.
async fn without_pod(client: &Client, job: &Job, patience: Patience) -> JobState {
    let created = job.creation_timestamp().map_or(0, |time| time.0.as_second());
    let age = u64::try_from(Timestamp::now().as_second() - created).unwrap_or(0);
    if age < REFUSAL_PATIENCE {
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
    if may_pass && !refusal.contains("must specify") && age < patience.for_room {
        JobState::Active(Some(words))
    } else if refusal.contains("service account") {
        JobState::Stuck(format!("{words}; run `kale-rs init`, or correct `service_account`"))
    } else {
        JobState::Stuck(words)
    }
}
