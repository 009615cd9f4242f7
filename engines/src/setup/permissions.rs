//! What the user and the run's pods may do, asked of the API server itself.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    LocalSubjectAccessReview, ResourceAttributes, SelfSubjectAccessReview,
    SelfSubjectAccessReviewSpec, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::Role;
use kube::Api;
use kube::api::PostParams;
use serde_json::Value;

use super::Finding;
use super::cluster::Cluster;
use crate::connect::refusal;
use crate::settings::Settings;

const RUN_VERBS: &[&str] = &["create", "get", "list", "patch", "delete"];

/// What `run`, `logs` and `cancel` do themselves: group, resource and verbs, and the engine if
/// only one has the need.
const USER_NEEDS: [(&str, &str, &[&str], Option<&str>); 5] = [
    ("batch", "jobs", RUN_VERBS, Some("kubernetes")),
    ("", "configmaps", &["create"], Some("kubernetes")),
    ("argoproj.io", "workflows", RUN_VERBS, Some("argo")),
    ("", "pods", &["get", "list"], None),
    ("", "pods/log", &["get"], None),
];

/// One verb on one resource.
pub(super) struct Permission {
    group: String,
    resource: String,
    verb: String,
}

/// The role of `deploy/rbac.yaml`.
pub(super) fn shipped_role() -> Role {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../deploy/rbac.yaml")).expect("it is YAML");
    let role = objects.into_iter().find(|object| object["kind"] == "Role").expect("it has a role");
    serde_json::from_value(role).expect("the role is well formed")
}

fn pod_needs() -> Vec<Permission> {
    let mut needs = Vec::new();
    for rule in shipped_role().rules.into_iter().flatten() {
        for group in rule.api_groups.iter().flatten() {
            for resource in rule.resources.iter().flatten() {
                needs.extend(rule.verbs.iter().map(|verb| Permission::new(group, resource, verb)));
            }
        }
    }
    needs
}

impl Permission {
    fn new(group: &str, resource: &str, verb: &str) -> Self {
        Permission { group: group.into(), resource: resource.into(), verb: verb.into() }
    }

    fn is_of_an_operator(&self) -> bool {
        self.group.contains('.')
    }

    /// Whether only jobs of some kinds, or in a queue, need it. Runs work without.
    fn is_optional(&self) -> bool {
        self.is_of_an_operator() && self.group != "argoproj.io" && self.resource != "tfjobs"
    }

    /// Whether the service account `account`, or without one the user, has this permission.
    async fn is_held(&self, cluster: &Cluster, account: Option<&str>) -> kube::Result<bool> {
        let namespace = cluster.namespace();
        let mut parts = self.resource.split('/').map(str::to_owned);
        let resource_attributes = Some(ResourceAttributes {
            namespace: Some(namespace.into()),
            group: Some(self.group.clone()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(self.verb.clone()),
            ..<_>::default()
        });
        let post = PostParams::default();
        let status = if let Some(account) = account {
            let spec = SubjectAccessReviewSpec {
                resource_attributes,
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                groups: Some(vec![
                    "system:authenticated".into(),
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{namespace}"),
                ]),
                ..<_>::default()
            };
            cluster
                .api()
                .create(&post, &LocalSubjectAccessReview { spec, ..<_>::default() })
                .await?
                .status
        } else {
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..<_>::default() };
            let review = SelfSubjectAccessReview { spec, ..<_>::default() };
            Api::all(cluster.client.clone()).create(&post, &review).await?.status
        };
        Ok(status.is_some_and(|status| status.allowed))
    }
}

/// Those of `needs` that are not held. Resources that the cluster does not have are not needed.
async fn lacking(
    cluster: &Cluster,
    account: Option<&str>,
    mut needs: Vec<Permission>,
) -> kube::Result<Vec<Permission>> {
    let served = operators_resources(cluster, &needs).await?;
    needs.retain(|need| {
        !need.is_of_an_operator() || served.contains(&(need.group.clone(), need.resource.clone()))
    });
    let held = try_join_all(needs.iter().map(|need| need.is_held(cluster, account))).await?;
    Ok(needs.into_iter().zip(held).filter(|(_, held)| !held).map(|(need, _)| need).collect())
}

/// The group and name of each resource that is served in the operators' groups among `needs`.
async fn operators_resources(
    cluster: &Cluster,
    needs: &[Permission],
) -> kube::Result<BTreeSet<(String, String)>> {
    let mut served = BTreeSet::new();
    for group in cluster.client.list_api_groups().await?.groups {
        let is_needed =
            needs.iter().any(|need| need.is_of_an_operator() && need.group == group.name);
        for version in group.versions.iter().filter(|_| is_needed) {
            let list = cluster.client.list_api_group_resources(&version.group_version).await?;
            served.extend(list.resources.into_iter().map(|it| (group.name.clone(), it.name)));
        }
    }
    Ok(served)
}

