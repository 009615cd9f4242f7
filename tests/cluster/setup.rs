//! `init` and `doctor`.

use serde_json::json;

use crate::cluster::{Namespace, REGISTRY, state};
use crate::support::Project;

/// A project with the cluster's kubeconfig, and with no settings but `variables`.
fn project(variables: Vec<(&'static str, String)>) -> Project {
    let kubeconfig = state().join("kubeconfig").display().to_string();
    Project::empty().with_variables([("KUBECONFIG", kubeconfig)]).with_variables(variables)
}

#[test]
fn init_creates_what_doctor_misses_but_only_when_allowed() {
    let (namespace, project) = (Namespace::empty("init"), project(Vec::new()));
    let registry = format!("{REGISTRY}/test");
    let flags = ["--namespace", &namespace.name, "--registry", &registry];
    let init = project.kale(&[&["init", "--registry-plain-http", "true"], &flags[..]].concat());
    init.success().says(&["runs need the service account kale", "runs need the claim kale-store"]);
    assert_eq!(namespace.kubectl(["get", "roles,pvc", "--output=name"]), "");
    project.kale(&["doctor"]).failure(&[
        "there is no service account kale; run `kale-rs init`",
        "no store is set",
        "found 2 faults",
    ]);

    let settings = std::fs::read_to_string(project.path("kale.toml")).unwrap();
    project.kale(&["init", "--yes", "--volume-size", "1Gi"]).success().says(&["Created the claim"]);
    let with_store = std::fs::read_to_string(project.path("kale.toml")).unwrap();
    let added = with_store.strip_prefix(&settings).unwrap().lines();
    let mut added = added.filter(|line| !line.is_empty() && !line.starts_with('#'));
    assert_eq!((added.next(), added.next()), (Some("store = \"pvc://kale-store\""), None));
    namespace.wait_until("the claim is bound", || {
        namespace.get("pvc/kale-store")["status"]["phase"] == "Bound"
    });
    let report =
        project.kale(&["doctor"]).success().says(&["TFJobs are served", "takes your uploads"]);
    assert!(!report.stderr.contains("warning"), "{}", report.stderr);
    let again = project.kale(&["init", "--yes"]).success();
    assert!(!again.stderr.contains("Created"), "{}", again.stderr);
}

#[test]
fn in_a_kubeflow_profile_init_keeps_its_account() {
    let namespace = Namespace::empty("profile");
    namespace.kubectl(["create", "serviceaccount", "default-editor"]);
    let project = project(vec![("KALE_NAMESPACE", namespace.name.clone())]);
    project.kale(&["init", "--yes", "--storage-class", "absent"]).success().says(&[
        "service_account = default-editor",
        "has no storage class absent; give --storage-class one of local, shared",
    ]);
    project.kale(&["doctor"]).failure(&[
        "the service account default-editor may do all that a run needs",
        "no store is set",
    ]);
}

#[test]
fn with_no_registry_doctor_asks_for_an_image_and_init_prints_the_pod_default() {
    let namespace = Namespace::new("image");
    let mut settings = namespace.s3_settings();
    settings.retain(|(name, _)| !name.starts_with("KALE_REGISTRY"));
    let project = project(settings);
    let doctor = ["doctor", "--on", "argo", "--pod-image", "debian:12"];
    project.kale(&doctor[..3]).failure(&["no registry is set", "set `pod_image` to"]);
    project.kale(&doctor).success();
    let printed = project.kale(&["init", "--pod-default"]).success().stdout;
    assert_eq!(
        serde_saphyr::from_str::<serde_json::Value>(&printed).unwrap()["kind"],
        "PodDefault"
    );
    assert!(!project.path("kale.toml").exists());
}

#[test]
fn doctor_names_each_fault_of_a_cluster() {
    let namespace = Namespace::new("doctor");
    let project = project(namespace.s3_settings());
    project.kale(&["doctor"]).success().says(&["can be written and read"]);

    let other = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
    let flags = format!(
        "doctor --service-account default --registry-plain-http false --pull-secrets absent \
         --s3-secret-keys id,key --architecture {other}"
    );
    project.kale(&flags.split_whitespace().collect::<Vec<_>>()).failure(&[
        "but no node is; set it to",
        "the service account default may not create/",
        "set `registry_plain_http = true`",
        "there is no pull secret absent",
        "has no key id",
    ]);

    namespace.apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "stuck"},
        "spec": {
            "accessModes": ["ReadWriteMany"], "storageClassName": "absent",
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }));
    project
        .kale(&["doctor", "--store", "pvc://stuck"])
        .failure(&["stuck cannot get a volume: the cluster has no storage class absent"]);
    project.kale(&["doctor", "--namespace", "absent"]).failure(&["there is no namespace absent"]);
}

#[test]
fn a_user_who_may_do_little_is_told_what_to_ask_for() {
    let namespace = Namespace::new("limited");
    let as_account = |account: &str| {
        let token = namespace.kubectl(["create", "token", account]);
        let config =
            namespace.kubectl(["config", "view", "--flatten", "--minify", "--output=json"]);
        let mut config: serde_json::Value = serde_json::from_str(&config).unwrap();
        config["users"][0]["user"] = json!({"token": token.trim()});
        let project = project(namespace.settings()).with_file("kubeconfig", &config.to_string());
        let kubeconfig = project.path("kubeconfig").display().to_string();
        project.with_variables([("KUBECONFIG", kubeconfig)])
    };
    let project = as_account("default");
    project.kale(&["doctor"]).failure(&[
        "you may not create/get/list/patch/delete jobs",
        "cannot tell what the service account kale may do",
    ]);
    project.kale(&["init", "--yes"]).failure(&["cannot create the role", "administrator"]);
    // As in a notebook's pod, where the user is the account that the run's pods get.
    as_account("kale").kale(&["doctor"]).success().says(&["kale may do all that a run needs"]);
}
