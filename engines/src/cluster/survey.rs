//! What a run learns of its cluster before it is built.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::StorageClass;
use kale_cluster::api::once;
use kale_compiler::manifest::Target;
use kale_compiler::plan::Plan;
use kube::api::{Api, ListParams};
use kube::{Client, ResourceExt};

use crate::connect;
use crate::engine::Engine;
use crate::settings::{Architecture, Settings};

const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
/// Kubernetes still honours the older of the two.
const DEFAULT_CLASS_MARKS: [&str; 2] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
];

/// The facts on which a build and its manifests depend.
#[derive(Debug, PartialEq)]
pub struct Survey {
    /// What to build for.
    pub architecture: Architecture,
    /// Whether a node may be of another architecture.
    may_be_mixed: bool,
    default_storage_class: Option<String>,
}

impl Survey {
    /// With no `engine`, as for `compile`, no cluster is asked.
    pub async fn of(plan: &Plan, settings: &Settings, engine: Option<&dyn Engine>) -> Survey {
        let client = match engine {
            Some(_) => connect::kubernetes(settings).await.ok(),
            None => None,
        };
        let Some(client) = client else { return Survey::of_nodes(settings.architecture, &[]) };
        let mut survey = Survey::of_cluster(&client, settings).await;
        let makes_claims = plan.metadata.volumes.iter().any(|volume| volume.new_size.is_some());
        if engine.is_some_and(Engine::needs_storage_class) && makes_claims {
            survey.default_storage_class = default_storage_class(client).await;
        }
        survey
    }

    pub(super) async fn of_cluster(client: &Client, settings: &Settings) -> Survey {
        let nodes = architectures_of_nodes(client).await;
        let chosen = match settings.architecture {
            // A user of Kubeflow may list no nodes.
            None if nodes.is_empty() => architecture_of_server(client).await,
            chosen => chosen,
        };
        Survey::of_nodes(chosen, &nodes)
    }

    fn of_nodes(chosen: Option<Architecture>, nodes: &[String]) -> Survey {
        let most = Architecture::most_common(nodes.iter().filter_map(|label| label.parse().ok()));
        Survey {
            architecture: chosen.or(most).unwrap_or(Architecture::HOST),
            may_be_mixed: match nodes {
                [] => chosen.is_some(),
                [first, others @ ..] => others.iter().any(|other| other != first),
            },
            default_storage_class: None,
        }
    }

    /// Adds to `target` what its manifests need to know.
    pub fn complete(&self, target: &mut Target) {
        let label = (ARCHITECTURE_LABEL.into(), self.architecture.to_string());
        target.node_selector = self.may_be_mixed.then_some(label).into_iter().collect();
        target.default_storage_class.clone_from(&self.default_storage_class);
    }
}

async fn architectures_of_nodes(client: &Client) -> Vec<String> {
    let nodes = once(Api::<Node>::all(client.clone()).list_metadata(&ListParams::default())).await;
    let nodes = nodes.into_iter().flatten();
    nodes.filter_map(|node| node.labels().get(ARCHITECTURE_LABEL).cloned()).collect()
}

async fn architecture_of_server(client: &Client) -> Option<Architecture> {
    once(client.apiserver_version()).await.ok()?.platform.split_once('/')?.1.parse().ok()
}

async fn default_storage_class(client: Client) -> Option<String> {
    let classes = once(Api::<StorageClass>::all(client).list(&ListParams::default())).await.ok()?;
    // Of several, Kubernetes takes the newest.
    let defaults = classes.into_iter().filter(is_default_class);
    Some(defaults.max_by_key(ResourceExt::creation_timestamp)?.name_any())
}

pub(crate) fn is_default_class(class: &StorageClass) -> bool {
    DEFAULT_CLASS_MARKS
        .iter()
        .any(|mark| class.annotations().get(*mark).is_some_and(|it| it == "true"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Architecture::{Amd64, Arm64};

    fn choice(chosen: Option<Architecture>, nodes: &str) -> (Architecture, Option<String>) {
        let nodes: Vec<String> = nodes.split_whitespace().map(String::from).collect();
        let (survey, mut target) = (Survey::of_nodes(chosen, &nodes), Target::default());
        survey.complete(&mut target);
        (survey.architecture, target.node_selector.remove(ARCHITECTURE_LABEL))
    }

    #[test]
    fn pods_are_kept_to_their_architecture_where_nodes_may_differ() {
        assert_eq!(choice(None, "arm64 arm64"), (Arm64, None));
        assert_eq!(choice(None, "amd64 arm64 arm64"), (Arm64, Some("arm64".into())));
        assert_eq!(choice(None, "s390x amd64 s390x"), (Amd64, Some("amd64".into())));
        assert_eq!(choice(Some(Amd64), "amd64 arm64 arm64"), (Amd64, Some("amd64".into())));
        assert_eq!(choice(Some(Arm64), ""), (Arm64, Some("arm64".into())));
        assert_eq!(choice(None, ""), (Architecture::HOST, None));
    }
}
