//! Builds the pod template of every step, worker and helper.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, EnvVar, LocalObjectReference, PodSpec, PodTemplateSpec, ResourceRequirements,
    Toleration, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kale_jobs::{Compute, Resources};
use kale_plan::quantity::has_gpus;
use kale_pod::admission::{Admission, helper_resources, restricted_context};
use kale_pod::conventions::{CONTAINER, ISTIO_INJECTION, gpu_toleration};
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The default size of `/dev/shm` in a pod with GPUs. NCCL needs more than 64 MB.
const GPU_SHARED_MEMORY: &str = "2Gi";

/// Converts JSON that kale-rs has written, or has validated, to a Kubernetes type.
pub fn typed<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).expect("the JSON fits the Kubernetes type")
}

/// A pod with one container.
#[derive(Clone, Debug, Default)]
pub struct PodBuilder {
    pub metadata: ObjectMeta,
    /// The pod, without its container.
    pub spec: PodSpec,
    pub container: Container,
}

impl PodBuilder {
    /// A hardened pod that runs the agent of `image` once.
    pub fn agent(image: &str) -> PodBuilder {
        let container = Container {
            name: CONTAINER.into(),
            security_context: Some(typed(restricted_context())),
            ..Container::default()
        };
        let spec = PodSpec { restart_policy: Some("Never".into()), ..PodSpec::default() };
        let mut pod = PodBuilder { metadata: ObjectMeta::default(), spec, container };
        pod.run_agent(image);
        pod
    }

    /// A small pod in which the agent runs no cell and no worker.
    pub fn helper(image: &str, args: &[&str]) -> PodBuilder {
        let mut pod = PodBuilder::agent(image);
        pod.container.args = Some(args.iter().map(|arg| arg.to_string()).collect());
        pod.container.resources = Some(typed(helper_resources()));
        pod.spec.termination_grace_period_seconds = Some(1);
        pod.disable_sidecar();
        pod
    }

    /// Istio's sidecar would keep the pod from ever ending. An earlier choice is kept.
    pub fn disable_sidecar(&mut self) {
        for map in [&mut self.metadata.labels, &mut self.metadata.annotations] {
            map.get_or_insert_default().entry(ISTIO_INJECTION.into()).or_insert("false".into());
        }
    }

