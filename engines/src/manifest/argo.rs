//! The Argo Workflow.

use std::time::Duration;

use k8s_openapi::api::core::v1::Volume;
use kale_cluster::pod_builder::PodBuilder;
use kale_core::context::STORE_VARIABLE;
use kale_executor::schedule::{FIRST_PAUSE, LONGEST_PAUSE, pause_after};
use kale_plan::Plan;
use kale_plan::text::protect;
use kale_pod::admission::{helper_resources, restricted_context};
use kale_pod::conventions::{RUN_LABEL, USER};
use serde_json::{Map, Value, json};

use super::pod::{self, NewClaim, STORE_VOLUME};
use super::{Run, STORE_MOUNT, Target, Work, parameter_key, parameter_text, pruned};
use crate::Result;

const ENTRYPOINT: &str = "all--steps";
/// The size of the claim that serves as the store when none is set.
const OWN_STORE_SIZE: &str = "10Gi";

/// The Workflow of `run`, named by the run's id. Without a run, it can be submitted repeatedly.
pub fn workflow(plan: &Plan, target: &Target, run: Option<&Run>) -> Result<Value> {
    let id = run.map_or("{{workflow.name}}", |run| &run.id);
    let (graph, on_exit) = (Work::graph(plan)?, Work::on_exit(plan));
    let node = |work: &Work| {
        let needs = Vec::from_iter(work.needs(plan).iter().map(|need| need.name(plan)));
        pruned(json!({"name": work.name(plan), "template": work.name(plan), "dependencies": needs}))
    };
    // As in a local run, a failure blocks only the steps that depend on the failed step.
    let dag = json!({"failFast": false, "tasks": Vec::from_iter(graph.iter().map(node))});
    let mut templates = vec![json!({"name": ENTRYPOINT, "dag": dag, "retryStrategy": retries(0)})];
    let common = step_pod(plan, target, Work::EndJobs, id)?;
    for &work in graph.iter().chain(&on_exit) {
        templates.push(template(plan, work, step_pod(plan, target, work, id)?, &common));
    }

    let given = run.map(|run| run.parameters.clone()).unwrap_or_default();
    let parameters = Vec::from_iter(plan.parameters.iter().map(|parameter| {
        json!({"name": parameter_key(&parameter.name), "value": protect(parameter_text(parameter, &given))})
    }));
    // Argo creates each claim, and a volume with the same name as the claim's template.
    let store = NewClaim {
        volume: STORE_VOLUME.into(),
        suffix: String::new(),
        size: OWN_STORE_SIZE.into(),
    };
    let claims = pod::new_claims(plan).into_iter().chain(target.store.is_none().then_some(store));
    let claims = Vec::from_iter(claims.map(|claim| claim.manifest(plan, target, &claim.volume)));
    let spec = pruned(json!({
        "entrypoint": ENTRYPOINT,
        "onExit": on_exit.map(|work| work.name(plan)),
        "arguments": pruned(json!({"parameters": parameters})),
        "activeDeadlineSeconds": plan.metadata.timeout,
        "serviceAccountName": target.service_account,
        "imagePullSecrets": common.spec.image_pull_secrets,
        "securityContext": common.spec.security_context,
        "podMetadata": common.metadata,
        "podSpecPatch": executor_patch(plan, target),
        "volumes": common.spec.volumes,
        "volumeClaimGC": (!claims.is_empty()).then(|| json!({"strategy": "OnWorkflowCompletion"})),
        "volumeClaimTemplates": claims,
        "templates": templates,
    }));
    let metadata = match run {
        Some(run) => json!({"name": run.id, "labels": {RUN_LABEL: run.id}}),
        None => json!({"generateName": format!("{}-", plan.name)}),
    };
    Ok(
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": metadata, "spec": spec}),
    )
}

/// Values are passed through the store, so the Workflow creates its own store if none is set.
fn step_pod(plan: &Plan, target: &Target, work: Work, id: &str) -> Result<PodBuilder> {
    let mut pod = pod::refuse_tags(pod::for_work(plan, target, work)?)?;
    if target.store.is_none() {
        pod.variable(STORE_VARIABLE, STORE_MOUNT);
        pod.mount(STORE_VOLUME, STORE_MOUNT);
    }
    pod::bind_to_run(&mut pod, plan, target, id);
    Ok(pod)
}

/// The template of `work`, without the metadata and volumes that the Workflow gives every pod.
fn template(plan: &Plan, work: Work, pod: PodBuilder, common: &PodBuilder) -> Value {
    let PodBuilder { mut metadata, spec, mut container } = pod;
    let placeholder = |name: &str| format!("{{{{workflow.parameters.{}}}}}", parameter_key(name));
    container.args = Some(work.launch(plan, |name| Some(placeholder(name))).to_args());
    let is_common = |volume: &Volume| common.spec.volumes.iter().flatten().any(|it| it == volume);
    let volumes = Vec::from_iter(spec.volumes.into_iter().flatten().filter(|it| !is_common(it)));
    let ours = &common.metadata;
    for (own, ours) in
        [(&mut metadata.labels, &ours.labels), (&mut metadata.annotations, &ours.annotations)]
    {
        own.get_or_insert_default()
            .retain(|key, value| ours.iter().all(|it| it.get(key) != Some(value)));
    }
    pruned(json!({
        "name": work.name(plan),
        "metadata": pruned(json!(metadata)),
        "retryStrategy": retries(work.retries(plan)),
        "container": container,
        "volumes": volumes,
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "affinity": spec.affinity,
        "serviceAccountName": spec.service_account_name,
    }))
}

/// Argo adds two containers to each pod, by default with no security context and no resources.
/// If the namespace is known to admit those containers, the Argo controller's own settings for them
/// are left unchanged.
fn executor_patch(plan: &Plan, target: &Target) -> Option<String> {
    let (admission, mut fields) = (target.admission.as_ref(), Map::new());
    let context = &plan.metadata.security_context;
    if admission.is_none_or(|it| it.is_restricted) && !context.allows_root() {
        let mut hardened = restricted_context();
        // The executor's image runs as root.
        hardened["runAsUser"] = context.run_as_user.unwrap_or(USER.into()).into();
        fields.insert("securityContext".into(), hardened);
    }
    if admission.is_none_or(|it| it.needs_resources) {
        fields.insert("resources".into(), helper_resources());
    }
    let container = |name: &str| {
        Map::from_iter(fields.clone().into_iter().chain([("name".into(), name.into())]))
    };
    let patch = json!({"initContainers": [container("init")], "containers": [container("wait")]});
    (!fields.is_empty()).then(|| patch.to_string())
}

/// A template with no strategy would get the Argo controller's default, so even 0 is written.
fn retries(limit: u32) -> Value {
    if limit == 0 {
        return json!({"limit": 0});
    }
    let seconds = |pause: Duration| format!("{}s", pause.as_secs());
    // Older versions of Argo do not support `cap`, so the field is set only where it has an effect.
    let cap = (pause_after(limit) == LONGEST_PAUSE).then(|| seconds(LONGEST_PAUSE));
    let backoff = pruned(json!({"duration": seconds(FIRST_PAUSE), "factor": 2, "cap": cap}));
    // Argo's default policy would not retry a pod that was deleted.
    json!({"limit": limit, "retryPolicy": "Always", "backoff": backoff})
}
