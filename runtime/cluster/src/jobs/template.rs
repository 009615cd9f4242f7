//! The workers' pod template, built from the pod of the starting step and from the job's spec.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVar, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kale_jobs::{Compute, Error, Resources, Result};
use kale_pod::admission::Admission;
use kale_pod::conventions::{
    COLOCATION_LABEL, CONTAINER, GPU_SHARED_MEMORY, HOSTNAME_LABEL, ISTIO_INJECTION,
    METADATA_KEYS_VARIABLE, gpu_toleration,
};
use kale_pod::quantity::has_gpus;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::json::{container, literal, merge, prune, push, requirements};
use super::label::JOB_LABEL;
use super::security;
use crate::pods::START_TIMEOUT_VARIABLE;

/// The name prefixes of the volumes that Argo, KFP and Kubernetes add to a pod for their own use.
const FOREIGN_VOLUMES: [&str; 5] =
    ["var-run-argo", "tmp-dir-argo", "argo-", "kfp-launcher", "kube-api-access-"];
/// KFP adds this ConfigMap to each step's `envFrom`, a field that a TrainJob does not have.
const KFP_VARIABLES: &str = "metadata-grpc-configmap";

/// What the workers' pods run.
pub(super) enum Work<'a> {
    /// The notebook's program, with `variables` in addition to the step's environment.
    Program { image: Option<String>, path: String, args: [String; 2], variables: Vec<Value> },
    /// The image in the job's spec. If `command` is empty, the pods run the image's default
    /// command.
    ReadyMade { command: &'a [String] },
}

