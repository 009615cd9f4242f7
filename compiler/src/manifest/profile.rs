//! What a compute profile gives the pod of a step that starts no job.

use std::collections::BTreeMap;

use kale_pod::conventions::{GPU_SHARED_MEMORY, gpu_toleration};
use serde::Serialize;
use serde_json::Value;

use super::is_default;
use crate::plan::Options;

/// The part of a profile that a step's own pod can have.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The limits, requests and image. The step's tags override them.
    pub options: Options,
    /// The pod's scheduling constraints and service account.
    pub placement: Placement,
    /// The size of `/dev/shm`.
    pub shared_memory: Option<String>,
}

/// Fields that have the same format in a pod and in an Argo template.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The labels that a node must have.
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    /// Kubernetes tolerations.
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Value>,
    /// A Kubernetes affinity.
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Option<Value>,
    /// The service account.
    #[serde(skip_serializing_if = "is_default")]
    pub service_account_name: Option<String>,
}

impl Profile {
    /// Adds what every pod with GPUs needs.
    pub(super) fn suit_gpus(&mut self) {
        let tolerations = &mut self.placement.tolerations;
        if !tolerations.contains(&gpu_toleration()) {
            tolerations.push(gpu_toleration());
        }
        self.shared_memory.get_or_insert_with(|| GPU_SHARED_MEMORY.into());
    }

    /// A tag replaces both the request and the limit of its resource, which might otherwise clash.
    pub(super) fn under(&self, tags: &Options) -> Options {
        let mut own = self.options.clone();
        for resource in tags.limits.keys().chain(tags.requests.keys()) {
            let _ = (own.limits.remove(resource), own.requests.remove(resource));
        }
        tags.over(&own)
    }
}
