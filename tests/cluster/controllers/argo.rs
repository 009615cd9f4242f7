//! How Argo's controller interacts with admission control and with its own defaults.

use serde_json::{Value, json};

use super::shell;
use crate::cluster::profile::{ACCOUNT, Profile};
use crate::cluster::{Namespace, uses_stand_in};
use crate::support::skipped;

/// Starts a workflow of one template, and returns a function that fetches the workflow.
fn submit<'a>(namespace: &'a Namespace, name: &str, mut spec: Value) -> impl Fn() -> Value + 'a {
    spec["entrypoint"] = "t".into();
    spec["templates"][0]["name"] = "t".into();
    namespace.apply(&json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name},
        "spec": spec,
    }));
    let object = format!("workflow/{name}");
    move || namespace.get(&object)
}

#[test]
fn admission_judges_argo_s_own_containers_too() {
    let Some(profile) = Profile::new("argo") else { return };
    let own = |name: &str| {
        json!({
            "name": name,
            "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "500m", "memory": "128Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        })
    };
    let spec = |patch: Value| {
        json!({
            "serviceAccountName": ACCOUNT, "podSpecPatch": patch.to_string(),
            "securityContext":
                {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "templates": [{"container": shell("main", "true")}],
        })
    };
    let bare = submit(&profile, "bare", spec(json!({"containers": [own("main")]})));
    profile.wait_until("it is refused", || bare()["status"]["phase"] == "Error");
    assert!(bare()["status"]["nodes"].to_string().contains("violates PodSecurity"));

    profile.set_quota("100m", "1Gi");
    let patch = json!({"initContainers": [own("init")], "containers": [own("wait"), own("main")]});
    let patched = submit(&profile, "patched", spec(patch));
    let node = || patched()["status"]["nodes"]["patched"].clone();
    profile.wait_until("it waits", || node()["message"].to_string().contains("exceeded quota"));
    assert_eq!(node()["phase"], "Pending");
    profile.set_quota("10", "1Gi");
    profile.wait_until("it has run", || patched()["status"]["phase"] == "Succeeded");
}

#[test]
fn the_defaults_of_kfp_2_17_fill_each_field_that_a_workflow_leaves_out() {
    if !uses_stand_in("workflows") {
        return skipped("Argo's defaults: the real controller has one configuration for all tests");
    }
    let namespace = Namespace::new("defaults");
    namespace.use_argo_of_kfp("2.17.0");
    let spec = |strategy: Value| {
        let template = json!({"container": shell("main", "exit 1"), "retryStrategy": strategy});
        json!({"ttlStrategy": {"secondsAfterCompletion": 0}, "templates": [template]})
    };
    let inheriting = submit(&namespace, "inheriting", spec(json!({"limit": 1})));
    let explicit = submit(&namespace, "explicit", spec(json!({"retryPolicy": "OnFailure"})));
    namespace.wait_until("both have failed", || {
        inheriting()["status"]["phase"] == "Failed" && explicit()["status"]["phase"] == "Failed"
    });
    let attempts = |workflow: Value| workflow["status"]["nodes"].as_object().unwrap().len() - 1;
    assert_eq!((attempts(inheriting()), attempts(explicit())), (1, 3));

    let patch = json!({"spec": {"ttlStrategy": {"secondsAfterFailure": 0}}}).to_string();
    namespace.kubectl(["patch", "workflow/explicit", "--type=merge", "--patch", &patch]);
    namespace.wait_until("only the other is left", || {
        namespace.get("workflows")["items"].as_array().unwrap().len() == 1
    });
    assert_eq!(inheriting()["spec"]["ttlStrategy"]["secondsAfterFailure"], 3600);
}
