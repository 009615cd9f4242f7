//! A pod in the terms of the pipeline file's second document, which has the Kubernetes settings.

use std::collections::BTreeMap;

use kale_cluster::pod_builder::PodBuilder;
use kale_plan::Plan;
use kale_pod::conventions::HOSTNAME_LABEL;
use serde_json::{Value, json};

use super::{Version, claims};
use crate::manifest::colocation::node_term;
use crate::manifest::{Colocation, Target, pruned};
use crate::{Error, Result};

/// Names are written as constants in the original fields, which every version of KFP 2 reads.
pub(super) fn settings(plan: &Plan, target: &Target, pod: &PodBuilder) -> Result<Value> {
    let (mut claims, mut in_memory) = (Vec::new(), Vec::new());
    for mount in pod.container.volume_mounts.iter().flatten() {
        let (name, path) = (&mount.name, &mount.mount_path);
        let Some(volume) = pod.spec.volumes.iter().flatten().find(|it| it.name == *name) else {
            let mut new = claims::name_of(name);
            new["mountPath"] = json!(path);
            claims.push(new);
            continue;
        };
        if let Some(directory) = &volume.host_path {
            return Err(Error::new(format!(
                "Kubeflow Pipelines cannot mount the store {}, which is a directory; \
                 set `store` to pvc://CLAIM or s3://BUCKET",
                directory.path
            )));
        }
        let existing = volume.persistent_volume_claim.iter();
        claims.extend(existing.map(|it| json!({"constant": it.claim_name, "mountPath": path})));
        in_memory.extend(volume.empty_dir.iter().map(|it| {
            pruned(json!({"volumeName": name, "mountPath": path, "medium": it.medium, "sizeLimit": it.size_limit}))
        }));
    }
    let (mut labels, mut affinity) =
        (pod.spec.node_selector.clone().unwrap_or_default(), Vec::new());
    if let Some(Colocation::Node { name, hostname, .. }) = &target.colocation {
        if target.kfp_version >= Some(Version::NODE_AFFINITY) {
            affinity.push(node_term(name));
        } else {
            labels.insert(HOSTNAME_LABEL.into(), hostname.clone());
        }
    }
    Ok(pruned(json!({
        "podMetadata": pod.metadata,
        "secretAsEnv": secrets(pod),
        "pvcMount": claims,
        "imagePullSecret": Vec::from_iter(target.pull_secrets.iter().map(|it| json!({"secretName": it}))),
        "securityContext": security_context(plan, target, pod),
        "nodeSelector": pruned(json!({"labels": labels})),
        "tolerations": pod.spec.tolerations,
        "emptyDirMounts": in_memory,
        "nodeAffinity": affinity,
    })))
}

fn secrets(pod: &PodBuilder) -> Vec<Value> {
    let mut by_secret = BTreeMap::<_, Vec<_>>::new();
    for variable in pod.container.env.iter().flatten() {
        if let Some(from) = variable.value_from.as_ref().and_then(|it| it.secret_key_ref.as_ref()) {
            let entry = json!({"secretKey": from.key, "envVar": variable.name});
            by_secret.entry(&from.name).or_default().push(entry);
        }
    }
    by_secret
        .into_iter()
        .map(|(name, keys)| json!({"secretName": name, "keyToEnv": keys}))
        .collect()
}

/// KFP hardens a step's container except for `runAsNonRoot`. Older versions fail on that field.
fn security_context(plan: &Plan, target: &Target, pod: &PodBuilder) -> Value {
    let mut context = json!(pod.spec.security_context);
    let is_restricted = target.admission.as_ref().is_some_and(|it| it.is_restricted);
    let is_known = target.kfp_version.map_or(is_restricted, |it| it >= Version::SECURITY_CONTEXT);
    if is_known && !plan.metadata.security_context.allows_root() {
        context["runAsNonRoot"] = true.into();
    }
    // Only a notebook that asks for a context needs a version that has the field.
    if !is_known && plan.metadata.security_context == <_>::default() {
        return Value::Null;
    }
    context
}
