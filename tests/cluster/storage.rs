//! Cloud-style storage: root-owned disks that only one node can mount, and S3 behind a private CA.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::changes::use_local_storage_by_default;
use crate::cluster::profile::Profile;
use crate::cluster::{self, BASE_IMAGE, MPI_IMAGE, NODES, Namespace, S3_TLS_ENDPOINT};
use crate::kfp::with_server;
use crate::support::{self, Project, is_full, of_steps};

/// Two steps that run at the same time, and a third that reads what they have written to `/data`.
fn project(volume: Value) -> Project {
    let write = |name: &str| {
        format!(
            "std::thread::sleep(std::time::Duration::from_secs(3));\n\
             std::fs::write(\"/data/{name}\", \"{name}\")?;\nlet {name} = 1;"
        )
    };
    let read = r#"let read = |path| std::fs::read_to_string::<&str>(path).unwrap();
        print!("{} {}{}", a + b, read("/data/a"), read("/data/b"));"#;
    let cells = [("step:a", &*write("a")), ("step:b", &write("b")), ("step:c", read)];
    let mut notebook: Value = serde_json::from_str(&support::ipynb(&cells)).unwrap();
    notebook["metadata"]["kubeflow_notebook"] = json!({"volumes": [volume]});
    Project::empty().with_file("nb.ipynb", &notebook.to_string())
}

fn existing(claim: &str) -> Value {
    json!({"name": claim, "mount_point": "/data", "type": "pvc"})
}

/// Runs the notebook detached, so that its pods stay, and returns the nodes of its steps.
fn nodes_of_run(namespace: &Namespace, project: &Project, engine: &str) -> BTreeSet<String> {
    project
        .kale(&["run", "nb.ipynb", "--on", engine, "--detach"])
        .success()
        .says(&["share one node"]);
    let mut nodes = BTreeSet::new();
    namespace.wait_until("the last step has succeeded", || {
        let pods = namespace.get("pods")["items"].as_array().unwrap().clone();
        let steps = pods.iter().filter(|pod| pod["spec"].to_string().contains("--task="));
        nodes
            .extend(steps.clone().filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.into())));
        assert!(steps.clone().all(|pod| pod["status"]["phase"] != "Failed"));
        steps.filter(|pod| pod["status"]["phase"] == "Succeeded").count() == 3
    });
    let run = project.kale(&["logs", "--follow", "--json"]).success().json();
    assert_eq!(of_steps(&run, "stdout"), json!(["", "", "2 ab"]));
    nodes
}

/// Starts a pod on `node` that mounts `claim`, as a notebook's pod mounts its workspace.
fn hold(namespace: &Namespace, claim: &str, node: &str) {
    let mount = json!({"name": "home", "mountPath": "/home"});
    namespace.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("user-of-{claim}")},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "containers": [{"name": "main", "image": BASE_IMAGE, "command": ["pause"], "volumeMounts": [mount]}],
            "volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": claim}}],
        },
    }));
    namespace.kubectl(["wait", "pods", "--all", "--for=condition=Ready", "--timeout=300s"]);
}

/// The class `shared` has no node affinity, so as with a zonal disk only kale-rs keeps pods together.
#[test]
fn pods_go_to_the_node_on_which_a_read_write_once_claim_is_in_use() {
    for (engine, version) in
        [("argo", "2.16.0"), ("kubernetes", "2.16.0"), ("kfp", "2.5.0"), ("kfp", "2.16.0")]
    {
        if engine == "argo" || is_full(&format!("a claim in use, on {engine} with KFP {version}")) {
            let namespace = Namespace::new("attached");
            namespace.add_claim("workspace", "shared", "ReadWriteOnce");
            hold(&namespace, "workspace", NODES[1]);
            let project = project(existing("workspace")).with_variables(namespace.settings());
            let (project, _server) = with_server(project, &namespace, version);
            assert!(nodes_of_run(&namespace, &project, engine).iter().eq([NODES[1]]), "{engine}");
        }
    }
}

