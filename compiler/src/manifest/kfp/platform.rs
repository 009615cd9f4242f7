//! The pipeline file's second document, which holds the Kubernetes-specific settings.

use kale_pod::conventions::HOSTNAME_LABEL;
use serde::Serialize;
use serde_json::{Value, json};

use super::Version;
use super::spec::{Deployment, OutputParameter};
use crate::manifest::colocation::node_term;
use crate::manifest::pod::{Metadata, SecurityContext};
use crate::manifest::setup::{Setup, Source};
use crate::manifest::{Colocation, Error, Target, is_default};
use crate::plan::Plan;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Document<'a> {
    pub platforms: Platforms<'a>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Platforms<'a> {
    pub kubernetes: &'a Kubernetes,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Kubernetes {
    pub deployment_spec: Deployment<Pod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline_config: Option<Config>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Config {
    pub active_deadline_seconds: u64,
}

/// Names are written as constants in the original fields, which every version of KFP 2 reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pod {
    #[serde(skip_serializing_if = "is_default")]
    pod_metadata: Metadata,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secret_as_env: Vec<Secret>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pvc_mount: Vec<Mount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    image_pull_secret: Vec<Secret>,
    #[serde(skip_serializing_if = "is_default")]
    security_context: SecurityContext,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_selector: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    empty_dir_mounts: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_affinity: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    field_path_as_env: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Secret {
    secret_name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    key_to_env: Vec<SecretVariable>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct SecretVariable {
    secret_key: String,
    env_var: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Mount {
    Existing { constant: String, mount_path: String },
    New { task_output_parameter: OutputParameter, mount_path: String },
}

impl Pod {
    pub fn new(plan: &Plan, target: &Target, setup: &Setup) -> Result<Pod, Error> {
        let mut secrets: Vec<Secret> = Vec::new();
        for (variable, key) in &setup.options.secrets {
            let entry = SecretVariable { secret_key: key.key.clone(), env_var: variable.clone() };
            match secrets.iter_mut().find(|secret| secret.secret_name == key.secret) {
                Some(secret) => secret.key_to_env.push(entry),
                None => secrets
                    .push(Secret { secret_name: key.secret.clone(), key_to_env: vec![entry] }),
            }
        }
        let (mut mounts, mut empty_dir_mounts) = (Vec::new(), Vec::new());
        for mount in &setup.mounts {
            let mount_path = mount.path.clone();
            mounts.push(match &mount.source {
                Source::Claim(claim) => Mount::Existing { constant: claim.clone(), mount_path },
                Source::NewClaim(_) => {
                    Mount::New { task_output_parameter: super::claims::name_of(mount), mount_path }
                }
                Source::Memory(size) => {
                    empty_dir_mounts.push(json!({
                        "volumeName": mount.name, "mountPath": mount_path, "medium": "Memory", "sizeLimit": size,
                    }));
                    continue;
                }
                Source::Node(path) => {
                    return Err(Error(format!(
                        "Kubeflow Pipelines cannot mount the store {path}, which is a directory; \
                         set `store` to pvc://CLAIM or s3://BUCKET"
                    )));
                }
            });
        }
        let pull_secret = |name: &String| Secret { secret_name: name.clone(), key_to_env: vec![] };
        let (mut labels, mut node_affinity) = (setup.placement.node_selector.clone(), Vec::new());
        if let Some(Colocation::Node { name, hostname, .. }) = &target.colocation {
            if target.kfp_version >= Some(Version::NODE_AFFINITY) {
                node_affinity.push(node_term(name));
            } else {
                labels.insert(HOSTNAME_LABEL.into(), hostname.clone());
            }
        }
        Ok(Pod {
            pod_metadata: Metadata::of_task(setup),
            secret_as_env: secrets,
            pvc_mount: mounts,
            image_pull_secret: target.pull_secrets.iter().map(pull_secret).collect(),
            security_context: security_context(plan, target),
            node_selector: (!labels.is_empty()).then(|| json!({"labels": labels})),
            tolerations: setup.placement.tolerations.clone(),
            empty_dir_mounts,
            node_affinity,
            field_path_as_env: Vec::new(),
        })
    }

    /// Gives the container a variable with the value of one of the pod's own fields.
    pub fn add_field_variable(&mut self, name: &str, field: &str) {
        self.field_path_as_env.push(json!({"name": name, "fieldPath": field}));
    }
}

/// KFP hardens a step's container except for `runAsNonRoot`. Older versions fail on that field.
fn security_context(plan: &Plan, target: &Target) -> SecurityContext {
    let mut context = SecurityContext::of_notebook(plan);
    let is_restricted = target.admission.as_ref().is_some_and(|it| it.is_restricted);
    let is_known = target.kfp_version.map_or(is_restricted, |it| it >= Version::SECURITY_CONTEXT);
    if is_known && !plan.metadata.security_context.allows_root() {
        context.run_as_non_root = Some(true);
    }
    context
}
