//! All that differs between the kinds of job.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kale_jobs::backend::{Place, Seat};
use kale_jobs::{Error, Kind, Meeting, Result};
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::{JOB_KIND_VARIABLE, cannot};
use crate::api::{code, retry};

pub(super) const ALL: [Kind; 2] = [Kind::TfJob, Kind::Indexed];
/// Where rank 0 waits for the others. It is a TFJob's default.
pub(super) const PORT: u16 = 2222;
/// How long a job that nobody has deleted stays after its end, in seconds.
const TIME_TO_LIVE: u32 = 3600;

/// Reads the `job_kind` setting.
pub(super) fn parse(setting: Option<&str>) -> Result<Option<Kind>> {
    match setting {
        None | Some("") => Ok(None),
        Some("tfjob") => Ok(Some(Kind::TfJob)),
        Some("indexed") => Ok(Some(Kind::Indexed)),
        Some(other) => {
            Err(Error::new(format!("{JOB_KIND_VARIABLE} is `{other}`, not tfjob or indexed")))
        }
    }
}

pub(super) fn choose(asked: Option<Kind>, has_tfjobs: bool) -> Result<Kind> {
    match asked {
        Some(Kind::TfJob) if !has_tfjobs => Err(Error::new(
            "a TFJob was asked for, but this cluster has no `tfjobs.kubeflow.org`; \
             install Kubeflow's Training Operator, or leave the job's kind open",
        )),
        Some(kind) => Ok(kind),
        None => Ok(if has_tfjobs { Kind::TfJob } else { Kind::Indexed }),
    }
}

/// Kubeflow's notebooks are in the same group, so the group alone proves nothing.
pub(super) async fn has_tfjobs(client: &Client) -> Result<bool> {
    let wanted = resource(Kind::TfJob);
    match retry(|| client.list_api_group_resources(&wanted.api_version)).await {
        Ok(list) => Ok(list.resources.iter().any(|served| served.name == wanted.plural)),
        Err(error) if code(&error) == Some(404) => Ok(false),
        Err(error) => Err(cannot("ask whether the cluster has TFJobs")(error)),
    }
}

pub(super) fn resource(kind: Kind) -> ApiResource {
    ApiResource::from_gvk(&match kind {
        Kind::TfJob => GroupVersionKind::gvk("kubeflow.org", "v1", "TFJob"),
        _ => GroupVersionKind::gvk("batch", "v1", "Job"),
    })
}

/// The operator gives `TF_CONFIG` only to a container of this name.
pub(super) fn container(kind: Kind) -> &'static str {
    if kind == Kind::TfJob { "tensorflow" } else { "worker" }
}

/// The `spec` of the job `name`. No worker is restarted, since its peers cannot take it back in.
pub(super) fn spec(kind: Kind, name: &str, workers: usize, mut template: PodTemplateSpec) -> Value {
    if kind == Kind::TfJob {
        // With a `backoffLimit`, operators before 1.9.4 delete a failed job's pods and logs.
        return json!({
            "successPolicy": "AllWorkers",
            "runPolicy": {"cleanPodPolicy": "Running", "ttlSecondsAfterFinished": TIME_TO_LIVE},
            "tfReplicaSpecs": {
                "Worker": {"replicas": workers, "restartPolicy": "Never", "template": template},
            },
        });
    }
    let pod = template.spec.get_or_insert_default();
    (pod.subdomain, pod.restart_policy) = (Some(name.into()), Some("Never".into()));
    json!({
        "completionMode": "Indexed",
        "completions": workers,
        "parallelism": workers,
        "backoffLimit": 0,
        "ttlSecondsAfterFinished": TIME_TO_LIVE,
        "template": template,
    })
}

/// The number of workers in a job's `spec`.
pub(super) fn workers(kind: Kind, spec: &Value) -> usize {
    let place =
        if kind == Kind::TfJob { "/tfReplicaSpecs/Worker/replicas" } else { "/completions" };
    spec.pointer(place).and_then(Value::as_u64).unwrap_or(1) as usize
}

/// The host that a pod is.
pub(super) fn index(kind: Kind, pod: &Pod) -> Option<usize> {
    let index = match kind {
        Kind::TfJob => pod.labels().get("training.kubeflow.org/replica-index"),
        _ => pod.annotations().get("batch.kubernetes.io/job-completion-index"),
    };
    index?.parse().ok()
}

/// A worker's place, from the variables that its controller has set.
pub(super) fn seat(place: &Place, variable: impl Fn(&str) -> Option<String>) -> Result<Seat> {
    let seat = |host, address| Seat { host, meeting: Meeting::Address(address) };
    // A lone worker gets no `TF_CONFIG`.
    if place.hosts == 1 {
        return Ok(seat(0, format!("127.0.0.1:{PORT}")));
    }
    let source = if place.kind == Kind::TfJob { "TF_CONFIG" } else { "JOB_COMPLETION_INDEX" };
    let read = |text: String| {
        if place.kind == Kind::TfJob {
            let config: Value = serde_json::from_str(&text).ok()?;
            let leader = config["cluster"]["worker"][0].as_str()?;
            return Some(seat(config["task"]["index"].as_u64()? as usize, leader.into()));
        }
        let (namespace, name) = place.address.split_once('/')?;
        Some(seat(text.parse().ok()?, format!("{name}-0.{name}.{namespace}.svc:{PORT}")))
    };
    variable(source).and_then(read).filter(|seat| seat.host < place.hosts).ok_or_else(|| {
        Error::new(format!("{source} does not say which of {} workers this is", place.hosts))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_choice_falls_back() {
        assert_eq!(choose(None, true).unwrap(), Kind::TfJob);
        assert_eq!(choose(None, false).unwrap(), Kind::Indexed);
        assert_eq!(choose(Some(Kind::Indexed), true).unwrap(), Kind::Indexed);
        let refused = choose(Some(Kind::TfJob), false).unwrap_err().to_string();
        assert!(refused.contains("install Kubeflow's Training Operator"), "{refused}");
    }

    #[test]
    fn a_worker_never_guesses_its_rank() {
        let find = |kind, hosts, text: Option<&str>| {
            let place = Place::new(kind, "ns/j".into(), hosts);
            let seat = seat(&place, |_| text.map(String::from)).ok()?;
            Some((seat.host, seat.meeting))
        };
        let at = |host, address: &str| Some((host, Meeting::Address(address.into())));
        let config = r#"{"cluster": {"worker": ["a:1", "b:1"]}, "task": {"index": 1}}"#;
        assert_eq!(find(Kind::TfJob, 2, Some(config)), at(1, "a:1"));
        assert_eq!(find(Kind::TfJob, 1, None), at(0, "127.0.0.1:2222"));
        assert_eq!(find(Kind::TfJob, 2, None), None);
        assert_eq!(find(Kind::Indexed, 2, Some("1")), at(1, "j-0.j.ns.svc:2222"));
        assert_eq!(find(Kind::Indexed, 2, Some("2")), None);
    }
}
