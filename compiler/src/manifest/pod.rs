//! A task's pod, in the shape of Kubernetes' own objects.

use std::collections::BTreeMap;

use kale_core::context::RUN_ID_VARIABLE;
use kale_pod::admission::restricted_context;
use kale_pod::conventions::{ISTIO_INJECTION, POD_NAME_VARIABLE, USER};
use kale_pod::launch::{Launch, protect};
use serde::Serialize;
use serde_json::Value;

use super::setup::{Setup, Source, launch};
use super::{CONTAINER, Error, PROGRAM, Placement, RUN_LABEL, Run, Target, Work, is_default};
use crate::plan::Plan;

/// A `PodTemplateSpec` with one container, which is never restarted.
#[derive(Clone, Debug, Serialize)]
pub struct Template {
    metadata: Metadata,
    spec: Spec,
}

impl Template {
    /// The pod that does `work` for `run`. The caller is responsible for retries.
    pub fn new(plan: &Plan, target: &Target, run: &Run, work: Work) -> Result<Template, Error> {
        let mut setup = Setup::new(plan, target, work)?;
        setup.colocate(plan, target, &run.id);
        let launch = launch(plan, work, |name| Some(protect(run.parameters.get(name)?).into()));
        let mut metadata = Metadata::of_run(&run.id);
        metadata.labels.extend(setup.options.labels.clone());
        metadata.annotations.extend(setup.options.annotations.clone());
        let mut placement = setup.placement.clone();
        placement.service_account_name =
            placement.service_account_name.or(target.service_account.clone());
        let spec = Spec {
            restart_policy: "Never",
            containers: [Container::new(plan, &setup, &launch, &run.id)],
            volumes: Volume::all(&setup, |name| Some(claim_name(run, name))),
            security_context: SecurityContext::new(plan, &setup),
            placement,
            image_pull_secrets: Named::all(&target.pull_secrets),
        };
        Ok(Template { metadata, spec })
    }
}

/// The claims that must be created for `run` before the pods of [`Template::new`].
pub fn new_claims(plan: &Plan, target: &Target, run: &Run) -> Vec<Claim> {
    let volumes = plan.metadata.volumes.iter();
    let claim = |name, size| Claim::new(plan, target, claim_name(run, name), size);
    volumes.filter_map(|volume| Some(claim(&volume.name, volume.new_size.as_ref()?))).collect()
}

fn claim_name(run: &Run, name: &str) -> String {
    format!("{}-{name}", run.id)
}

/// An object's labels and annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Metadata {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    /// The metadata of every pod of a run. Istio's sidecar is disabled, or the pod would never end.
    pub(super) fn of_run(id: &str) -> Metadata {
        let no_sidecar = (ISTIO_INJECTION.to_owned(), "false".to_owned());
        let labels = [(RUN_LABEL.into(), id.into()), no_sidecar.clone()].into();
        Metadata { labels, annotations: [no_sidecar].into() }
    }

    pub(super) fn of_task(setup: &Setup) -> Metadata {
        let options = &setup.options;
        Metadata { labels: options.labels.clone(), annotations: options.annotations.clone() }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    restart_policy: &'static str,
    containers: [Container; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "is_default")]
    security_context: SecurityContext,
    #[serde(flatten)]
    placement: Placement,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    image_pull_secrets: Vec<Named>,
}

/// The container that runs the program.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Container {
    name: &'static str,
    image: String,
    command: [&'static str; 1],
    args: Vec<String>,
    env: Vec<Variable>,
    #[serde(skip_serializing_if = "is_default")]
    resources: Resources,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volume_mounts: Vec<VolumeMount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    security_context: Option<Value>,
}

