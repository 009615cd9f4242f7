//! The workers' pod template, built from the pod of the starting step and from the job's spec.

use k8s_openapi::api::core::v1::{Container, EnvVar, Pod, PodSpec};
use kale_core::context::RUN_ID_VARIABLE;
use kale_jobs::backend::Record;
use kale_jobs::{Compute, Error, Result};
use kale_plan::quantity::has_gpus;
use kale_plan::text::escape;
use kale_pod::admission::Admission;
use kale_pod::conventions::{
    COLOCATION_LABEL, CONTAINER, HOSTNAME_LABEL, ISTIO_INJECTION, METADATA_KEYS_VARIABLE, PROGRAM,
};
use kale_pod::layers::INDEX_VARIABLE;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::json::{container, merge, prune, push};
use super::label::JOB_LABEL;
use super::owner::{self, Owner};
use super::security;
use crate::pod_builder::{PodBuilder, typed};
use crate::pods::START_TIMEOUT_VARIABLE;

/// The name prefixes of the volumes that Argo, KFP and Kubernetes add to a pod for their own use.
const FOREIGN_VOLUMES: [&str; 5] =
    ["var-run-argo", "tmp-dir-argo", "argo-", "kfp-launcher", "kube-api-access-"];
/// KFP adds this ConfigMap to each step's `envFrom`, a field that a TrainJob does not have.
const KFP_VARIABLES: &str = "metadata-grpc-configmap";

/// What the workers' pods run.
pub(super) enum Work<'a> {
    /// The agent, as a supervisor of `job`. The default image is the step's.
    Program { image: Option<String>, job: &'a Record, owner: Option<&'a Owner> },
    /// The image in the job's spec. An empty `command` selects the image's default command.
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
    let mut pod = inherit(step, container_name, is_ready_made);
    let step_image = pod.take_image();
    pod.label(JOB_LABEL, name);
    pod.apply(compute, admission);
    match work {
        Work::ReadyMade { command } => {
            pod.container.image = compute.image.clone();
            pod.container.command = Some(command.iter().map(|word| escape(word)).collect());
            (pod.container.image_pull_policy, pod.container.working_dir) = (None, None);
        }
        Work::Program { image, job, owner } => {
            let args = job.supervisor_args(PROGRAM.as_ref());
            pod.run_agent(&image.unwrap_or(step_image));
            pod.container.args = Some(args.map(|arg| escape(&arg.to_string_lossy())).into());
            pod.variable(RUN_ID_VARIABLE, &job.run);
            pod.variable(owner::VARIABLE, &json!(owner).to_string());
            pod.expose_name();
        }
    }
    let mut template = json!(pod.build());
    // Workers that compute on the CPU would compete for the cores of one node.
    if compute.pods() > 1 && !has_gpus(&compute.resources.limits, &compute.resources.requests) {
        let term = json!({"labelSelector": {"matchLabels": {JOB_LABEL: name}}, "topologyKey": HOSTNAME_LABEL});
        let apart = &mut template["spec"]["affinity"]["podAntiAffinity"];
        let preferences = &mut apart["preferredDuringSchedulingIgnoredDuringExecution"];
        push(preferences, json!({"weight": 100, "podAffinityTerm": term}));
    }
    prune(&mut template["spec"]);
    prune(container(&mut template));
    if let Some(patch) = compute.patch.clone() {
        apply(patch, &mut template, container_name)?;
    }
    security::harden(&mut template, is_ready_made, admission);
    Ok(template)
}

/// The spec of a step's pod, and its main container.
pub(super) fn parts_of(step: &Pod) -> (PodSpec, Container) {
    let spec = step.spec.clone().unwrap_or_default();
    let own = spec.containers.iter().find(|it| it.name == CONTAINER).or(spec.containers.first());
    let own = own.cloned().unwrap_or_default();
    (spec, own)
}

