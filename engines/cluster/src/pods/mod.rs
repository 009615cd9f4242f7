//! Following a pod: its state, with user-facing messages, and its log.

mod log;
mod state;

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

pub use kale_jobs::backend::Host as PodState;
pub use log::{follow_log, read_log};
use state::{CANNOT_PULL, PULL_ADVICE};
pub(crate) use state::{
    REMOVED, diagnose, exit_code, has_phase, is_held_up, is_on_a_lost_node, is_over, lacks_shell,
    stuck,
};
pub use state::{START_TIMEOUT_VARIABLE, StartTimeouts, cannot_start, has_started};

use crate::api::{code, once, unless_gone};
use crate::clock::age;

/// How long a start may take, in seconds, before events are searched for a reason.
pub(crate) const QUIET_START: u64 = 10;
const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// The state of `container`, including errors that only events report, such as a volume that cannot
/// be mounted. The message is a phrase that follows a subject, such as "rank 1" or "its pod".
pub async fn examine(
    client: &Client,
    pod: &Pod,
    container: &str,
    start_timeouts: StartTimeouts,
) -> PodState {
    let state = diagnose(pod, container, start_timeouts);
    let waited = age(pod.metadata.creation_timestamp.as_ref());
    let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
    if matches!(&state, PodState::Failed(why) if why.starts_with(CANNOT_PULL))
        && waited < start_timeouts.for_room
        && may_still_pull(
            &events(client, &namespace, &format!("involvedObject.uid={uid}")).await,
            start_timeouts,
        )
    {
        return PodState::Waiting(Some("pulls its image again, after a failure".into()));
    }
    if state != PodState::Waiting(None) || waited < QUIET_START.min(start_timeouts.for_room) {
        return state;
    }
    match current_warning(client, &namespace, &uid).await {
        Some(warning) => stuck(explain(&warning), waited, start_timeouts.for_room),
        None => state,
    }
}

/// Force-deletes a pod whose node is lost, and returns whether that was permitted. Returns `None`
/// for any other pod. A pod on a lost node otherwise stays until the node confirms its termination,
/// and no controller replaces it.
pub async fn release(client: &Client, pod: &Pod, container: &str) -> Option<bool> {
    is_on_a_lost_node(pod, container).then_some(())?;
    let (pods, name) = (Api::<Pod>::namespaced(client.clone(), &pod.namespace()?), pod.name_any());
    let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
    let at_once = DeleteParams { preconditions, ..DeleteParams::default().grace_period(0) };
    let mut done = unless_gone(once(pods.delete(&name, &at_once)).await);
    // A Job's finalizer keeps the pod until the node reports how the pod has ended.
    if done.is_ok() && pod.finalizers().iter().any(|it| it == JOB_FINALIZER) {
        let metadata =
            json!({"uid": pod.uid(), "$deleteFromPrimitiveList/finalizers": [JOB_FINALIZER]});
        let patch = Patch::Strategic(json!({"metadata": metadata}));
        done = unless_gone(once(pods.patch(&name, &PatchParams::default(), &patch)).await);
    }
    // After any error other than 403, the next poll tries again.
    Some(!done.is_err_and(|error| code(&error) == Some(403)))
}

/// The reason for which a pod cannot be replaced after [`release`] has been refused.
pub const NOT_RELEASED: &str = "is on a lost node, and cannot be replaced without the permission \
                                to delete and patch pods, which `kale-rs init` offers to grant";

/// The kubelet reports a failed image pull in events before it updates the pod's status.
fn explain(warning: &str) -> String {
    let of_a_pull = ["Failed to pull image", "Error: ErrImagePull", "Error: ImagePullBackOff"];
    match of_a_pull.iter().any(|start| warning.starts_with(start)) {
        true => format!("{CANNOT_PULL}: {warning}; {PULL_ADVICE}"),
        false => format!("cannot start: {warning}"),
    }
}

/// The latest event about the object with the id `uid`, if that event is a warning. A controller
/// also uses such an event to report that it cannot create a pod.
pub async fn current_warning(client: &Client, namespace: &str, uid: &str) -> Option<String> {
    latest_warning(client, namespace, &format!("involvedObject.uid={uid}")).await
}

/// The pull of a large image may fail late, and during the retry the pod still shows the old error.
fn may_still_pull(events: &[Event], start_timeouts: StartTimeouts) -> bool {
    let is = |event: &Event, reason| event.reason.as_deref() == Some(reason);
    let failures = events.iter().filter(|event| is(event, "Failed"));
    let since_first = failures.map(|event| age(event.first_timestamp.as_ref())).max();
    since_first.is_some_and(|seconds| seconds < start_timeouts.for_repair)
        || events.last().is_some_and(|event| is(event, "Pulling"))
}

/// As [`current_warning`], for the object that the field selector `fields` matches.
pub(crate) async fn latest_warning(
    client: &Client,
    namespace: &str,
    fields: &str,
) -> Option<String> {
    events(client, namespace, fields).await.pop().filter(is_warning)?.message
}

/// The matching events, oldest first. The list is empty if events cannot be read.
async fn events(client: &Client, namespace: &str, fields: &str) -> Vec<Event> {
    let events = Api::<Event>::namespaced(client.clone(), namespace);
    let about = ListParams::default().fields(fields);
    let mut events = Vec::from_iter(once(events.list(&about)).await.into_iter().flatten());
    events.sort_by_key(|event| {
        let last = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
        (last.map(|time| time.0), is_warning(event))
    });
    events
}

fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}

fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|each| each.name == container)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::{SignedDuration, Timestamp};

    use super::*;

    #[test]
    fn a_failed_pull_gets_its_advice_though_only_an_event_tells_of_it() {
        for warning in ["Failed to pull image \"a/b\": refused", "Error: ErrImagePull"] {
            let words = explain(warning);
            assert!(words.starts_with("cannot pull the image") && words.contains("`pull_secrets`"));
            assert!(words.contains(warning), "{words}");
        }
        assert_eq!(explain("MountVolume.SetUp failed"), "cannot start: MountVolume.SetUp failed");
    }

    #[test]
    fn a_pull_gets_its_patience_from_its_first_failure_and_while_it_goes_on() {
        let may = |story: &[(&str, i64)]| {
            let event = |&(reason, ago): &(&str, i64)| Event {
                reason: Some(reason.into()),
                first_timestamp: Some(Time(Timestamp::now() - SignedDuration::from_secs(ago))),
                ..Event::default()
            };
            may_still_pull(&Vec::from_iter(story.iter().map(event)), StartTimeouts::default())
        };
        assert!(
            may(&[("Pulling", 300), ("Failed", 10)]) && may(&[("Failed", 300), ("Pulling", 9)])
        );
        assert!(!may(&[("Failed", 300), ("BackOff", 290), ("Failed", 10)]) && !may(&[]));
    }
}