/// What pods that run as `account` need and do not have.
pub(super) async fn pods_lack(cluster: &Cluster, account: &str) -> kube::Result<Vec<Permission>> {
    // In a notebook's pod the user is that account, and may ask only about itself.
    let is_user = cluster.user().await.is_some_and(|user| {
        user == format!("system:serviceaccount:{}:{account}", cluster.namespace())
    });
    lacking(cluster, Some(account).filter(|_| !is_user), pod_needs()).await
}

pub(super) async fn check(cluster: &Cluster, settings: &Settings) -> Vec<Finding> {
    vec![check_user(cluster).await, check_pods(cluster, settings).await]
}

async fn check_user(cluster: &Cluster) -> Finding {
    let needs = USER_NEEDS.iter().flat_map(|(group, resource, verbs, _)| {
        verbs.iter().map(|verb| Permission::new(group, resource, verb))
    });
    match lacking(cluster, None, needs.collect()).await {
        Ok(lacked) if lacked.is_empty() => Finding::ok("you may start, follow and cancel runs"),
        Ok(lacked) => judge_user(&lacked, cluster.namespace()),
        Err(error) => Finding::fault(format!("{}; log in to the cluster again", refusal(&error))),
    }
}

/// What only some engines need is no fault, since another may serve.
fn judge_user(lacked: &[Permission], namespace: &str) -> Finding {
    let message = format!(
        "you may not {} in {namespace}; ask the cluster's administrator for that",
        in_words(lacked)
    );
    let unmet = USER_NEEDS.iter().filter(|need| lacked.iter().any(|it| it.resource == need.1));
    let Some(mut engines) = unmet.map(|need| need.3).collect::<Option<Vec<_>>>() else {
        return Finding::fault(message);
    };
    engines.dedup();
    Finding::warning(format!("{message}, if you want `--on {}`", engines.join("` or `--on ")))
}

async fn check_pods(cluster: &Cluster, settings: &Settings) -> Finding {
    let account = settings.service_account.as_deref().unwrap_or("default");
    let fix = "run `kale-rs init`, or have deploy/rbac.yaml applied and set `service_account`";
    if cluster.has::<ServiceAccount>(account).await == Some(false) {
        return Finding::fault(format!("there is no service account {account}; {fix}"));
    }
    match pods_lack(cluster, account).await {
        Ok(lacked) if lacked.is_empty() => {
            Finding::ok(format!("the service account {account} may do all that a run needs"))
        }
        Ok(lacked) if lacked.iter().all(Permission::is_optional) => Finding::warning(format!(
            "the service account {account} may not {}, which only some jobs need; {fix}",
            in_words(&lacked)
        )),
        Ok(lacked) => Finding::fault(format!(
            "the service account {account} may not {}; {fix}",
            in_words(&lacked)
        )),
        Err(error) => Finding::warning(format!(
            "cannot tell what the service account {account} may do ({}); \
             it needs the role in deploy/rbac.yaml",
            refusal(&error)
        )),
    }
}

/// Such as "create/delete jobs, get pods/log".
fn in_words(permissions: &[Permission]) -> String {
    let by_resource = permissions.chunk_by(|a, b| a.resource == b.resource).map(|same| {
        let verbs: Vec<_> = same.iter().map(|each| &*each.verb).collect();
        format!("{} {}", verbs.join("/"), same[0].resource)
    });
    by_resource.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::Level;

    #[test]
    fn the_shipped_role_is_what_pods_are_checked_against() {
        let words = in_words(&pod_needs());
        assert!(words.contains("delete tfjobs, ") && words.contains("get pods/log"), "{words}");
        assert!(!words.contains("secrets") && !words.contains('*'), "{words}");
    }

    #[test]
    fn a_lack_names_the_engines_that_it_rules_out() {
        let lacked = [("", "configmaps"), ("argoproj.io", "workflows"), ("", "pods/log")]
            .map(|(group, resource)| Permission::new(group, resource, "get"));
        let Finding { level, message } = judge_user(&lacked[..2], "a");
        assert!(message.ends_with("if you want `--on kubernetes` or `--on argo`"), "{message}");
        assert_eq!((level, judge_user(&lacked, "a").level), (Level::Warning, Level::Fault));
    }
}