/// What workers take from their step's pod.
fn inherit(step: &Pod, container_name: &str, is_ready_made: bool) -> PodBuilder {
    let ((spec, own), mut pod) = (parts_of(step), PodBuilder::default());
    pod.copy_mounts(&spec, &own, |it| {
        !FOREIGN_VOLUMES.iter().any(|start| it.name.starts_with(start))
    });
    // Secrets stay references, so no secret's value is written into the job.
    let mut variables = own.env.unwrap_or_default();
    copy_metadata(step, &variables, &mut pod);
    variables.retain(|EnvVar { name, value_from, .. }| {
        let is_secret = value_from.as_ref().is_some_and(|from| from.secret_key_ref.is_some());
        // An MPIJob's launcher reads how long to wait for its workers, and `take_image` the index.
        let is_needed = [START_TIMEOUT_VARIABLE, INDEX_VARIABLE].contains(&&**name);
        let is_needless = is_ready_made && name.starts_with("KALE_") && !is_needed;
        (is_secret || !(name.starts_with("ARGO_") || name.starts_with("KFP_"))) && !is_needless
    });
    let mut sources = own.env_from.unwrap_or_default();
    sources.retain(|each| each.config_map_ref.as_ref().is_none_or(|map| map.name != KFP_VARIABLES));
    pod.container = Container {
        name: container_name.into(),
        image: own.image,
        image_pull_policy: own.image_pull_policy,
        working_dir: own.working_dir,
        env: Some(variables),
        env_from: Some(sources),
        resources: own.resources,
        security_context: typed(security::without_hardening(json!(own.security_context))),
        ..pod.container
    };
    pod.spec = PodSpec {
        affinity: spec.affinity,
        image_pull_secrets: spec.image_pull_secrets,
        node_selector: spec.node_selector,
        priority_class_name: spec.priority_class_name.filter(|name| !name.is_empty()),
        runtime_class_name: spec.runtime_class_name,
        security_context: spec.security_context,
        service_account_name: spec.service_account_name,
        tolerations: spec.tolerations,
        ..pod.spec
    };
    pod
}

/// Copies only the labels and annotations that tags set. The rest belong to the step's controllers.
fn copy_metadata(step: &Pod, variables: &[EnvVar], pod: &mut PodBuilder) {
    let keys = variables.iter().find(|variable| variable.name == METADATA_KEYS_VARIABLE);
    let keys = keys.and_then(|variable| variable.value.as_deref()).unwrap_or_default();
    for key in keys.split(',').filter(|key| *key != ISTIO_INJECTION).chain([COLOCATION_LABEL]) {
        step.labels().get(key).inspect(|value| pod.label(key, value));
        step.annotations().get(key).inspect(|value| pod.annotate(key, value));
    }
    pod.disable_sidecar();
}

/// In a patch, an unnamed container means the workers' container, whose name depends on the kind.
fn apply(mut patch: Value, template: &mut Value, container_name: &str) -> Result<()> {
    let containers = patch.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
        container.entry("name").or_insert(container_name.into());
    }
    merge(template, patch);
    let typed =
        serde_json::from_value::<k8s_openapi::api::core::v1::PodTemplateSpec>(template.clone());
    let to_error =
        |why: String| Error::new(format!("the profile's `patch` does not fit a pod: {why}"));
    match typed.map_err(|error| to_error(error.to_string()))?.spec {
        Some(pod) if pod.containers.first().is_some_and(|it| it.name == container_name) => Ok(()),
        _ => Err(to_error("it removes the workers' container".into())),
    }
}

#[cfg(test)]
mod tests {
    use kale_pod::conventions::gpu_toleration;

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
    fn a_ready_made_image_gets_neither_its_step_s_layers_nor_their_user() {
        let step = Pod { spec: PodBuilder::agent("base#index").build().spec, ..Pod::default() };
        let compute = Compute { image: Some("theirs".into()), ..Compute::default() };
        let work = Work::ReadyMade { command: &[] };
        let template = workers(&step, "j", "node", &compute, &<_>::default(), work).unwrap();
        let text = template.to_string();
        assert!(!text.to_lowercase().contains("layers") && !text.contains("runAsUser"), "{text}");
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
