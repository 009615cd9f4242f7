//! The Argo Workflow.

use std::collections::BTreeMap;
use std::time::Duration;

use kale_core::context::STORE_VARIABLE;
use kale_pod::admission::{helper_resources, restricted_context};
use kale_pod::conventions::USER;
use kale_pod::launch::protect;
use kale_tasks::schedule::{FIRST_PAUSE, LONGEST_PAUSE, pause_after};
use serde::Serialize;
use serde_json::{Map, json};

use super::pod::{Claim, Container, Metadata, Named, SecurityContext, Volume};
use super::setup::{Mount, STORE_VOLUME, Setup, Source, launch};
use super::{
    Error, Placement, Run, STORE_MOUNT, Target, Work, is_default, parameter_key, parameter_text,
};
use crate::plan::Plan;

const ENTRYPOINT: &str = "all--steps";
/// The size of the claim that serves as the store when none is set.
const OWN_STORE_SIZE: &str = "10Gi";

/// A Workflow, whose name is the run's id.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workflow {
    api_version: &'static str,
    kind: &'static str,
    metadata: Name,
    spec: Spec,
}

impl Workflow {
    /// The Workflow of `run`. Without a run, the Workflow can be submitted repeatedly.
    pub fn new(plan: &Plan, target: &Target, run: Option<&Run>) -> Result<Workflow, Error> {
        let id = run.map_or("{{workflow.name}}", |run| &run.id);
        let graph = Work::graph(plan)?;
        let node = |work: &Work| {
            let dependencies = work.needs(plan).iter().map(|need| need.name(plan).into()).collect();
            Node { name: work.name(plan).into(), template: work.name(plan).into(), dependencies }
        };
        // As in a local run, a failure blocks only the steps that depend on the failed step.
        let dag = Dag { fail_fast: false, tasks: graph.iter().map(node).collect() };
        let mut templates =
            vec![Template::Dag { name: ENTRYPOINT, dag, retry_strategy: Retries::new(0) }];
        let on_exit = Work::on_exit(plan);
        for &work in graph.iter().chain(&on_exit) {
            let mut setup = setup(plan, target, work)?;
            setup.colocate(plan, target, id);
            let value = |name: &str| format!("{{{{workflow.parameters.{}}}}}", parameter_key(name));
            let launch = launch(plan, work, |name| Some(value(name)));
            let container = Box::new(Container::new(plan, &setup, &launch, id));
            // The other volumes are declared on the Workflow.
            setup.mounts.retain(|mount| matches!(mount.source, Source::Memory(_)));
            templates.push(Template::Pod {
                name: work.name(plan).into(),
                metadata: Metadata::of_task(&setup),
                retry_strategy: Retries::new(setup.options.retries.unwrap_or(0)),
                container,
                volumes: Volume::all(&setup, |_| None),
                placement: setup.placement.into(),
            });
        }

        let given = run.map(|run| run.parameters.clone()).unwrap_or_default();
        let common = setup(plan, target, Work::EndJobs)?;
        let claims = new_claims(plan, target, &common);
        let spec = Spec {
            entrypoint: ENTRYPOINT,
            on_exit: on_exit.map(|work| work.name(plan).into()),
            arguments: Arguments::new(plan, &given),
            active_deadline_seconds: plan.metadata.timeout,
            service_account_name: target.service_account.clone(),
            image_pull_secrets: Named::all(&target.pull_secrets),
            security_context: SecurityContext::new(plan, &common),
            pod_metadata: Metadata::of_run(id),
            pod_spec_patch: executor_patch(plan, target),
            volumes: Volume::all(&common, |_| None),
            volume_claim_gc: (!claims.is_empty())
                .then_some(Collection { strategy: "OnWorkflowCompletion" }),
            volume_claim_templates: claims,
            templates,
        };
        let metadata = match run {
            Some(run) => Name::Given { name: run.id.clone(), labels: run_label(run) },
            None => Name::Generated { generate_name: format!("{}-", plan.name) },
        };
        Ok(Workflow { api_version: "argoproj.io/v1alpha1", kind: "Workflow", metadata, spec })
    }

