//! Facts about the cluster that are collected before a run is built.

use k8s_openapi::api::core::v1::Node;
use kale_cluster::access::{Permission, Subject};
use kale_cluster::api::once;
use kale_cluster::{Chooser, namespace};
use kale_plan::Plan;
use kale_pod::admission::Admission;
use kube::api::{Api, ListParams};
use kube::{Client, ResourceExt};

use super::claims::SingleNode;
use super::classes;
use crate::manifest::{Colocation, Target, kfp};
use crate::settings::{Architecture, Compute, Settings};
use crate::{Error, Result};

const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

/// The facts on which a build and its manifests depend.
pub struct ClusterFacts {
    pub architecture: Architecture,
    /// Whether some nodes may have another architecture.
    may_be_mixed: bool,
    pub(crate) admission: Option<Admission>,
    pub(crate) kfp_version: Option<kfp::Version>,
    default_storage_class: Option<String>,
    has_single_node_class: bool,
    single_node: SingleNode,
    /// Set if the orchestrator has no pod affinity, so that a node must be chosen in advance.
    pub(crate) node_chooser: Option<Client>,
}

impl ClusterFacts {
    /// The facts that are known without contacting a cluster.
    pub fn offline(settings: &Settings) -> ClusterFacts {
        ClusterFacts::of_architectures(settings.architecture, &[])
    }

    /// Queries the facts for a run of `plan` as `account`. Fails if the plan cannot run.
    pub(crate) async fn of_run(
        client: &Client,
        plan: &Plan,
        settings: &Settings,
        account: &str,
    ) -> Result<ClusterFacts> {
        let (mut facts, admission) =
            futures::join!(ClusterFacts::of_nodes(client, settings), namespace::admission(client));
        if admission.is_restricted && plan.metadata.security_context.allows_root() {
            return Err(Error::new(format!(
                "the notebook's `security_context` asks for root, but the namespace {} enforces \
                 Pod Security `restricted`; remove that setting, or use another namespace",
                client.default_namespace()
            )));
        }
        if plan.uses_jobs {
            let (creator, is_restricted) =
                (Subject::account(client, account).await, admission.is_restricted);
            check_jobs(&Chooser { client, creator, has_mpi: true, is_restricted }, plan, settings)
                .await?;
        }
        facts.admission = Some(admission);
        facts.single_node = SingleNode::of(client, plan, settings).await?;
        // With no store, a Workflow creates a claim of its own.
        if settings.store.is_none() || creates_claims(plan) {
            let chosen = plan.metadata.storage_class.as_deref();
            facts.has_single_node_class = !classes::can_be_shared(client, chosen).await;
            facts.default_storage_class = classes::default_class(client).await;
        }
        Ok(facts)
    }

    /// Queries only the nodes' architecture.
    pub(crate) async fn of_nodes(client: &Client, settings: &Settings) -> ClusterFacts {
        let nodes = architectures_of_nodes(client).await;
        let chosen = match settings.architecture {
            // A Kubeflow user may lack permission to list nodes.
            None if nodes.is_empty() => architecture_of_server(client).await,
            chosen => chosen,
        };
        ClusterFacts::of_architectures(chosen, &nodes)
    }

    fn of_architectures(chosen: Option<Architecture>, nodes: &[String]) -> ClusterFacts {
        let most = Architecture::most_common(nodes.iter().filter_map(|label| label.parse().ok()));
        ClusterFacts {
            architecture: chosen.or(most).unwrap_or(Architecture::HOST),
            may_be_mixed: match nodes {
                [] => chosen.is_some(),
                [first, others @ ..] => others.iter().any(|other| other != first),
            },
            admission: None,
            kfp_version: None,
            default_storage_class: None,
            has_single_node_class: false,
            single_node: SingleNode::default(),
            node_chooser: None,
        }
    }

    /// Adds to `target` the facts that its manifests depend on.
    pub fn complete(&self, target: &mut Target) {
        let label = (ARCHITECTURE_LABEL.into(), self.architecture.to_string());
        target.node_selector = self.may_be_mixed.then_some(label).into_iter().collect();
        target.default_storage_class.clone_from(&self.default_storage_class);
        target.has_single_node_class = self.has_single_node_class;
        target.admission.clone_from(&self.admission);
        target.kfp_version = self.kfp_version;
        let together = self.single_node.names.first().map(|claim| Colocation::around(claim));
        target.colocation = self.single_node.attached.clone().or(together);
    }

