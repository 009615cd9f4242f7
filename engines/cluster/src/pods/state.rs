//! Interprets a pod's status.

use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};
use kale_pod::layers::SHELL;

use super::{PodState, status_of};
use crate::clock::age;
use crate::pod_image::index_of;

/// The variable that sets both parts of [`StartTimeouts`], in seconds.
pub const START_TIMEOUT_VARIABLE: &str = "KALE_START_TIMEOUT";
pub(crate) const REMOVED: &str = "was terminated from outside: evicted, preempted or deleted";
pub(super) const CANNOT_PULL: &str = "cannot pull the image";
pub(super) const PULL_ADVICE: &str =
    "check that nodes reach the registry, and the `pull_secrets` setting";
/// The seconds within which a pod normally ends, once its main container has exited or its grace
/// period has expired.
const LINGER: u64 = 30;

/// The timeouts, in seconds, for a pod that cannot start. Kubernetes would wait for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartTimeouts {
    /// The timeout for a node, a volume or a quota. The cluster may have to scale up first.
    pub for_room: u64,
    /// The timeout for a missing image or secret, which seldom appears without a user's action.
    pub for_repair: u64,
}

impl Default for StartTimeouts {
    fn default() -> StartTimeouts {
        StartTimeouts { for_room: 900, for_repair: 120 }
    }
}

impl StartTimeouts {
    pub fn of(seconds: u64) -> StartTimeouts {
        StartTimeouts { for_room: seconds, for_repair: seconds }
    }

    /// The timeouts from [`START_TIMEOUT_VARIABLE`], or else the defaults.
    pub fn from_env() -> StartTimeouts {
        let seconds = std::env::var(START_TIMEOUT_VARIABLE).ok().and_then(|text| text.parse().ok());
        seconds.map_or_else(StartTimeouts::default, StartTimeouts::of)
    }
}

/// The state of `container`, derived from the pod's status alone.
pub(crate) fn diagnose(pod: &Pod, container: &str, start_timeouts: StartTimeouts) -> PodState {
    let Some(status) = &pod.status else { return PodState::Waiting(None) };
    let ended = end_of(pod, container);
    if ended.is_some_and(|ended| ended.exit_code == 0) {
        return PodState::Succeeded;
    }
    if ended.is_some() || has_phase(pod, "Failed") {
        return PodState::Failed(cause_of_end(pod, container, ended));
    }
    if is_on_a_lost_node(pod, container) {
        return PodState::Failed(disruption(pod).unwrap_or_else(|| REMOVED.into()));
    }
    if status_of(pod, container).is_some_and(is_running) {
        return PodState::Running;
    }
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        let why = unscheduled.message.as_deref().unwrap_or("no node has room for it");
        // Drop the rest of the message, which is about preemption and repeats the count of nodes.
        let why = why.split(" preemption:").next().unwrap_or(why).trim_end_matches(['.', ',']);
        let waited = age(pod.metadata.creation_timestamp.as_ref());
        return stuck(format!("cannot be scheduled: {why}"), waited, start_timeouts.for_room);
    }
    let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waited = age(status.start_time.as_ref());
    let mut blockers = all.filter_map(|each| blocker(each, waited, start_timeouts.for_repair));
    blockers.next().unwrap_or(PodState::Waiting(None))
}

pub(crate) fn exit_code(pod: &Pod, container: &str) -> Option<i32> {
    Some(end_of(pod, container)?.exit_code)
}

fn end_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStateTerminated> {
    status_of(pod, container)?.state.as_ref()?.terminated.as_ref()
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

pub(crate) fn has_phase(pod: &Pod, phase: &str) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some(phase))
}

/// Whether `container` runs, or has ended.
pub fn has_started(pod: &Pod, container: &str) -> bool {
    status_of(pod, container).is_some_and(is_running) || end_of(pod, container).is_some()
}

/// For a pod that counts as failed: whether Kubernetes is still trying to start `container`. The
/// phase alone is not enough, since it stays `Pending` for a moment after a quick exit.
pub fn cannot_start(pod: &Pod, container: &str) -> bool {
    has_phase(pod, "Pending")
        && pod.metadata.deletion_timestamp.is_none()
        && !has_started(pod, container)
}

/// Whether `container` could not start because its image has no shell for the loader.
pub(crate) fn lacks_shell(pod: &Pod, container: &str) -> bool {
    end_of(pod, container).is_some_and(|end| {
        end.reason.as_deref() == Some("StartError")
            && end.message.as_ref().is_some_and(|message| message.contains(SHELL))
    })
}

/// A pod on a lost node is marked for deletion, but its containers appear to run for ever.
pub(crate) fn is_on_a_lost_node(pod: &Pod, container: &str) -> bool {
    age(pod.metadata.deletion_timestamp.as_ref()) > LINGER
        && end_of(pod, container).is_none()
        && !has_phase(pod, "Failed")
}