/// The template of the pods of the job `name`, whose container is called `container_name`.
pub(super) fn workers(
    step: &Pod,
    name: &str,
    container_name: &str,
    compute: &Compute,
    admission: &Admission,
    work: Work<'_>,
) -> Result<Value> {
    let is_ready_made = matches!(work, Work::ReadyMade { .. });
    let pod = step.spec.clone().unwrap_or_default();
    let own = pod.containers.iter().find(|each| each.name == CONTAINER).or(pod.containers.first());
    let own = own.cloned().unwrap_or_default();
    let mut mounts = own.volume_mounts.clone().unwrap_or_default();
    mounts.retain(|mount| !FOREIGN_VOLUMES.iter().any(|start| mount.name.starts_with(start)));
    let mut volumes = pod.volumes.unwrap_or_default();
    volumes.retain(|volume| mounts.iter().any(|mount| mount.name == volume.name));

    let metadata = metadata(step, own.env.as_deref().unwrap_or_default(), name);
    let mut workers = workers_container(own, compute, admission, work);
    merge(&mut workers, json!({"name": container_name, "volumeMounts": mounts}));
    let mut spec = json!({
        "affinity": pod.affinity,
        "containers": [workers],
        "volumes": volumes,
        "imagePullSecrets": pod.image_pull_secrets,
        "nodeSelector": pod.node_selector,
        "priorityClassName": pod.priority_class_name.filter(|name| !name.is_empty()),
        "runtimeClassName": pod.runtime_class_name,
        "securityContext": pod.security_context,
        "serviceAccountName": compute.service_account.clone().or(pod.service_account_name),
        "tolerations": pod.tolerations,
    });
    merge(
        &mut spec,
        json!({"nodeSelector": compute.node_selector, "tolerations": compute.tolerations}),
    );
    let has_gpus = has_gpus(&compute.resources.limits, &compute.resources.requests);
    let tolerations = &mut spec["tolerations"];
    if has_gpus && !tolerations.as_array().is_some_and(|all| all.contains(&gpu_toleration())) {
        push(tolerations, gpu_toleration());
    }
    // Workers that compute on the CPU would compete for the cores of one node.
    if compute.pods() > 1 && !has_gpus {
        let term = json!({"labelSelector": {"matchLabels": {JOB_LABEL: name}}, "topologyKey": HOSTNAME_LABEL});
        let apart = &mut spec["affinity"]["podAntiAffinity"];
        let preferences = &mut apart["preferredDuringSchedulingIgnoredDuringExecution"];
        push(preferences, json!({"weight": 100, "podAffinityTerm": term}));
    }
    if let Some(size) = compute.shared_memory.as_deref().or(has_gpus.then_some(GPU_SHARED_MEMORY)) {
        let name = kale_pod::conventions::SHARED_MEMORY_VOLUME;
        merge(
            &mut spec,
            json!({
                "containers": [{"name": container_name, "volumeMounts": [{"name": name, "mountPath": "/dev/shm"}]}],
                "volumes": [{"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}],
            }),
        );
    }
    prune(&mut spec);
    let mut template = json!({"metadata": metadata, "spec": spec});
    prune(container(&mut template));
    if let Some(patch) = compute.patch.clone() {
        apply(patch, &mut template, container_name)?;
    }
    security::harden(&mut template, is_ready_made, admission);
    Ok(template)
}

fn workers_container(
    step: Container,
    compute: &Compute,
    admission: &Admission,
    work: Work<'_>,
) -> Value {
    let amounts = |amounts: Option<BTreeMap<String, Quantity>>| {
        amounts.into_iter().flatten().map(|(resource, amount)| (resource, amount.0)).collect()
    };
    let own = step.resources.unwrap_or_default();
    let own = Resources { limits: amounts(own.limits), requests: amounts(own.requests) };
    // Secrets stay references, so no secret's value is written into the job.
    let mut variables = step.env.unwrap_or_default();
    variables.retain(|EnvVar { name, value_from, .. }| {
        let is_secret = value_from.as_ref().is_some_and(|from| from.secret_key_ref.is_some());
        // An MPIJob's launcher reads how long to wait for its workers.
        let is_needless = matches!(work, Work::ReadyMade { .. })
            && name.starts_with("KALE_")
            && name != START_TIMEOUT_VARIABLE;
        (is_secret || !(name.starts_with("ARGO_") || name.starts_with("KFP_"))) && !is_needless
    });
    let mut sources = step.env_from.unwrap_or_default();
    sources.retain(|each| each.config_map_ref.as_ref().is_none_or(|map| map.name != KFP_VARIABLES));
    let mut container = json!({
        "envFrom": sources,
        "resources": requirements(compute.resources.clone().over(own), admission),
        "securityContext": security::without_hardening(json!(step.security_context)),
    });
    let own = match work {
        Work::ReadyMade { command } => {
            json!({"image": compute.image, "command": literal(command), "env": variables})
        }
        Work::Program { image, path, args, variables: own } => {
            variables.retain(|variable| own.iter().all(|own| own["name"] != *variable.name));
            json!({
                "image": image.or(step.image),
                "imagePullPolicy": step.image_pull_policy,
                "command": literal([path]),
                "args": literal(args),
                "env": Vec::from_iter(variables.iter().map(|each| json!(each)).chain(own)),
                "workingDir": step.working_dir,
            })
        }
    };
    merge(&mut container, own);
    container
}

/// Copies only the labels and annotations from the notebook's tags. The others belong to the step's
/// controllers.
fn metadata(step: &Pod, variables: &[EnvVar], job: &str) -> Value {
    let keys = variables.iter().find(|variable| variable.name == METADATA_KEYS_VARIABLE);
    let keys = keys.and_then(|variable| variable.value.as_deref()).unwrap_or_default();
    let tagged = |all: &BTreeMap<String, String>| {
        let own = keys.split(',').filter_map(|key| Some((key.to_owned(), all.get(key)?.clone())));
        // Istio's sidecar would keep a worker's pod from ever ending.
        own.chain([(ISTIO_INJECTION.into(), "false".into())]).collect::<BTreeMap<_, _>>()
    };
    let mut labels = tagged(step.labels());
    labels.insert(JOB_LABEL.into(), job.into());
    let colocation = step.labels().get_key_value(COLOCATION_LABEL);
    labels.extend(colocation.map(|(key, value)| (key.clone(), value.clone())));
    json!({"labels": labels, "annotations": tagged(step.annotations())})
}

/// In a patch, a container without a name means the workers' container, whose name depends on the
/// kind.
fn apply(mut patch: Value, template: &mut Value, container_name: &str) -> Result<()> {
    let containers = patch.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
        container.entry("name").or_insert(container_name.into());
    }
    merge(template, patch);
    let typed =
        serde_json::from_value::<k8s_openapi::api::core::v1::PodTemplateSpec>(template.clone());
    let fault =
        |why: String| Error::new(format!("the profile's `patch` does not fit a pod: {why}"));
    match typed.map_err(|error| fault(error.to_string()))?.spec {
        Some(pod) if pod.containers.first().is_some_and(|it| it.name == container_name) => Ok(()),
        _ => Err(fault("it removes the workers' container".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_get_the_sources_of_their_steps_variables_but_for_kfps() {
        let sources_from = |sources: Value| {
            let step = json!({"spec": {"containers": [{"name": "main", "envFrom": sources}]}});
            let (step, work) =
                (serde_json::from_value(step).unwrap(), Work::ReadyMade { command: &[] });
            let mut template =
                workers(&step, "j", "node", &<_>::default(), &<_>::default(), work).unwrap();
            container(&mut template).get("envFrom").cloned()
        };
        let [kfp, own] = [KFP_VARIABLES, "own"].map(|name| json!({"configMapRef": {"name": name}}));
        assert_eq!(sources_from(json!([kfp, own])), Some(json!([own])));
        assert_eq!(sources_from(json!([kfp])), None);
    }

    #[test]
    fn pods_with_gpus_tolerate_their_nodes_once_and_get_shared_memory() {
        let pod = |step: Value, compute: Value| {
            let step = serde_json::from_value(json!({"spec": step})).unwrap();
            let (compute, work) =
                (serde_json::from_value(compute).unwrap(), Work::ReadyMade { command: &[] });
            workers(&step, "job", "main", &compute, &<_>::default(), work).unwrap()["spec"].take()
        };
        let plain = json!({"containers": [{"name": "main"}]});
        let tolerant = json!({"containers": [{"name": "main"}], "tolerations": [gpu_toleration()]});
        let resources = json!({"limits": {"nvidia.com/gpu": "2"}});
        for (step, asked, size) in [(&plain, None, "2Gi"), (&tolerant, Some("8Gi"), "8Gi")] {
            let pod = pod(step.clone(), json!({"resources": resources, "shared_memory": asked}));
            assert_eq!(pod["tolerations"], json!([gpu_toleration()]));
            assert_eq!(
                pod["volumes"][0]["emptyDir"],
                json!({"medium": "Memory", "sizeLimit": size})
            );
            assert_eq!(pod["containers"][0]["volumeMounts"][0]["mountPath"], "/dev/shm");
            assert_eq!(pod["containers"][0]["resources"]["limits"], resources["limits"]);
        }
        let pod = pod(plain, json!({}));
        assert!(pod["tolerations"].is_null() && pod["volumes"].is_null(), "{pod}");
    }
}