    /// The content of `workflow.yaml`.
    pub fn to_yaml(&self) -> String {
        super::yaml(self)
    }
}

fn run_label(run: &Run) -> BTreeMap<&'static str, String> {
    [(super::RUN_LABEL, run.id.clone())].into()
}

/// Values are passed through the store, so the Workflow creates its own store if none is set.
fn setup(plan: &Plan, target: &Target, work: Work) -> Result<Setup, Error> {
    let mut setup = Setup::new(plan, target, work)?.refuse_tags()?;
    if target.store.is_none() {
        setup.variables.insert(STORE_VARIABLE.into(), STORE_MOUNT.into());
        setup.mounts.push(Mount::of_store(Source::NewClaim(STORE_VOLUME.into())));
    }
    Ok(setup)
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

/// Argo creates each claim, and a volume with the same name as the claim's template.
fn new_claims(plan: &Plan, target: &Target, setup: &Setup) -> Vec<Claim> {
    let claim = |mount: &Mount| {
        let Source::NewClaim(_) = mount.source else { return None };
        let volume = plan.metadata.volumes.iter().find(|v| v.mount_point == mount.path);
        let size = volume.and_then(|volume| volume.new_size.as_deref());
        Some(Claim::new(plan, target, mount.name.clone(), size.unwrap_or(OWN_STORE_SIZE)))
    };
    setup.mounts.iter().filter_map(claim).collect()
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Name {
    Given { name: String, labels: BTreeMap<&'static str, String> },
    Generated { generate_name: String },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    entrypoint: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_exit: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    arguments: Arguments,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_deadline_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_account_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    image_pull_secrets: Vec<Named>,
    #[serde(skip_serializing_if = "is_default")]
    security_context: SecurityContext,
    pod_metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_spec_patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volume_claim_templates: Vec<Claim>,
    #[serde(rename = "volumeClaimGC", skip_serializing_if = "Option::is_none")]
    volume_claim_gc: Option<Collection>,
    templates: Vec<Template>,
}

#[derive(Clone, Debug, Serialize)]
struct Collection {
    strategy: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Arguments {
    parameters: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Argument {
    name: String,
    value: String,
}

impl Arguments {
    fn new(plan: &Plan, given: &BTreeMap<String, String>) -> Arguments {
        let parameters = plan.parameters.iter().map(|parameter| Argument {
            name: parameter_key(&parameter.name),
            value: protect(parameter_text(parameter, given)).into(),
        });
        Arguments { parameters: parameters.collect() }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Template {
    Dag {
        name: &'static str,
        dag: Dag,
        retry_strategy: Retries,
    },
    Pod {
        name: String,
        #[serde(skip_serializing_if = "is_default")]
        metadata: Metadata,
        retry_strategy: Retries,
        container: Box<Container>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        volumes: Vec<Volume>,
        #[serde(flatten)]
        placement: Box<Placement>,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Dag {
    fail_fast: bool,
    tasks: Vec<Node>,
}

#[derive(Clone, Debug, Serialize)]
struct Node {
    name: String,
    template: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dependencies: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Retries {
    limit: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_policy: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<Box<Backoff>>,
}

#[derive(Clone, Debug, Serialize)]
struct Backoff {
    duration: String,
    factor: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cap: Option<String>,
}

impl Retries {
    /// A template with no strategy would get the Argo controller's default, so even 0 is written.
    fn new(limit: u32) -> Retries {
        if limit == 0 {
            return Retries { limit, retry_policy: None, backoff: None };
        }
        let seconds = |pause: Duration| format!("{}s", pause.as_secs());
        // Older versions of Argo do not support `cap`, so the field is set only where it has an
        // effect.
        let cap = (pause_after(limit) == LONGEST_PAUSE).then(|| seconds(LONGEST_PAUSE));
        let backoff = Backoff { duration: seconds(FIRST_PAUSE), factor: 2, cap };
        // Argo's default policy would not retry a pod that was deleted.
        Retries { limit, retry_policy: Some("Always"), backoff: Some(backoff.into()) }
    }
}
