//! Following a pod: its state in the user's words, and its log.

mod log;
mod state;

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

pub use kale_jobs::backend::Host as PodState;
pub use log::{follow_log, read_log};
pub use state::{Patience, START_TIMEOUT_VARIABLE, diagnose, exit_code};
pub(crate) use state::{REMOVED, age, is_over, stuck};

/// How long a start may take, in seconds, before events are searched for a reason.
const QUIET_START: u64 = 10;

/// As [`diagnose`], but it also finds the faults that only events tell of, such as a volume that
/// cannot be mounted.
pub async fn examine(client: &Client, pod: &Pod, container: &str, patience: Patience) -> PodState {
    let state = diagnose(pod, container, patience);
    let waited = age(pod.metadata.creation_timestamp.as_ref());
    if state != PodState::Waiting(None) || waited < QUIET_START.min(patience.for_room) {
        return state;
    }
    let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
    match current_warning(client, &namespace, &uid).await {
        Some(warning) => stuck(format!("cannot start: {warning}"), waited, patience.for_room),
        None => state,
    }
}

/// The latest event about the object with the id `uid`, if that is a warning. This is also how a
/// controller tells that it may not create a pod.
pub async fn current_warning(client: &Client, namespace: &str, uid: &str) -> Option<String> {
    latest_warning(client, namespace, &format!("involvedObject.uid={uid}")).await
}

/// As [`current_warning`], for an object that is known only by its name.
pub(crate) async fn warning_about(client: &Client, namespace: &str, name: &str) -> Option<String> {
    latest_warning(client, namespace, &format!("involvedObject.name={name}")).await
}

async fn latest_warning(client: &Client, namespace: &str, fields: &str) -> Option<String> {
    let events = Api::<Event>::namespaced(client.clone(), namespace);
    let about = ListParams::default().fields(fields);
    let limit = std::time::Duration::from_secs(10);
    let events = tokio::time::timeout(limit, events.list(&about)).await.ok()?.ok()?;
    let is_warning = |event: &Event| event.type_.as_deref() == Some("Warning");
    let time = |event: &Event| {
        let last = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
        (last.map(|time| time.0), is_warning(event))
    };
    events.into_iter().max_by_key(time).filter(is_warning)?.message
}

fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|each| each.name == container)
}