    pub fn label(&mut self, key: &str, value: &str) {
        self.metadata.labels.get_or_insert_default().insert(key.into(), value.into());
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    /// Sets a variable. Kubernetes expands `$(NAME)` and `$$` in `value`.
    pub fn variable(&mut self, name: &str, value: &str) {
        self.set_variable(typed(json!({"name": name, "value": value})));
    }

    /// Sets a variable from a source such as `{"secretKeyRef": …}`.
    pub fn variable_from(&mut self, name: &str, source: Value) {
        self.set_variable(typed(json!({"name": name, "valueFrom": source})));
    }

    /// Sets the variable by which the agent finds its own pod.
    pub fn expose_name(&mut self) {
        let name = json!({"fieldRef": {"fieldPath": "metadata.name"}});
        self.variable_from(kale_core::context::POD_NAME_VARIABLE, name);
    }

    fn set_variable(&mut self, variable: EnvVar) {
        let all = self.container.env.get_or_insert_default();
        all.retain(|other| other.name != variable.name);
        all.push(variable);
    }

    /// Mounts the volume `name` at `path`, in place of any other volume there.
    pub fn mount(&mut self, name: &str, path: &str) {
        let mounts = self.container.volume_mounts.get_or_insert_default();
        mounts.retain(|mount| mount.mount_path != path);
        mounts.push(VolumeMount { name: name.into(), mount_path: path.into(), ..<_>::default() });
    }

    /// Defines the volume `name`, with a source such as `{"configMap": …}`.
    pub fn volume(&mut self, name: &str, source: Value) {
        let volumes = self.spec.volumes.get_or_insert_default();
        volumes.retain(|volume| volume.name != name);
        volumes.push(Volume { name: name.into(), ..typed(source) });
    }

    /// Defines the volume `name` as an existing claim.
    pub fn claim(&mut self, name: &str, claim: &str) {
        self.volume(name, json!({"persistentVolumeClaim": {"claimName": claim}}));
    }

    /// Takes the mounts that `keep` selects from another pod's container, with their volumes.
    pub fn copy_mounts(
        &mut self,
        pod: &PodSpec,
        container: &Container,
        keep: impl Fn(&VolumeMount) -> bool,
    ) {
        let mounts =
            Vec::from_iter(container.volume_mounts.iter().flatten().filter(|it| keep(it)).cloned());
        let is_mounted = |volume: &&Volume| mounts.iter().any(|mount| mount.name == volume.name);
        self.spec.volumes =
            Some(pod.volumes.iter().flatten().filter(is_mounted).cloned().collect());
        self.container.volume_mounts = Some(mounts);
    }

    /// Makes the volumes writable for `group`. Many new volumes belong to root.
    pub fn volume_group(&mut self, group: i64) {
        let context = self.spec.security_context.get_or_insert_default();
        context.fs_group = Some(group);
        context.fs_group_change_policy = Some("OnRootMismatch".into());
    }

    pub fn pull_secrets(&mut self, names: &[String]) {
        let secrets = names.iter().map(|name| LocalObjectReference { name: name.clone() });
        self.spec.image_pull_secrets = (!names.is_empty()).then(|| secrets.collect());
    }

    /// Adds labels that the node must have.
    pub fn select_nodes(&mut self, labels: &BTreeMap<String, String>) {
        for (key, value) in labels {
            self.spec.node_selector.get_or_insert_default().insert(key.clone(), value.clone());
        }
    }

    /// Adds the tolerations that the pod lacks.
    pub fn tolerate(&mut self, tolerations: &[Value]) {
        for toleration in tolerations.iter().cloned().map(typed::<Toleration>) {
            let all = self.spec.tolerations.get_or_insert_default();
            all.extend((!all.contains(&toleration)).then_some(toleration));
        }
    }

    /// Gives the pod the placement, account and shared memory of `compute`, and its resources over
    /// those that the container has.
    pub fn apply(&mut self, compute: &Compute, admission: &Admission) {
        let Resources { limits, requests } = &compute.resources;
        let has_gpus = has_gpus(limits, requests);
        self.select_nodes(&compute.node_selector);
        self.tolerate(&compute.tolerations);
        self.tolerate(has_gpus.then(gpu_toleration).as_slice());
        let account = &mut self.spec.service_account_name;
        *account = compute.service_account.clone().or(account.take());
        if let Some(size) =
            compute.shared_memory.as_deref().or(has_gpus.then_some(GPU_SHARED_MEMORY))
        {
            self.mount("kale-shared-memory", "/dev/shm");
            self.volume(
                "kale-shared-memory",
                json!({"emptyDir": {"medium": "Memory", "sizeLimit": size}}),
            );
        }
        let resources = compute.resources.clone().over(self.resources());
        self.container.resources = Some(requirements(resources, admission));
    }

    pub fn resources(&self) -> Resources {
        typed(json!(self.container.resources.clone().unwrap_or_default()))
    }

    pub fn build(self) -> PodTemplateSpec {
        let spec = PodSpec { containers: vec![self.container], ..self.spec };
        PodTemplateSpec { metadata: Some(self.metadata), spec: Some(spec) }
    }
}

/// A container's `resources`, with the amounts that `admission` requires.
pub(crate) fn requirements(resources: Resources, admission: &Admission) -> ResourceRequirements {
    let Resources { mut limits, mut requests } = resources;
    admission.complete(&mut limits, &mut requests);
    let [limits, requests] = [limits, requests].map(|amounts| {
        let amounts =
            BTreeMap::from_iter(amounts.into_iter().map(|(name, it)| (name, Quantity(it))));
        Some(amounts).filter(|amounts| !amounts.is_empty())
    });
    ResourceRequirements { limits, requests, claims: None }
}