    /// Completes pod placement once the image is pushed. Restrictions on pods go to `note`.
    pub async fn place(
        &self,
        target: &mut Target,
        plan: &Plan,
        settings: &Settings,
        note: &mut dyn FnMut(String),
    ) {
        let limits = self.admission.iter().flat_map(|admission| &admission.limits);
        let limits =
            Vec::from_iter(limits.map(|(resource, amount)| format!("{amount} of {resource}")));
        if !limits.is_empty() {
            let limits = limits.join(" and ");
            note(format!(
                "the namespace's quota requires limits, so a pod that sets none gets {limits}"
            ));
        }
        let SingleNode { names, attached } = &self.single_node;
        let has_own_store = settings.store.is_none() && self.kfp_version.is_none();
        let creates_one =
            (has_own_store || creates_claims(plan)) && target.creates_single_node_claims(plan);
        let shares_node = plan.has_concurrent_pods() && (!names.is_empty() || creates_one);
        if shares_node {
            let claim =
                names.first().map_or("a new claim".into(), |name| format!("the claim {name}"));
            note(format!("{claim} is ReadWriteOnce, so all pods of the run share one node"));
        }
        // The probe also makes the claims writable, so a run with no concurrent pods needs it too.
        if let (Some(client), None, true) =
            (&self.node_chooser, attached, shares_node || !names.is_empty())
        {
            match self.single_node.probe(client, plan, target, settings).await {
                Ok(node) if shares_node => target.colocation = Some(node),
                // No node is pinned, since an attachable disk can follow the steps.
                Ok(_) => {}
                Err(error) => {
                    note(format!("warning: no node could be chosen for the run: {error}"))
                }
            }
        }
    }
}

fn creates_claims(plan: &Plan) -> bool {
    plan.metadata.volumes.iter().any(|volume| volume.new_size.is_some())
}

/// Fails if the settings or a tagged profile request an unavailable job kind, or if the service
/// account cannot create any kind of job.
async fn check_jobs(chooser: &Chooser<'_>, plan: &Plan, settings: &Settings) -> Result<()> {
    let starters = plan.tasks.iter().filter(|task| task.starts_jobs);
    let profiles = starters.map(|task| settings.profiles.0.get(task.options.compute.as_ref()?));
    let mut profiles = Vec::from_iter(profiles);
    profiles.dedup();
    for profile in profiles {
        let setting = Compute { kind: settings.job_kind, ..Compute::default() };
        let compute = profile.cloned().unwrap_or_default().over(setting);
        let kind = chooser.choose(&compute).await.map_err(Error::new)?;
        // If no kind was requested, missing permissions mean that the account can create no kind.
        let lacked = chooser.lacks(kind, &compute).await.map_err(Error::new)?;
        if compute.kind.is_none() && !lacked.is_empty() {
            return Err(Error::new(format!(
                "the notebook starts a training job, but the run's service account may not {}, \
                 nor create any other kind of job; run `kale-rs init`, or set `service_account`",
                Permission::list(&lacked)
            )));
        }
    }
    Ok(())
}

async fn architectures_of_nodes(client: &Client) -> Vec<String> {
    let nodes = once(Api::<Node>::all(client.clone()).list_metadata(&ListParams::default())).await;
    let nodes = nodes.into_iter().flatten();
    nodes.filter_map(|node| node.labels().get(ARCHITECTURE_LABEL).cloned()).collect()
}

async fn architecture_of_server(client: &Client) -> Option<Architecture> {
    let server = once(client.apiserver_version()).await.ok()?;
    // A managed control plane's architecture says nothing of the nodes, which are mostly amd64.
    match ["-eks-", "-gke."].iter().any(|mark| server.git_version.contains(mark)) {
        true => Some(Architecture::Amd64),
        false => server.platform.split_once('/')?.1.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Architecture::{Amd64, Arm64};

    fn choice(chosen: Option<Architecture>, nodes: &str) -> (Architecture, Option<String>) {
        let nodes: Vec<String> = nodes.split_whitespace().map(String::from).collect();
        let (facts, mut target) =
            (ClusterFacts::of_architectures(chosen, &nodes), Target::default());
        facts.complete(&mut target);
        (facts.architecture, target.node_selector.remove(ARCHITECTURE_LABEL))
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
