//! What a namespace requires of a pod: Pod Security, and the resources that a quota counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use kale_plan::quantity;
use kale_plan::text::{protect, unprotect};

/// The variable in which a step gets the [`Admission`] for its workers.
pub const VARIABLE: &str = "KALE_ADMISSION";

/// Kubernetes quantities by resource.
pub type Amounts = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    /// Whether the namespace enforces Pod Security `restricted`.
    pub is_restricted: bool,
    /// Whether a quota may refuse a container that states no resources.
    pub needs_resources: bool,
    /// The requests of a container that states neither a request nor a limit.
    pub requests: Amounts,
    /// The limits of a container that states none. Empty unless a quota requires limits.
    pub limits: Amounts,
}

impl Default for Admission {
    fn default() -> Admission {
        let requests = [("cpu".into(), "100m".into()), ("memory".into(), "128Mi".into())].into();
        Admission { is_restricted: false, needs_resources: true, requests, limits: Amounts::new() }
    }
}

impl Admission {
    /// Reads [`VARIABLE`], or else returns the default.
    pub fn from_env() -> Admission {
        let text = std::env::var(VARIABLE).ok().and_then(|text| unprotect(&text));
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The value of [`VARIABLE`].
    pub fn to_text(&self) -> String {
        protect(&json!(self).to_string()).into()
    }

    /// Adds the requests and limits without which a container would be rejected.
    pub fn complete(&self, limits: &mut Amounts, requests: &mut Amounts) {
        // Kubernetes defaults a missing request to the limit.
        for (resource, amount) in self.requests.iter().filter(|it| !limits.contains_key(it.0)) {
            requests.entry(resource.clone()).or_insert_with(|| amount.clone());
        }
        for (resource, amount) in &self.limits {
            let request = requests.get(resource);
            let larger = request.filter(|it| quantity::parse(it) > quantity::parse(amount));
            limits.entry(resource.clone()).or_insert_with(|| larger.unwrap_or(amount).clone());
        }
        // A request for a device is valid only with its limit.
        for (resource, amount) in requests.iter().filter(|(name, _)| quantity::is_exclusive(name)) {
            limits.entry(resource.clone()).or_insert_with(|| amount.clone());
        }
    }
}

/// The `securityContext` with which a container meets Pod Security `restricted`.
pub fn restricted_context() -> Value {
    json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// The `resources` of a container that runs no cell and no worker.
pub fn helper_resources() -> Value {
    json!({
        "requests": {"cpu": "10m", "memory": "32Mi"},
        "limits": {"cpu": "500m", "memory": "256Mi"},
    })
}

/// Whether the API server's rejection `message` is permanent, so that waiting cannot help.
pub fn is_final_refusal(message: &str) -> bool {
    ["violates PodSecurity", "must specify"].iter().any(|words| message.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completed(admission: &Admission, resources: Value) -> Value {
        let amounts = |side| serde_json::from_value(resources[side].clone()).unwrap_or_default();
        let (mut limits, mut requests) = (amounts("limits"), amounts("requests"));
        admission.complete(&mut limits, &mut requests);
        json!({"limits": limits, "requests": requests})
    }

    #[test]
    fn a_container_gets_requests_but_no_limit_that_no_quota_requires() {
        let given = json!({"limits": {"memory": "64Mi"}, "requests": {"nvidia.com/gpu": "1"}});
        let expected = json!({
            "limits": {"memory": "64Mi", "nvidia.com/gpu": "1"},
            "requests": {"cpu": "100m", "nvidia.com/gpu": "1"},
        });
        assert_eq!(completed(&Admission::default(), given), expected);
    }

    #[test]
    fn a_required_limit_is_never_below_the_request() {
        let limits = [("cpu".into(), "2".into()), ("memory".into(), "4Gi".into())].into();
        let admission = Admission { limits, ..Admission::default() };
        let expected = json!({
            "limits": {"cpu": "2", "memory": "16Gi"},
            "requests": {"cpu": "100m", "memory": "16Gi"},
        });
        assert_eq!(completed(&admission, json!({"requests": {"memory": "16Gi"}})), expected);
    }
}
