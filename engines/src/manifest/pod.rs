//! A task's pod, whichever orchestrator starts it.

use k8s_openapi::api::core::v1::{PodSecurityContext, PodTemplateSpec};
use kale_cluster::pod_builder::{PodBuilder, typed};
use kale_core::context::{RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_core::gpu;
use kale_core::job::PROFILE_VARIABLE;
use kale_jobs::{Compute, Resources};
use kale_plan::quantity::has_gpus;
use kale_plan::text::{escape, protect};
use kale_plan::{Options, Plan};
use kale_pod::admission;
use kale_pod::conventions::{COLOCATION_LABEL, METADATA_KEYS_VARIABLE, RUN_LABEL, USER};
use kale_pod::launch::{Decision, Format, TERMINATION_LOG};
use serde_json::{Value, json};

use super::{Colocation, Run, STORE_MOUNT, Store, Target, Work};
use crate::{Error, Result};

/// The name of the store's volume. The notebook's volumes are named by their number.
pub(super) const STORE_VOLUME: &str = "kale-store";

/// The pod that does `work` for `run`. The caller is responsible for retries.
pub fn template(plan: &Plan, target: &Target, run: &Run, work: Work) -> Result<PodTemplateSpec> {
    let mut pod = for_work(plan, target, work)?;
    for claim in new_claims(plan) {
        pod.claim(&claim.volume, &claim.name_in(run));
    }
    bind_to_run(&mut pod, plan, target, &run.id);
    let mut launch = work.launch(plan, |name| Some(protect(run.parameters.get(name)?).into()));
    for (_, task) in work.decides(plan) {
        let (task, path) = (task.name.clone(), TERMINATION_LOG.into());
        launch.decisions.push(Decision { task, format: Format::Line, path });
    }
    pod.container.args = Some(launch.to_args());
    pod.spec.service_account_name =
        pod.spec.service_account_name.or(target.service_account.clone());
    Ok(pod.build())
}

/// The parts of the pod of `work` that all orchestrators share. The [`new_claims`] are mounted, but
/// each orchestrator defines their volumes in its own way.
pub(super) fn for_work(plan: &Plan, target: &Target, work: Work) -> Result<PodBuilder> {
    let options = work.task(plan).map(|task| task.options.clone()).unwrap_or_default();
    let compute = compute_of(plan, target, work, &options)?;
    let Resources { limits, requests } = &compute.resources;
    let cuda_image = target.cuda_image.as_ref().filter(|_| has_gpus(limits, requests));
    let mut pod = PodBuilder::agent(match &compute.image {
        Some(base) => target.images.get(base).ok_or_else(|| {
            Error::new(format!("no image was made on `{base}`, which `{}` needs", work.name(plan)))
        })?,
        None => cuda_image.unwrap_or(&target.image),
    });
    let mut variables = target.variables.clone();
    variables.extend(cuda_image.map(|_| (gpu::STEP_VARIABLE.into(), "1".into())));
    if let Some(store) = &target.store {
        let address = if let Store::Url(url) = store { url } else { STORE_MOUNT };
        variables.insert(STORE_VARIABLE.into(), address.into());
        mount_store(&mut pod, store);
    }
    for (index, volume) in plan.metadata.volumes.iter().enumerate() {
        variables.extend(volume.variable.clone().map(|name| (name, volume.mount_point.clone())));
        pod.mount(&volume_name(index), &volume.mount_point);
        if volume.new_size.is_none() {
            pod.claim(&volume_name(index), &volume.name);
        }
    }
    let admission = target.admission.clone().unwrap_or_default();
    if plan.uses_jobs {
        variables.extend(options.compute.clone().map(|name| (PROFILE_VARIABLE.into(), name)));
        // Workers copy these labels and annotations from their step's pod, which also carries those
        // of its Kubernetes controllers.
        let keys = Vec::from_iter(options.labels.keys().chain(options.annotations.keys()).cloned());
        variables
            .extend((!keys.is_empty()).then(|| (METADATA_KEYS_VARIABLE.into(), keys.join(","))));
        variables
            .extend(target.admission.iter().map(|it| (admission::VARIABLE.into(), it.to_text())));
    }
    if let Some(mlflow) = target.mlflow.as_ref().filter(|_| work == Work::Report) {
        variables.insert(kale_mlflow::pod::VARIABLE.into(), mlflow.to_text());
        let namespace = json!({"fieldRef": {"fieldPath": "metadata.namespace"}});
        pod.variable_from(kale_mlflow::pod::NAMESPACE_VARIABLE, namespace);
    }
    variables.iter().for_each(|(name, value)| pod.variable(name, &escape(value)));
    for (name, from) in target.secrets.iter().chain(&options.secrets) {
        pod.variable_from(name, super::secret_source(from));
    }
    options.labels.iter().for_each(|(key, value)| pod.label(key, value));
    options.annotations.iter().for_each(|(key, value)| pod.annotate(key, value));

    pod.apply(&compute, &admission);
    pod.select_nodes(&target.node_selector);
    pod.tolerate(target.colocation.as_ref().map_or(&[], Colocation::tolerations));
    pod.pull_secrets(&target.pull_secrets);
    let asked = &plan.metadata.security_context;
    pod.container.security_context.take_if(|_| asked.allows_root());
    let default_user = pod.spec.security_context.take().and_then(|it| it.run_as_user);
    let context = PodSecurityContext {
        run_as_user: asked.run_as_user.or(default_user),
        run_as_group: asked.run_as_group,
        run_as_non_root: asked.run_as_non_root,
        ..<_>::default()
    };
    pod.spec.security_context = Some(context).filter(|it| *it != PodSecurityContext::default());
    Ok(pod)
}

/// The task's tags over its profile.
fn compute_of(plan: &Plan, target: &Target, work: Work, options: &Options) -> Result<Compute> {
    // If a step starts jobs, its profile applies to the jobs. The step itself needs no GPUs.
    let starts_jobs = work.task(plan).is_some_and(|task| task.starts_jobs);
    let profile = options.compute.as_ref().and_then(|name| target.profiles.0.get(name));
    let profile = profile.filter(|_| !starts_jobs).cloned().unwrap_or_default();
    for (label, value) in &target.node_selector {
        if let Some(other) = profile.node_selector.get(label).filter(|other| *other != value) {
            return Err(Error::new(format!(
                "the profile of `{}` wants nodes whose `{label}` is `{other}`, but its program \
                 is built for `{value}`; change the profile, or the setting `architecture`",
                work.name(plan)
            )));
        }
    }
    let resources =
        Resources { limits: options.limits.clone(), requests: options.requests.clone() };
    Ok(Compute { resources, image: options.image.clone(), ..Compute::default() }.over(profile))
}

pub(super) fn mount_store(pod: &mut PodBuilder, store: &Store) {
    match store {
        // A node that lacks the directory must refuse the pod, not make an empty one.
        Store::Directory(path) => {
            pod.volume(STORE_VOLUME, json!({"hostPath": {"path": path, "type": "Directory"}}))
        }
        Store::Volume(claim) => pod.claim(STORE_VOLUME, claim),
        Store::Url(_) => return,
    }
    pod.mount(STORE_VOLUME, STORE_MOUNT);
}

/// Adds what KFP either sets itself or cannot express: the run's id, the volumes' group, and the
/// affinity that keeps the pods of a ReadWriteOnce claim on one node.
pub(super) fn bind_to_run(pod: &mut PodBuilder, plan: &Plan, target: &Target, id: &str) {
    pod.disable_sidecar();
    pod.label(RUN_LABEL, id);
    pod.variable(RUN_ID_VARIABLE, id);
    pod.expose_name();
    let has_store_claim = matches!(target.store, Some(Store::Volume(_)) | None);
    if has_store_claim || !plan.metadata.volumes.is_empty() {
        pod.volume_group(plan.metadata.security_context.run_as_group.unwrap_or(USER.into()));
    }
    // With no store, a Workflow creates a claim as its store.
    let creates_claims = target.store.is_none() || !new_claims(plan).is_empty();
    let own = creates_claims && target.creates_single_node_claims(plan);
    let own = own.then(|| Colocation::Together(id.into()));
    let Some(colocation) = target.colocation.clone().or(own) else { return };
    pod.spec.affinity = Some(typed(colocation.affinity()));
    if let Colocation::Together(group) = colocation {
        pod.label(COLOCATION_LABEL, &group);
    }
}

/// Argo, which also runs KFP's pipelines, reads `{{` as a template tag, and has no escape for it.
pub(super) fn refuse_tags(pod: PodBuilder) -> Result<PodBuilder> {
    let annotations = pod.metadata.annotations.iter().flatten();
    let variables =
        pod.container.env.iter().flatten().filter_map(|it| Some((&it.name, it.value.as_ref()?)));
    let mounts = pod.container.volume_mounts.iter().flatten().map(|it| &it.mount_path);
    let on_nodes =
        pod.spec.volumes.iter().flatten().filter_map(|it| Some(&it.host_path.as_ref()?.path));
    let paths = on_nodes.chain(mounts).map(|path| (path, path));
    let tagged = annotations.chain(variables).chain(paths).find(|(_, text)| text.contains("{{"));
    match tagged.map(|(name, _)| name.clone()) {
        None => Ok(pod),
        Some(name) => Err(Error::new(format!(
            "`{name}` holds `{{{{`, which Argo and Kubeflow would expand; \
             change it, or run with `--on kubernetes`"
        ))),
    }
}

fn volume_name(index: usize) -> String {
    format!("volume-{index}")
}

/// A claim that a run creates for itself.
pub struct NewClaim {
    /// The volume's name within a pod.
    pub(super) volume: String,
    /// The end of the claim's name.
    pub(super) suffix: String,
    pub(super) size: String,
}

/// The claims that must exist before the pods of `plan` can start.
pub fn new_claims(plan: &Plan) -> Vec<NewClaim> {
    let volumes = plan.metadata.volumes.iter().enumerate();
    let claims = volumes.filter_map(|(index, it)| {
        Some(NewClaim {
            volume: volume_name(index),
            suffix: it.name.clone(),
            size: it.new_size.clone()?,
        })
    });
    claims.collect()
}

pub(super) fn access_mode(plan: &Plan, target: &Target) -> &'static str {
    if target.creates_single_node_claims(plan) { "ReadWriteOnce" } else { "ReadWriteMany" }
}

