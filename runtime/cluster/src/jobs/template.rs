//! The workers' pod, made from the pod of the step that starts them.

use std::collections::BTreeMap;
use std::env;

use k8s_openapi::api::core::v1::{
    Container, ContainerPort, EnvVar, EnvVarSource, ObjectFieldSelector, Pod, PodSpec,
    PodTemplateSpec, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kale_core::context::RUN_ID_VARIABLE;
use kale_jobs::backend::Record;
use kale_jobs::{Error, Resources, Result};
use kale_pod::launch::{ISTIO_INJECTION, METADATA_KEYS_VARIABLE, POD_NAME_VARIABLE};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::object::{JOB_LABEL, Object};
use super::owner::{self, Owner};
use super::{WORKER_IMAGE_VARIABLE, kinds};

/// How the names of volumes begin that Argo, KFP and Kubernetes add to a pod for their own use.
const FOREIGN_VOLUMES: [&str; 5] =
    ["var-run-argo", "tmp-dir-argo", "argo-", "kfp-launcher", "kube-api-access-"];

pub(super) fn workers(
    step: &Pod,
    job: &Record,
    object: &Object,
    owner: Option<&Owner>,
) -> Result<PodTemplateSpec> {
    let pod = step.spec.clone().unwrap_or_default();
    let own = pod.containers.iter().find(|each| each.name == "main").or(pod.containers.first());
    let own = own.cloned().ok_or_else(|| Error::new("the pod of this step has no container"))?;

    let mut mounts = own.volume_mounts.unwrap_or_default();
    mounts.retain(|mount| !FOREIGN_VOLUMES.iter().any(|start| mount.name.starts_with(start)));
    let mut volumes = pod.volumes.unwrap_or_default();
    volumes.retain(|volume| mounts.iter().any(|mount| mount.name == volume.name));
    let step_variables = own.env.unwrap_or_default();
    let metadata = metadata(step, &step_variables, object);
    // Kubernetes would expand `$(NAME)` in a command.
    let literal = |text: &str| text.replace('$', "$$");
    let container = Container {
        name: kinds::container(object.kind).into(),
        image: env::var(WORKER_IMAGE_VARIABLE).ok().filter(|name| !name.is_empty()).or(own.image),
        command: Some(vec![literal(&env::current_exe()?.to_string_lossy())]),
        args: Some(job.supervisor_args().iter().map(|arg| literal(arg)).collect()),
        env: Some(variables(step_variables, job, owner)),
        ports: Some(vec![ContainerPort {
            name: Some("tfjob-port".into()),
            container_port: kinds::PORT.into(),
            ..ContainerPort::default()
        }]),
        resources: Some(resources(own.resources.unwrap_or_default(), &job.compute.resources)),
        volume_mounts: Some(mounts),
        env_from: own.env_from,
        image_pull_policy: own.image_pull_policy,
        security_context: own.security_context,
        working_dir: own.working_dir,
        ..Container::default()
    };
    let spec = PodSpec {
        containers: vec![container],
        volumes: Some(volumes),
        image_pull_secrets: pod.image_pull_secrets,
        node_selector: pod.node_selector,
        priority_class_name: pod.priority_class_name,
        runtime_class_name: pod.runtime_class_name,
        security_context: pod.security_context,
        service_account_name: pod.service_account_name,
        tolerations: pod.tolerations,
        ..PodSpec::default()
    };
    Ok(PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) })
}

/// Only what the notebook's tags gave the step is copied. The rest is its controllers'.
fn metadata(step: &Pod, variables: &[EnvVar], object: &Object) -> ObjectMeta {
    let keys = variables.iter().find(|variable| variable.name == METADATA_KEYS_VARIABLE);
    let keys = keys.and_then(|variable| variable.value.as_deref()).unwrap_or_default();
    let tagged = |all: &BTreeMap<String, String>| {
        let own = keys.split(',').filter_map(|key| Some((key.to_owned(), all.get(key)?.clone())));
        // Istio's sidecar would keep a worker's pod from ever ending.
        own.chain([(ISTIO_INJECTION.into(), "false".into())]).collect::<BTreeMap<_, _>>()
    };
    let mut labels = tagged(step.labels());
    labels.insert(JOB_LABEL.into(), object.name.clone());
    let annotations = Some(tagged(step.annotations()));
    ObjectMeta { labels: Some(labels), annotations, ..ObjectMeta::default() }
}

/// Secrets stay references, so no secret's value is written into the job.
fn variables(mut variables: Vec<EnvVar>, job: &Record, owner: Option<&Owner>) -> Vec<EnvVar> {
    let plain = |name: &str, value| EnvVar { name: name.into(), value, value_from: None };
    let field = ObjectFieldSelector { field_path: "metadata.name".into(), api_version: None };
    let pod_name = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
    let own = [
        plain(RUN_ID_VARIABLE, Some(job.run.clone())),
        plain(owner::VARIABLE, owner.and_then(|owner| serde_json::to_string(owner).ok())),
        EnvVar { value_from: Some(pod_name), ..plain(POD_NAME_VARIABLE, None) },
    ];
    variables.retain(|EnvVar { name, value_from, .. }| {
        let is_secret = value_from.as_ref().is_some_and(|from| from.secret_key_ref.is_some());
        let is_foreign = name.starts_with("ARGO_") || name.starts_with("KFP_");
        (is_secret || !is_foreign) && own.iter().all(|own| own.name != *name)
    });
    variables.extend(own);
    variables
}

/// A worker has its step's amount of each resource that the job does not name.
fn resources(step: ResourceRequirements, asked: &Resources) -> ResourceRequirements {
    let is_named =
        |name: &String| asked.limits.contains_key(name) || asked.requests.contains_key(name);
    let merge = |step: Option<BTreeMap<String, Quantity>>, asked: &BTreeMap<String, String>| {
        let kept = step.into_iter().flatten().filter(|(name, _)| !is_named(name));
        let asked = asked.iter().map(|(name, amount)| (name.clone(), Quantity(amount.clone())));
        Some(kept.chain(asked).collect())
    };
    let (limits, requests) =
        (merge(step.limits, &asked.limits), merge(step.requests, &asked.requests));
    ResourceRequirements { limits, requests, ..ResourceRequirements::default() }
}