/// Whether another container keeps the pod running long after `container` has exited.
pub(crate) fn is_held_up(pod: &Pod, container: &str) -> bool {
    let mut all = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    end_of(pod, container).is_some_and(|end| age(end.finished_at.as_ref()) > LINGER)
        && pod.metadata.deletion_timestamp.is_none()
        && all.any(is_running)
}

/// Whether `container` will print nothing more. Some restart policies restart an exited container.
pub(crate) fn is_over(pod: &Pod, container: &str) -> bool {
    let policy = pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref());
    has_phase(pod, "Succeeded")
        || has_phase(pod, "Failed")
        || matches!(
            (policy, exit_code(pod, container)),
            (Some("Never"), Some(_)) | (Some("OnFailure"), Some(0))
        )
}

pub(crate) fn stuck(why: String, waited: u64, limit: u64) -> PodState {
    match waited < limit {
        true => PodState::Waiting(Some(why)),
        false => PodState::Failed(format!(
            "{why} (it was given {limit} s to start; the `start_timeout` setting changes that)"
        )),
    }
}

fn blocker(container: &ContainerStatus, waited: u64, limit: u64) -> Option<PodState> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let (reason, image) = (waiting.reason.as_deref()?, &container.image);
    let message = waiting.message.as_deref().unwrap_or(reason);
    Some(match reason {
        "InvalidImageName" | "ErrImageNeverPull" => {
            PodState::Failed(format!("cannot use the image {image}: {message}"))
        }
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => {
            // Kubernetes alternates between two reasons, of which the second quotes the first.
            let cause = message.rsplit("ErrImagePull: ").next().unwrap_or(message);
            stuck(format!("{CANNOT_PULL} {image}: {cause}; {PULL_ADVICE}"), waited, limit)
        }
        "ContainerCreating" | "PodInitializing" => return None,
        _ => stuck(format!("cannot start: {message}"), waited, limit),
    })
}

fn cause_of_end(pod: &Pod, container: &str, ended: Option<&ContainerStateTerminated>) -> String {
    let reason = ended.and_then(|ended| ended.reason.as_deref());
    let own = pod.spec.iter().flat_map(|spec| &spec.containers).find(|c| c.name == container);
    if reason == Some("OOMKilled") {
        return match own.and_then(|own| own.resources.as_ref()?.limits.as_ref()?.get("memory")) {
            Some(limit) => format!("ran out of memory; raise its limit of {}", limit.0),
            None => "ran out of memory on its node; request the memory that it needs".into(),
        };
    }
    if let Some(disruption) = disruption(pod) {
        return disruption;
    }
    let status = pod.status.as_ref();
    let pod_message = status.and_then(|status| status.message.as_deref()).map(str::trim);
    match (ended, pod_message) {
        _ if pod.metadata.deletion_timestamp.is_some() => REMOVED.into(),
        (_, Some(message)) => format!("was ended by its node: {message}"),
        (Some(ended), _) if matches!(reason, Some("StartError" | "ContainerCannotRun")) => {
            let message = ended.message.as_deref().unwrap_or_default();
            format!("cannot start: {message}{}", shell_advice(own, ended))
        }
        (Some(ended), _) if ended.exit_code == 137 => {
            "was killed, perhaps for using too much memory".into()
        }
        (Some(ended), _) => {
            let (words, advice) = (last_words(ended), shell_advice(own, ended));
            format!("exited with code {}{words}{advice}", ended.exit_code)
        }
        (None, None) => {
            let first = status.and_then(|status| status.init_container_statuses.as_ref());
            let words = first.into_iter().flatten().find_map(|each| {
                let ended = each.state.as_ref()?.terminated.as_ref()?;
                (ended.exit_code != 0).then(|| format!(", in `{}`{}", each.name, last_words(ended)))
            });
            format!("failed before its container had started{}", words.unwrap_or_default())
        }
    }
}

/// Advice for a container that may have ended because its image has no shell for the loader.
fn shell_advice(own: Option<&Container>, ended: &ContainerStateTerminated) -> String {
    let Some(own) = own.filter(|own| index_of(own).is_some()) else { return String::new() };
    let is_wrapped = own.command.iter().flatten().next().is_some_and(|first| first != SHELL);
    let lead = match &ended.message {
        Some(message) if message.contains(SHELL) => "",
        // KFP's launcher and Argo's executor report a missing command only in the log.
        None if is_wrapped && matches!(ended.exit_code, 1 | 64) => "see its log, and note that ",
        _ => return String::new(),
    };
    let image = own.image.as_deref().unwrap_or_default();
    format!("; {lead}the image {image} must have {SHELL}, unless `registry` is set")
}