impl NewClaim {
    /// The name that the pods of [`template`] expect.
    pub fn name_in(&self, run: &Run) -> String {
        format!("{}-{}", run.id, self.suffix)
    }

    pub fn manifest(&self, plan: &Plan, target: &Target, name: &str) -> Value {
        let spec = super::pruned(json!({
            "accessModes": [access_mode(plan, target)],
            "resources": {"requests": {"storage": self.size}},
            "storageClassName": plan.metadata.storage_class,
        }));
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
    }
}

#[cfg(test)]
mod tests {
    use kale_plan::Task;

    use super::*;
    use crate::manifest::kfp::{Pipeline, Version};

    fn plan() -> Plan {
        let task =
            |name: &str| Task { name: name.into(), steps: vec![name.into()], ..<_>::default() };
        let mut tasks = vec![task("plain"), task("gpu")];
        tasks[1].options.limits.insert(kale_plan::gpu::RESOURCE.into(), "1".into());
        Plan { name: "p".into(), tasks, ..Plan::default() }
    }

    fn target() -> Target {
        Target { image: "own#1".into(), cuda_image: Some("cuda#2".into()), ..Target::default() }
    }

    #[test]
    fn each_pod_loads_the_layers_of_its_own_image_and_not_as_root() {
        let mut plan = plan();
        for (task, image, index, asked) in [(0, "own", "1", None), (1, "cuda", "2", Some(7))] {
            plan.metadata.security_context.run_as_user = asked;
            let pod = for_work(&plan, &target(), Work::Task(task)).unwrap();
            let variable = json!({"name": kale_pod::layers::INDEX_VARIABLE, "value": index});
            assert!(pod.container.env.unwrap().contains(&typed(variable)));
            assert_eq!(pod.container.image.unwrap(), image);
            assert_eq!(pod.spec.security_context.unwrap().run_as_user, asked.or(Some(USER.into())));
        }
    }

    #[test]
    fn only_a_kfp_that_knows_the_field_gets_the_default_user() {
        for (kfp_version, expected) in
            [(None, false), (Some(Version(2, 15)), false), (Some(Version(2, 16)), true)]
        {
            let pipeline =
                Pipeline::new(&plan(), &Target { kfp_version, ..target() }, &<_>::default());
            assert_eq!(pipeline.unwrap().to_yaml().contains("runAsUser"), expected);
        }
    }
}
