//! Keeps the pods that mount a ReadWriteOnce claim on one node, since no other node can mount it.

use kale_plan::names;
use kale_pod::conventions::{COLOCATION_LABEL, HOSTNAME_LABEL};
use serde_json::{Value, json};

/// Where the pods of a run must be.
#[derive(Clone, Debug, PartialEq)]
pub enum Colocation {
    /// On one given node.
    Node {
        name: String,
        /// The node's `kubernetes.io/hostname` label, for KFP versions without node affinity.
        hostname: String,
        /// The tolerations of a pod that runs there.
        tolerations: Vec<Value>,
    },
    /// On the same node as the other pods whose label has this value, if there are any yet.
    Together(String),
}

impl Colocation {
    /// On the same node as the other pods, of any run, that mount `claim`.
    pub fn around(claim: &str) -> Colocation {
        Colocation::Together(names::label(claim, "claim", 63))
    }

    /// The pod's `affinity`.
    pub fn affinity(&self) -> Value {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        match self {
            Colocation::Node { name, .. } => {
                json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [node_term(name)]}}})
            }
            Colocation::Together(group) => {
                let others = json!({"matchLabels": {COLOCATION_LABEL: group}});
                let term = json!({"labelSelector": others, "topologyKey": HOSTNAME_LABEL});
                json!({"podAffinity": {REQUIRED: [term]}})
            }
        }
    }

    /// The tolerations without which the node may refuse the pod.
    pub fn tolerations(&self) -> &[Value] {
        match self {
            Colocation::Node { tolerations, .. } => tolerations,
            Colocation::Together(_) => &[],
        }
    }
}

/// A term that selects one node. KFP uses the same format as Kubernetes.
pub(super) fn node_term(name: &str) -> Value {
    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]})
}
