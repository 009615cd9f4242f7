//! Checks what other tests assume about the cluster's nodes, storage, profiles and releases.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use super::shell;
use crate::cluster::profile::Profile;
use crate::cluster::{NODES, Namespace, REGISTRY, changes};
use crate::support::is_full;

fn on(node: &str, script: &str) -> Value {
    json!({
        "nodeSelector": {"kubernetes.io/hostname": node},
        "terminationGracePeriodSeconds": 1,
        "containers": [shell("main", script)],
    })
}

fn start(namespace: &Namespace, name: &str, spec: &Value) {
    let metadata = json!({"name": name, "labels": {"app": name}});
    namespace
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
}

#[test]
fn each_node_reaches_the_other_s_services_and_the_registry() {
    let namespace = Namespace::empty("nodes");
    for (server, client) in [(NODES[0], NODES[1]), (NODES[1], NODES[0])] {
        let serve = "hostname >/tmp/index.html; exec httpd -f -p 8080 -h /tmp";
        start(&namespace, server, &on(server, serve));
        namespace.kubectl(["expose", "pod", server, "--port=8080"]);
        let fetch = format!(
            "until timeout 5 wget -qO- http://{server}:8080 2>/dev/null; do sleep 1; done
            wget -qO- http://{REGISTRY}/v2/"
        );
        let log = namespace.run_pod(&format!("from-{client}"), on(client, &fetch));
        assert_eq!(log, format!("{server}\n{{}}"));
    }
}

#[test]
fn a_local_volume_is_root_s_and_stays_on_its_node() {
    let namespace = Namespace::empty("local");
    namespace.add_local_claim("disk");
    namespace.add_claim("many", "local", "ReadWriteMany");
    let with_claim = |claim: &str, script: &str, context: Value| {
        let mut spec = on(NODES[1], script);
        spec["securityContext"] = context;
        spec["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
        spec
    };
    namespace.run_pod("refused", with_claim("disk", "! touch /v/f", json!({"runAsUser": 7})));
    let mut spec = with_claim("disk", "touch /v/f", json!({"runAsUser": 7, "fsGroup": 8}));
    spec["nodeSelector"] = json!({});
    namespace.run_pod("allowed", spec);
    assert_eq!(namespace.get("pod/allowed")["spec"]["nodeName"], NODES[1]);
    assert_eq!(namespace.folder_of("disk").join("f").metadata().unwrap().gid(), 8);

    start(&namespace, "stuck", &with_claim("many", "true", json!({})));
    namespace.wait_until("the driver refuses", || {
        namespace.kubectl(["get", "events"]).contains("ProvisioningFailed")
    });
    assert_eq!(namespace.get("pvc/many")["status"]["phase"], "Pending");
}

#[test]
fn a_profile_s_account_may_do_what_a_stock_one_may() {
    let Some(profile) = Profile::new("stock") else { return };
    let may = |verb: &str, resource: &str| {
        let mut kubectl = Command::new("kubectl");
        kubectl.env("KUBECONFIG", profile.kubeconfig()).args(["auth", "can-i", verb, resource]);
        kubectl.output().unwrap().status.success()
    };
    assert!(may("create", "jobs") && may("create", "trainjobs") && may("create", "workflows"));
    assert!(!may("create", "trainingruntimes") && !may("create", "tfjobs"));
    assert!(!may("list", "nodes") && !may("list", "storageclasses"));
    let refusal = profile.try_kubectl(["run", "plain", "--image=absent"]).stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("violates PodSecurity"));
}

#[test]
#[ignore = "it crashes a node"]
fn a_lost_node_s_pods_stay_until_it_is_removed() {
    if !is_full("the test cluster's loss of a node") {
        return;
    }
    let namespace = Namespace::empty("lost");
    start(&namespace, "victim", &on(NODES[1], "exec pause"));
    let victim = || namespace.get("pod/victim");
    namespace.wait_until("the pod runs", || victim()["status"]["phase"] == "Running");
    let lost = changes::lose_node();
    namespace.wait_until("it is evicted", || victim()["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(victim()["status"]["phase"], "Running");
    changes::remove_lost_node();
    namespace.wait_until_nothing_is_left();
    drop(lost);
    namespace.run_pod("later", on(NODES[1], "true"));
}

#[test]
#[ignore = "it changes the cluster's CRDs"]
fn kubeflow_26_03_has_only_trainer_2_1() {
    if !is_full("the test cluster's imitation of Kubeflow 26.03") {
        return;
    }
    let Some(_release) = changes::use_release_26_03() else { return };
    let namespace = Namespace::empty("release");
    assert!(!namespace.try_kubectl(["get", "tfjobs"]).status.success());
    let job = |field: &str, value: Value| {
        let trainer = shell("", "echo $PET_NNODES; ls -d /extra");
        json!({
            "apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob",
            "metadata": {"name": "j"},
            "spec": {
                "runtimeRef": {"name": "torch-distributed"}, field: value,
                "trainer": {"image": trainer["image"], "command": trainer["command"]},
            },
        })
    };
    let overriding = |container: Value| {
        let spec = json!({"volumes": [{"name": "v", "emptyDir": {}}], "containers": [container]});
        job("podTemplateOverrides", json!([{"targetJobs": [{"name": "node"}], "spec": spec}]))
    };
    let refusal = |job: Value| String::from_utf8(namespace.try_apply(&job).stderr).unwrap();
    assert!(refusal(job("runtimePatches", json!([]))).contains("runtimePatches"));
    let variables = json!({"name": "node", "env": [{"name": "A", "value": "a"}]});
    assert!(refusal(overriding(variables)).contains("must not have envs"));

    let mounts = json!([{"name": "v", "mountPath": "/extra"}]);
    namespace.apply(&overriding(json!({"name": "node", "volumeMounts": mounts})));
    namespace.wait_until("the job is complete", || {
        namespace.get("trainjob/j")["status"]["conditions"].to_string().contains("Complete")
    });
    assert_eq!(namespace.kubectl(["logs", "job/j-node-0"]), "1\n/extra\n");
}
