//! Inspects a cluster: its nodes, the run's namespace and its operators.

use std::collections::BTreeSet;
use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::{Finding, TIMEOUT};
use crate::connect::{self, refusal};
use crate::settings::{Architecture, Settings};
use crate::{Error, Result};

const WORKFLOWS: (&str, &str) = ("argoproj.io/v1alpha1", "workflows");

/// A cluster that has responded.
pub(super) struct Cluster {
    pub client: Client,
    version: String,
    /// `None` if the user may not list nodes, as in a Kubeflow profile.
    pub nodes: Option<Vec<Node>>,
}

impl Cluster {
    pub async fn reach(settings: &Settings) -> Result<Cluster> {
        let client = connect::kubernetes(settings).await?;
        let silent = |cause: String| {
            Error::new(format!(
                "the cluster cannot be used: {cause}; \
                 check that `kubectl version` works, and the `context` setting"
            ))
        };
        let ask = async {
            let version = client.apiserver_version().await?.git_version;
            let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await;
            Ok((version, nodes.ok().map(|nodes| nodes.items)))
        };
        let answer: kube::Result<_> = tokio::time::timeout(TIMEOUT / 3, ask)
            .await
            .map_err(|_| silent("it does not answer".into()))?;
        let (version, nodes) = answer.map_err(|error| silent(refusal(&error)))?;
        Ok(Cluster { client, version, nodes })
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The objects of one kind in the run's namespace.
    pub fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::default_namespaced(self.client.clone())
    }

    /// Whether an object exists in the run's namespace, or `None` if the request fails.
    pub async fn has<K>(&self, name: &str) -> Option<bool>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + DeserializeOwned + Debug,
    {
        self.api::<K>().get_metadata_opt(name).await.ok().map(|found| found.is_some())
    }

    pub async fn lacks_namespace(&self) -> bool {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        matches!(namespaces.get_opt(self.namespace()).await, Ok(None))
    }

    /// The architecture that most nodes have.
    pub fn architecture(&self) -> Option<Architecture> {
        Architecture::most_common(self.architectures())
    }

    fn architectures(&self) -> impl Iterator<Item = Architecture> {
        let nodes = self.nodes.iter().flatten();
        nodes.filter_map(|node| node.status.as_ref()?.node_info.as_ref()?.architecture.parse().ok())
    }

    /// Whether the API server knows a resource, given as its group's version and its plural.
    pub async fn serves(&self, (version, plural): (&str, &str)) -> kube::Result<bool> {
        match self.client.list_api_group_resources(version).await {
            Ok(list) => Ok(list.resources.iter().any(|resource| resource.name == plural)),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn check(&self, settings: &Settings) -> Vec<Finding> {
        let (version, namespace) = (&self.version, self.namespace());
        let mut findings = vec![match self.lacks_namespace().await {
            false => Finding::ok(format!("Kubernetes {version}, namespace {namespace}")),
            true => Finding::fault(format!(
                "there is no namespace {namespace}; correct `namespace`, or run `kale-rs init`"
            )),
        }];
        if self.nodes.as_ref().is_some_and(|nodes| !nodes.iter().any(takes_pods)) {
            findings.push(Finding::warning(
                "no node is ready for pods, so runs will wait; see `kubectl describe nodes`",
            ));
        }
        let present: BTreeSet<_> = self.architectures().collect();
        if let (Some(set), Some(usual)) = (settings.architecture, self.architecture())
            && !present.contains(&set)
        {
            findings.push(Finding::fault(format!(
                "`architecture` is {set}, but no node is; set it to {usual}"
            )));
        }
        findings
    }

    pub async fn check_operators(&self, settings: &Settings) -> Vec<Finding> {
        let unknown = |error| Finding::warning(format!("cannot tell: {}", refusal(&error)));
        let mut findings = super::jobs::check(self, settings).await;
        let argo = self.serves(WORKFLOWS).await.map(|served| match served {
            true => Finding::ok("Argo Workflows are served"),
            false => Finding::skipped("Argo is not installed; `--on kubernetes` needs no operator"),
        });
        findings.push(argo.unwrap_or_else(unknown));
        findings
    }
}

fn takes_pods(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        && node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true)
}