impl Container {
    pub(super) fn new(plan: &Plan, setup: &Setup, launch: &Launch, run_id: &str) -> Container {
        let Setup { options, .. } = setup;
        let own = [
            (RUN_ID_VARIABLE, Content::Value(run_id.into())),
            (
                POD_NAME_VARIABLE,
                Content::ValueFrom(Reference::FieldRef { field_path: "metadata.name" }),
            ),
        ];
        let plain = setup.variables.iter().map(|(name, v)| (&**name, Content::Value(v.clone())));
        let secret = options.secrets.iter().map(|(variable, secret)| {
            let (name, key) = (secret.secret.clone(), secret.key.clone());
            (&**variable, Content::ValueFrom(Reference::SecretKeyRef { name, key }))
        });
        let env = own.into_iter().chain(plain).chain(secret);
        let mounts = setup.mounts.iter();
        Container {
            name: CONTAINER,
            image: setup.image.clone(),
            command: [PROGRAM],
            args: launch.to_args(),
            env: env.map(|(name, content)| Variable { name: name.into(), content }).collect(),
            resources: Resources {
                limits: options.limits.clone(),
                requests: options.requests.clone(),
            },
            volume_mounts: mounts
                .map(|m| VolumeMount { name: m.name.clone(), mount_path: m.path.clone() })
                .collect(),
            security_context: (!plan.metadata.security_context.allows_root())
                .then(restricted_context),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Variable {
    name: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
enum Content {
    Value(String),
    ValueFrom(Reference),
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Reference {
    FieldRef { field_path: &'static str },
    SecretKeyRef { name: String, key: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Resources {
    #[serde(skip_serializing_if = "is_default")]
    limits: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    requests: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    mount_path: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Volume {
    name: String,
    #[serde(flatten)]
    source: VolumeSource,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum VolumeSource {
    PersistentVolumeClaim { claim_name: String },
    HostPath { path: String, r#type: &'static str },
    EmptyDir { medium: &'static str, size_limit: String },
}

impl Volume {
    /// `new_claim` returns the full name of a claim that the run creates, or `None` to omit it.
    pub(super) fn all(setup: &Setup, new_claim: impl Fn(&str) -> Option<String>) -> Vec<Volume> {
        let claim = |claim_name| VolumeSource::PersistentVolumeClaim { claim_name };
        let volumes = setup.mounts.iter().filter_map(|mount| {
            let source = match &mount.source {
                Source::Claim(name) => claim(name.clone()),
                Source::NewClaim(name) => claim(new_claim(name)?),
                Source::Memory(size) => {
                    VolumeSource::EmptyDir { medium: "Memory", size_limit: size.clone() }
                }
                // A node that lacks the directory must refuse the pod, not make an empty one.
                Source::Node(path) => {
                    VolumeSource::HostPath { path: path.clone(), r#type: "Directory" }
                }
            };
            Some(Volume { name: mount.name.clone(), source })
        });
        volumes.collect()
    }
}

/// A `PersistentVolumeClaim`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    api_version: &'static str,
    kind: &'static str,
    metadata: Named,
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSpec {
    access_modes: [&'static str; 1],
    resources: Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    storage_class_name: Option<String>,
}

pub(super) fn access_mode(plan: &Plan, target: &Target) -> &'static str {
    if target.creates_single_node_claims(plan) { "ReadWriteOnce" } else { "ReadWriteMany" }
}

impl Claim {
    pub(super) fn new(plan: &Plan, target: &Target, name: String, size: &str) -> Claim {
        let storage_class_name = plan.metadata.storage_class.clone();
        let requests = [("storage".into(), size.into())].into();
        let resources = Resources { requests, ..Resources::default() };
        Claim {
            api_version: "v1",
            kind: "PersistentVolumeClaim",
            metadata: Named { name },
            spec: ClaimSpec {
                access_modes: [access_mode(plan, target)],
                resources,
                storage_class_name,
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecurityContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_user: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_group: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as_non_root: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fs_group: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fs_group_change_policy: Option<&'static str>,
}

impl SecurityContext {
    /// What the notebook asks for, and no more.
    pub(super) fn of_notebook(plan: &Plan) -> SecurityContext {
        let asked = &plan.metadata.security_context;
        SecurityContext {
            run_as_user: asked.run_as_user,
            run_as_group: asked.run_as_group,
            run_as_non_root: asked.run_as_non_root,
            ..SecurityContext::default()
        }
    }

    pub(super) fn new(plan: &Plan, setup: &Setup) -> SecurityContext {
        let mut context = SecurityContext::of_notebook(plan);
        // Many new volumes are writable only by root.
        if setup.claims().next().is_some() {
            context.fs_group = Some(context.run_as_group.unwrap_or(USER.into()));
            context.fs_group_change_policy = Some("OnRootMismatch");
        }
        context
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Named {
    pub name: String,
}

impl Named {
    pub(super) fn all(names: &[String]) -> Vec<Named> {
        names.iter().map(|name| Named { name: name.clone() }).collect()
    }
}