/// The last line of a container's termination message, after a colon.
fn last_words(ended: &ContainerStateTerminated) -> String {
    let line = ended.message.as_deref().and_then(|message| message.trim().lines().next_back());
    line.map(|line| format!(": {line}")).unwrap_or_default()
}

fn disruption(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let message = match status.reason.as_deref() {
        Some("Evicted") => &status.message,
        _ => &condition(pod, "DisruptionTarget", "True")?.message,
    };
    Some(format!("was evicted: {}", message.as_deref().unwrap_or("no reason was given").trim()))
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|each| each.type_ == kind && each.status == status)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;

    fn state(status: Value, start_timeouts: u64) -> String {
        let limits = json!({"limits": {"memory": "64Mi"}});
        let pod = json!({
            "metadata": {"creationTimestamp": Time(Timestamp::now())},
            "spec": {"containers": [{"name": "main", "resources": limits}]},
            "status": status,
        });
        let pod = serde_json::from_value(pod).unwrap();
        format!("{:?}", diagnose(&pod, "main", StartTimeouts::of(start_timeouts)))
    }

    fn container(state: Value) -> Value {
        json!({"containerStatuses": [{"name": "main", "image": "a/b", "state": state}]})
    }

    #[test]
    fn an_end_is_told_by_its_cause() {
        let ended =
            |code, reason| container(json!({"terminated": {"exitCode": code, "reason": reason}}));
        assert_eq!(state(ended(0, "Completed"), 9), "Succeeded");
        assert_eq!(state(ended(3, "Error"), 9), r#"Failed("exited with code 3")"#);
        assert!(state(ended(137, "OOMKilled"), 9).contains("memory; raise its limit of 64Mi"));
        let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "Low on disk. "});
        assert_eq!(state(evicted, 9), r#"Failed("was evicted: Low on disk.")"#);
        let first = json!({"name": "init-pytorch", "state": {"terminated": {"exitCode": 1}}});
        let early = state(json!({"phase": "Failed", "initContainerStatuses": [first]}), 9);
        assert!(early.contains("before its container had started, in `init-pytorch`"), "{early}");
    }

    #[test]
    fn a_shell_is_asked_for_only_where_the_loader_may_not_have_started() {
        let advises = |image, first: &str, ended: Value| {
            let mut own = crate::pod_builder::PodBuilder::agent(image).container;
            own.command = Some(vec![first.into()]);
            !shell_advice(Some(&own), &serde_json::from_value(ended).unwrap()).is_empty()
        };
        assert!(advises("a#1", SHELL, json!({"exitCode": 128, "message": "stat /bin/sh: no"})));
        assert!(advises("a#1", "argoexec", json!({"exitCode": 64})));
        assert!(!advises("a#1", "argoexec", json!({"exitCode": 1, "message": "no curl"})));
        assert!(!advises("a#1", SHELL, json!({"exitCode": 1})));
        assert!(!advises("a", "argoexec", json!({"exitCode": 64})));
    }

    #[test]
    fn a_container_that_will_be_restarted_is_not_over() {
        let is_over = |policy: &str, code: i32, phase: &str| {
            let mut status = container(json!({"terminated": {"exitCode": code}}));
            status["phase"] = phase.into();
            let pod =
                json!({"spec": {"containers": [], "restartPolicy": policy}, "status": status});
            is_over(&serde_json::from_value(pod).unwrap(), "main")
        };
        assert!(is_over("Never", 1, "Running") && is_over("OnFailure", 0, "Running"));
        assert!(!is_over("OnFailure", 1, "Running") && !is_over("Always", 0, "Running"));
        assert!(is_over("Always", 1, "Failed"));
    }

    #[test]
    fn an_obstacle_is_waited_for_and_then_a_failure() {
        let waiting = |reason| container(json!({"waiting": {"reason": reason, "message": "no"}}));
        let unscheduled = json!({"conditions": [
            {"type": "PodScheduled", "status": "False", "message": "0/1 fit. preemption: 0/1"},
        ]});
        for (status, words) in [
            (waiting("ImagePullBackOff"), "cannot pull the image a/b: no"),
            (waiting("CreateContainerConfigError"), "cannot start: no"),
            (unscheduled, "cannot be scheduled: 0/1 fit"),
        ] {
            assert!(state(status.clone(), 900).starts_with(&format!("Waiting(Some(\"{words}")));
            assert!(state(status, 0).starts_with(&format!("Failed(\"{words}")));
        }
        assert_eq!(state(waiting("ContainerCreating"), 0), "Waiting(None)");
        assert!(state(waiting("InvalidImageName"), 900).starts_with("Failed"));
    }
}
