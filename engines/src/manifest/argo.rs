//! The Argo Workflow.

use std::time::Duration;

use k8s_openapi::api::core::v1::Volume;
use kale_cluster::pod_builder::PodBuilder;
use kale_core::context::STORE_VARIABLE;
use kale_executor::schedule::{FIRST_PAUSE, LONGEST_PAUSE, pause_after};
use kale_plan::text::protect;
use kale_plan::{Control, Plan};
use kale_pod::admission::{helper_resources, restricted_context};
use kale_pod::conventions::{RUN_LABEL, USER};
use serde_json::{Map, Value, json};

use super::pod::{self, NewClaim, STORE_VOLUME};
use super::{
    Run, STORE_MOUNT, Target, Work, decision, decision_key, parameter_key, parameter_text, pruned,
};
use crate::Result;

const ENTRYPOINT: &str = "all--steps";
/// The input of an element's template that holds its index, and the list of all those.
pub(crate) const ELEMENT_INPUT: &str = "element";
const ELEMENTS_INPUT: &str = "elements";
/// The size of the claim that serves as the store when none is set.
const OWN_STORE_SIZE: &str = "10Gi";

/// The Workflow of `run`, named by the run's id. Without a run, it can be submitted repeatedly.
pub fn workflow(plan: &Plan, target: &Target, run: Option<&Run>) -> Result<Value> {
    let id = run.map_or("{{workflow.name}}", |run| &run.id);
    let (graph, on_exit) = (Work::graph(plan)?, Work::on_exit(plan, target));
    let mut templates = vec![dag(ENTRYPOINT, graph.iter().map(|&work| node(plan, work)).collect())];
    let controls = plan.tasks.iter().filter_map(|task| Some((&task.name, task.control?)));
    templates.extend(controls.filter(|it| it.1.is_foreach()).map(|it| fan_out(it.0, it.1)));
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

/// As in a local run, a failure blocks only the steps that depend on the failed step.
fn dag(name: &str, tasks: Vec<Value>) -> Value {
    json!({"name": name, "dag": {"failFast": false, "tasks": tasks}, "retryStrategy": retries(0)})
}

fn node(plan: &Plan, work: Work) -> Value {
    let (name, needs) = (work.name(plan), work.needs(plan));
    let needs = Vec::from_iter(needs.iter().map(|need| need.name(plan)));
    let mut node = pruned(json!({"name": name, "template": name, "dependencies": needs}));
    let Work::Task(index) = work else { return node };
    let Some(list) = plan.tasks[index].list() else { return node };
    let (head, key) = (&plan.tasks[list.producer].name, decision_key(index));
    let decided = format!("{{{{tasks.{head}.outputs.parameters.{key}}}}}");
    if plan.tasks[index].control == Some(Control::When) {
        node["when"] = format!("{decided} == 1").into();
    } else {
        node["template"] = format!("{name}-all").into();
        node["arguments"] = json!({"parameters": [{"name": ELEMENTS_INPUT, "value": decided}]});
    }
    node
}

/// The elements of the task `name` have a DAG of their own, since `parallelism` limits a whole DAG.
fn fan_out(name: &str, control: Control) -> Value {
    let each = json!({
        "name": name,
        "template": name,
        "withParam": format!("{{{{inputs.parameters.{ELEMENTS_INPUT}}}}}"),
        "arguments": {"parameters": [{"name": ELEMENT_INPUT, "value": "{{item}}"}]},
    });
    let mut all = dag(&format!("{name}-all"), vec![each]);
    all["inputs"] = json!({"parameters": [{"name": ELEMENTS_INPUT}]});
    all["parallelism"] = control.at_once().into();
    pruned(all)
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
    let mut launch = work.launch(plan, |name| Some(placeholder(name)));
    let control = work.task(plan).and_then(|task| task.control);
    let inputs = control.filter(|it| it.is_foreach()).map(|_| {
        launch.element = Some(format!("{{{{inputs.parameters.{ELEMENT_INPUT}}}}}"));
        json!({"parameters": [{"name": ELEMENT_INPUT}]})
    });
    let outputs = Vec::from_iter(work.decides(plan).map(|(index, task)| {
        let (key, path) = (decision_key(index), format!("/tmp/{}", decision_key(index)));
        launch.decisions.push(decision(task, path.clone()));
        // Without a default, Argo would report the missing file instead of why the step failed.
        json!({"name": key, "valueFrom": {"path": path, "default": "none"}})
    }));
    container.args = Some(launch.to_args());
    let mut retries = retries(work.retries(plan));
    // An element that waits for its next attempt would let a later element overtake it.
    if let Some(Control::Foreach { in_order: true, .. }) = control {
        retries["backoff"].take();
    }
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
        "inputs": inputs,
        "outputs": pruned(json!({"parameters": outputs})),
        "retryStrategy": pruned(retries),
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
