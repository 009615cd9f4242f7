//! Finds a namespace's admission requirements for pods.

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, Namespace, Pod, ResourceQuota};
use kale_plan::quantity;
use kale_pod::admission::{Admission, helper_resources};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::api::once;

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";
/// For quotas that require a limit: the resource, its largest default limit, and that limit's unit.
const DEFAULT_LIMITS: [(&str, f64, &str); 2] = [("cpu", 2000.0, "m"), ("memory", 4096.0, "Mi")];
/// A default limit leaves room for a step, two workers and their auxiliary containers.
const PODS_IN_A_QUOTA: f64 = 4.0;

/// The requirements of the client's namespace, as far as the client may see them.
pub async fn admission(client: &Client) -> Admission {
    let (quotas, ranges, all) = (
        Api::<ResourceQuota>::default_namespaced(client.clone()),
        Api::<LimitRange>::default_namespaced(client.clone()),
        ListParams::default(),
    );
    let (is_restricted, quotas, ranges) =
        futures::join!(is_restricted(client), once(quotas.list(&all)), once(ranges.list(&all)));
    let items =
        ranges.into_iter().flatten().filter_map(|range| range.spec).flat_map(|it| it.limits);
    let defaults = Vec::from_iter(items.filter(|item| item.type_ == "Container"));
    let resources = quotas.map(|quotas| resources(&quotas.items, &defaults));
    Admission { is_restricted, ..resources.unwrap_or_default() }
}

/// Unlike the namespace's label, a dry run also detects a cluster-wide default, and a webhook that
/// hardens every pod.
async fn is_restricted(client: &Client) -> bool {
    let container = json!({"name": "main", "image": "kale-rs", "resources": helper_resources()});
    let pod = json!({"metadata": {"generateName": "kale-"}, "spec": {"containers": [container]}});
    let pod: Pod = serde_json::from_value(pod).expect("it is a pod");
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match once(Api::default_namespaced(client.clone()).create(&dry_run, &pod)).await {
        Ok(_) => false,
        Err(kube::Error::Api(status)) if status.message.contains("violates PodSecurity") => true,
        Err(_) => {
            let namespaces = Api::<Namespace>::all(client.clone());
            let own = once(namespaces.get(client.default_namespace())).await;
            own.is_ok_and(|it| it.labels().get(ENFORCE_LABEL).is_some_and(|it| it == "restricted"))
        }
    }
}

/// A LimitRange's container defaults are the administrator's choice, and override kale-rs's.
fn resources(quotas: &[ResourceQuota], defaults: &[LimitRangeItem]) -> Admission {
    let hard = |key: &str| {
        let amounts =
            quotas.iter().filter_map(|quota| quota.spec.as_ref()?.hard.as_ref()?.get(key));
        amounts.filter_map(|amount| quantity::parse(&amount.0)).reduce(f64::min)
    };
    let mut admission = Admission { needs_resources: false, ..Admission::default() };
    for (resource, largest, unit) in DEFAULT_LIMITS {
        let request = defaults.iter().find_map(|it| it.default_request.as_ref()?.get(resource));
        let limit = defaults.iter().find_map(|it| it.default.as_ref()?.get(resource));
        admission.requests.extend(request.map(|amount| (resource.into(), amount.0.clone())));
        let counts_requests = hard(resource).or(hard(&format!("requests.{resource}"))).is_some();
        admission.needs_resources |= counts_requests && request.is_none();
        if let (Some(hard), None) = (hard(&format!("limits.{resource}")), limit) {
            let units = hard / quantity::parse(&format!("1{unit}")).expect("it is a unit");
            let share = (units / PODS_IN_A_QUOTA).min(largest).floor();
            admission.limits.insert(resource.into(), format!("{share}{unit}"));
            admission.needs_resources = true;
        }
    }
    admission
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn under(hard: Value, range: Value) -> Value {
        let quota = serde_json::from_value(json!({"spec": {"hard": hard}})).unwrap();
        let found = resources(&[quota], &[serde_json::from_value(range).unwrap()]);
        json!([found.needs_resources, found.requests, found.limits])
    }

    #[test]
    fn limits_are_set_only_where_a_quota_counts_them_and_nothing_else_gives_them() {
        let (none, usual) =
            (json!({"type": "Container"}), json!({"cpu": "100m", "memory": "128Mi"}));
        let limits = json!({"limits.cpu": "64", "limits.memory": "6Gi"});
        assert_eq!(under(json!({"pods": "9"}), none.clone()), json!([false, usual, {}]));
        assert_eq!(under(json!({"cpu": "2"}), none.clone()), json!([true, usual, {}]));
        let shares = json!({"cpu": "2000m", "memory": "1536Mi"});
        assert_eq!(under(limits.clone(), none), json!([true, usual, shares]));

        let amounts = json!({"cpu": "1", "memory": "1Gi"});
        let range = json!({"type": "Container", "default": amounts, "defaultRequest": amounts});
        assert_eq!(under(limits, range), json!([false, amounts, {}]));
    }
}