#[test]
fn pods_share_a_node_for_a_free_claim_and_can_write_to_one_that_root_owns() {
    for engine in ["kfp", "argo", "kubernetes"] {
        if engine == "kfp" || is_full(&format!("a free ReadWriteOnce claim on {engine}")) {
            let namespace = Namespace::new("free");
            namespace.add_local_claim("disk");
            namespace.add_claim("store", "shared", "ReadWriteOnce");
            let project = project(existing("disk")).with_variables(namespace.settings());
            let project = project.with_variables([("KALE_STORE", "pvc://store".into())]);
            let (project, _server) = with_server(project, &namespace, "2.16.0");
            assert_eq!(nodes_of_run(&namespace, &project, engine).len(), 1, "{engine}");
        }
    }
}

#[test]
fn claims_that_cannot_serve_the_run_are_refused_before_the_build() {
    let namespace = Namespace::new("refused");
    let refused = |claim, store: &str, words: &[&str]| {
        let project = project(existing(claim)).with_variables(namespace.settings());
        let (project, _server) = with_server(project, &namespace, "2.16.0");
        for engine in ["kubernetes", "kfp"] {
            let done =
                project.kale(&["run", "nb.ipynb", "--on", engine, "--store", store]).failure(words);
            assert!(!done.stderr.contains("pushed"), "{}", done.stderr);
        }
    };
    refused("absent", "pvc://kale-store", &["has no volume claim absent"]);
    namespace.add_claim("many", "local", "ReadWriteMany");
    refused("many", "pvc://kale-store", &["local cannot serve ReadWriteMany"]);
    namespace.add_claim("alone", "shared", "ReadWriteOncePod");
    refused("alone", "pvc://kale-store", &["ReadWriteOncePod", "at the same time"]);
    for (claim, node) in ["first", "second"].into_iter().zip(NODES) {
        namespace.add_claim(claim, "shared", "ReadWriteOnce");
        hold(&namespace, claim, node);
    }
    refused("second", "pvc://first", &["on the nodes node and node-2"]);
}

#[test]
#[ignore = "it changes the default storage class"]
fn where_the_default_class_is_a_disk_init_and_runs_create_claims_that_bind() {
    if !is_full("a cluster whose default class serves one node") {
        return;
    }
    let _default = use_local_storage_by_default();
    let volume = json!({"name": "new", "mount_point": "/data", "type": "new_pvc", "size": 1, "size_type": "Gi"});
    for engine in ["argo", "kubernetes", "kfp"] {
        let Some(profile) = Profile::empty("disk") else { return };
        profile.give_argo_resources();
        let mut settings = profile.settings();
        settings.retain(|(name, _)| *name != "KALE_STORE");
        let project = project(volume.clone()).with_variables(settings);
        let (project, _server) = with_server(project, &profile, "2.16.0");
        // The argo engine needs no configured store: without one, it creates its own.
        if engine != "argo" {
            project.kale(&["init", "--yes"]).success().says(&["(10Gi, ReadWriteOnce)"]);
            project.kale(&["doctor"]).success().says(&["will share one node"]);
        }
        if engine == "kfp" {
            // KFP mounts a new claim before any pod with an `fsGroup` can.
            let done = project.kale(&["run", "nb.ipynb", "--on", engine]);
            done.failure(&["root owns /data", "a claim that exists before the run"]);
        } else {
            assert_eq!(nodes_of_run(&profile, &project, engine).len(), 1, "{engine}");
        }
    }
}

#[test]
fn s3_works_with_a_private_ca_also_on_a_base_that_has_no_roots() {
    let namespace = Namespace::new("ca");
    let on_base = format!("step:b image:{MPI_IMAGE}");
    let project = Project::new(&[("step:a", "let n = 7;"), (&on_base, r#"print!("{n}");"#)]);
    let project = (project.with_variables(namespace.s3_settings()))
        .with_variables([("KALE_S3_ENDPOINT", S3_TLS_ENDPOINT.into())]);
    project.kale(&["doctor"]).failure(&["set `s3_ca`"]);

    let project =
        project.with_variables([("KALE_S3_CA", cluster::ca_file().display().to_string())]);
    let run = project.kale(&["run", "nb.ipynb", "--json", "--on", "argo"]).success().json();
    assert_eq!(of_steps(&run, "stdout"), json!(["", "7"]));
}
