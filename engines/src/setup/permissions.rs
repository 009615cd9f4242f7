//! Checks the permissions of the user and of the run's pods, by querying the API server.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::Role;
use kale_cluster::access::{Permission, Subject};
use serde_json::Value;

use super::Finding;
use super::cluster::Cluster;
use crate::connect::refusal;
use crate::settings::{Settings, Store};

const RUN_VERBS: &[&str] = &["create", "get", "list", "patch", "delete"];

/// What `run`, `logs` and `cancel` need: group, resource, verbs, and the engine if only one does.
const USER_NEEDS: [(&str, &str, &[&str], Option<&str>); 5] = [
    ("batch", "jobs", RUN_VERBS, Some("kubernetes")),
    ("", "configmaps", &["create"], Some("kubernetes")),
    ("argoproj.io", "workflows", RUN_VERBS, Some("argo")),
    ("", "pods", &["get", "list"], None),
    ("", "pods/log", &["get"], None),
];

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

fn is_of_an_operator(permission: &Permission) -> bool {
    permission.group.contains('.')
}

/// Whether runs work without `permission`. A job then uses another kind, or fails on a lost node.
pub(super) fn is_optional(permission: &Permission) -> bool {
    let Permission { group, resource, verb } = permission;
    (is_of_an_operator(permission) && group != "argoproj.io")
        || (resource == "pods" && matches!(&**verb, "patch" | "delete"))
        || matches!(&**resource, "configmaps" | "persistentvolumeclaims")
        || (resource == "workflows" && verb != "get")
}

/// The `needs` that `subject` lacks. Resources that the cluster does not serve are ignored.
async fn lacking(
    cluster: &Cluster,
    subject: Subject<'_>,
    mut needs: Vec<Permission>,
) -> kube::Result<Vec<Permission>> {
    let served = operators_resources(cluster, &needs).await?;
    needs.retain(|need| {
        !is_of_an_operator(need) || served.contains(&(need.group.clone(), need.resource.clone()))
    });
    subject.lacks(&cluster.client, needs).await
}

/// The group and name of each resource that is served in the operators' groups among `needs`.
async fn operators_resources(
    cluster: &Cluster,
    needs: &[Permission],
) -> kube::Result<BTreeSet<(String, String)>> {
    let mut served = BTreeSet::new();
    for group in cluster.client.list_api_groups().await?.groups {
        let is_needed =
            needs.iter().any(|need| is_of_an_operator(need) && need.group == group.name);
        for version in group.versions.iter().filter(|_| is_needed) {
            let list = cluster.client.list_api_group_resources(&version.group_version).await?;
            served.extend(list.resources.into_iter().map(|it| (group.name.clone(), it.name)));
        }
    }
    Ok(served)
}

/// The permissions that pods running as `account` need but lack.
pub(super) async fn pods_lack(cluster: &Cluster, account: &str) -> kube::Result<Vec<Permission>> {
    lacking(cluster, Subject::account(&cluster.client, account).await, pod_needs()).await
}

/// Whether the user may grant the role. Kubernetes lets users grant only permissions they hold.
pub(super) async fn may_grant_role(cluster: &Cluster) -> bool {
    let binding = ["roles", "rolebindings"]
        .map(|it| Permission::new("rbac.authorization.k8s.io", it, "create"));
    let needs = pod_needs().into_iter().chain(binding).collect();
    Subject::Caller.lacks(&cluster.client, needs).await.is_ok_and(|lacked| lacked.is_empty())
}

pub(super) async fn check(cluster: &Cluster, settings: &Settings) -> Vec<Finding> {
    let mut findings = vec![check_user(cluster).await, check_pods(cluster, settings).await];
    if let Some(Store::Volume { claim }) = &settings.store {
        let needs = ["create", "get"].map(|verb| Permission::new("", "pods/exec", verb));
        let lacked = Subject::Caller.lacks(&cluster.client, needs.into()).await.unwrap_or_default();
        findings.extend((!lacked.is_empty()).then(|| {
            Finding::warning(format!(
                "you may not {}, so you cannot fetch results from the claim {claim}; ask the \
                 cluster's administrator for that, or use a bucket",
                Permission::list(&lacked)
            ))
        }));
    }
    findings
}

async fn check_user(cluster: &Cluster) -> Finding {
    let needs = USER_NEEDS.iter().flat_map(|(group, resource, verbs, _)| {
        verbs.iter().map(|verb| Permission::new(group, resource, verb))
    });
    match lacking(cluster, Subject::Caller, needs.collect()).await {
        Ok(lacked) if lacked.is_empty() => Finding::ok("you may start, follow and cancel runs"),
        Ok(lacked) => user_finding(&lacked, cluster.namespace()),
        Err(error) => Finding::fault(format!("{}; log in to the cluster again", refusal(&error))),
    }
}

/// Lacking a permission that only some engines need is just a warning, since another may work.
fn user_finding(lacked: &[Permission], namespace: &str) -> Finding {
    let message = format!(
        "you may not {} in {namespace}; ask the cluster's administrator for that",
        Permission::list(lacked)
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
        Ok(lacked) if lacked.iter().all(is_optional) => Finding::ok(format!(
            "the service account {account} may do all that a run needs, though it may not {}, \
             which some jobs and detached sweeps use",
            Permission::list(&lacked)
        )),
        Ok(lacked) => Finding::fault(format!(
            "the service account {account} may not {}; {fix}",
            Permission::list(&lacked)
        )),
        Err(error) => Finding::warning(format!(
            "cannot tell what the service account {account} may do ({}); \
             it needs the role in deploy/rbac.yaml",
            refusal(&error)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::Level;

    #[test]
    fn the_shipped_role_is_what_pods_are_checked_against() {
        let words = Permission::list(&pod_needs());
        assert!(words.contains("delete tfjobs, ") && words.contains("get pods/log"), "{words}");
        assert!(!words.contains("secrets") && !words.contains('*'), "{words}");
    }

    #[test]
    fn a_lack_names_the_engines_that_it_rules_out() {
        let lacked = [("", "configmaps"), ("argoproj.io", "workflows"), ("", "pods/log")]
            .map(|(group, resource)| Permission::new(group, resource, "get"));
        let Finding { level, message } = user_finding(&lacked[..2], "a");
        assert!(message.ends_with("if you want `--on kubernetes` or `--on argo`"), "{message}");
        assert_eq!((level, user_finding(&lacked, "a").level), (Level::Warning, Level::Fault));
    }
}
