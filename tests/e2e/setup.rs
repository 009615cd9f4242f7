//! `doctor` and `init` on a machine that has no cluster.

use serde_json::json;

use crate::support::Project;
use crate::support::kfp_stand_in::KfpStandIn;

#[test]
fn a_machine_for_local_runs_has_no_fault() {
    let report = Project::empty().kale(&["doctor", "--json"]).success().json();
    let findings = report["findings"].as_array().unwrap();
    let areas: Vec<_> = findings.iter().map(|finding| finding["area"].clone()).collect();
    assert_eq!(
        areas,
        ["toolchain", "cluster", "operators", "permissions", "registry", "store", "kfp", "mlflow"]
    );
    assert_eq!(findings[0]["level"], "ok");
    assert!(findings[1..].iter().all(|finding| finding["level"] == "skipped"), "{report:#}");
}

#[test]
fn every_fault_is_reported_with_its_fix() {
    let project = Project::empty()
        .with_file("kale.toml", "store = 'a file/values'")
        .with_file("a file", "")
        .with_variables([("PATH", "/absent".into())]);
    project.kale(&["doctor"]).failure(&[
        "fault toolchain: cargo cannot be run",
        "fault cluster: no Kubernetes cluster is configured",
        "fault registry: no registry is set: run `kale-rs init`",
        "a file/values",
        "found 4 faults",
    ]);
}

#[test]
fn init_writes_nothing_without_a_cluster() {
    let project = Project::empty();
    project.kale(&["init", "--yes"]).failure(&["no Kubernetes cluster is configured"]);
    assert!(!project.path("kale.toml").exists());
}

#[test]
fn doctor_tries_the_login_to_kubeflow_pipelines() {
    let server = KfpStandIn::start(json!({"token": "right"}));
    let doctor = |token: &str| {
        let project = Project::empty().with_variables([("KF_PIPELINES_TOKEN", token.into())]);
        project.kale(&["doctor", "--kfp-host", &server.host])
    };
    doctor("right").success().says(&["lets you list pipelines"]);
    doctor("wrong").failure(&["fault kfp: ", "set KF_PIPELINES_TOKEN"]);
}
