//! The `kubernetes` and `argo` engines: the behaviour suite, and pod-specific features.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::behaviour::{Place, suite};
use crate::cluster::{self, Namespace, PRIVATE_REGISTRY, REGISTRY_LOGIN};
use crate::support::{self, Project, of_steps};

fn place(engine: &'static str) -> Place {
    let namespace = Namespace::new(engine);
    let project = Place::project().with_variables(namespace.settings());
    let assert_all_is_still = Box::new(move |_: &Project| namespace.wait_until_nothing_is_left());
    Place { project, engine, assert_all_is_still }
}

mod kubernetes {
    super::suite!(super::place("kubernetes"), slow: true);
}

mod argo {
    super::suite!(super::place("argo"), slow: true);
}

const WRITE: &str = r#"
let greeting = std::fs::read_to_string("greeting.txt")?;
let word = std::env::var("WORD")?;
std::fs::write("handed_over.txt", format!("{greeting} {word}"))?;
std::fs::write("/scratch/note", "on a volume")?;
let length = greeting.len();"#;

const READ: &str = r#"
println!("{}, {length}", std::fs::read_to_string("handed_over.txt")?);
println!("{}", std::fs::read_to_string("/scratch/note")?);"#;

/// A notebook with every option of a pod, and a file beside it.
fn project_with_options(namespace: &Namespace) -> Project {
    namespace.apply(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "words"},
        "stringData": {"one": "world"},
    }));
    let tags = "step:write limit:memory:200Mi request:cpu:20m label:team:blue \
                annotation:example.org/note:a:b secret:words:one:WORD";
    let notebook = support::ipynb(&[(tags, WRITE), ("step:read", READ)]);
    let mut notebook: Value = serde_json::from_str(&notebook).unwrap();
    notebook["metadata"]["kubeflow_notebook"] = json!({"volumes": [
        {"name": "scratch", "mount_point": "/scratch", "type": "new_pvc", "size": 1, "size_type": "Gi"},
    ]});
    Project::empty().with_file("nb.ipynb", &notebook.to_string()).with_file("greeting.txt", "hello")
}

/// Runs detached: no local process takes part between the submission and the run's end.
fn run_unattended(namespace: &Namespace, project: &Project, engine: &str) {
    let run = project.kale(&["run", "nb.ipynb", "--on", engine, "--detach", "--json"]).success();
    assert_eq!(run.json()["status"], "running");
    let pods = || namespace.get("pods")["items"].as_array().unwrap().clone();
    namespace.wait_until("all pods have ended", || {
        let phases: Vec<_> = pods().iter().map(|pod| pod["status"]["phase"].clone()).collect();
        assert!(!phases.contains(&json!("Failed")));
        phases.len() >= 2 && phases.iter().all(|phase| phase == "Succeeded")
    });

    let pod = pods().into_iter().find(|pod| pod["metadata"]["labels"]["team"] == "blue").unwrap();
    assert_eq!(pod["metadata"]["annotations"]["example.org/note"], "a:b");
    let main = pod["spec"]["containers"].as_array().unwrap().last().unwrap();
    assert_eq!(main["resources"]["limits"]["memory"], "200Mi");
    assert_eq!(main["resources"]["requests"]["cpu"], "20m");
    assert!(main["image"].as_str().unwrap().contains("@sha256:"));
}

fn assert_results(namespace: &Namespace, project: &Project) {
    let run = project.kale(&["logs", "--follow", "--json"]).success().json();
    assert_eq!(run["status"], "succeeded");
    assert_eq!(of_steps(&run, "stdout"), json!(["", "hello world, 5\non a volume\n"]));
    namespace.wait_until_nothing_is_left();
}

fn add_pull_secret(namespace: &Namespace) {
    let (user, password) = REGISTRY_LOGIN;
    let login = json!({"auths": {PRIVATE_REGISTRY: {"username": user, "password": password}}});
    namespace.apply(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pull"},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login.to_string()},
    }));
}

#[test]
fn kubernetes_runs_unattended_from_a_private_registry() {
    let namespace = Namespace::new("private");
    let (user, password) = REGISTRY_LOGIN;
    add_pull_secret(&namespace);

    let docker = tempfile::tempdir().unwrap();
    let helper = docker.path().join("docker-credential-test");
    let answer = json!({"Username": user, "Secret": password});
    fs::write(&helper, format!("#!/bin/sh\ncat >/dev/null\necho '{answer}'\n")).unwrap();
    fs::set_permissions(&helper, PermissionsExt::from_mode(0o755)).unwrap();
    let config = json!({"credHelpers": {PRIVATE_REGISTRY: "test"}});
    fs::write(docker.path().join("config.json"), config.to_string()).unwrap();

    let docker_folder = docker.path().display().to_string();
    let project = project_with_options(&namespace).with_variables(namespace.settings());
    let project = project.with_variables([
        ("PATH", format!("{}:{docker_folder}", std::env::var("PATH").unwrap())),
        ("DOCKER_CONFIG", docker_folder),
        ("KALE_REGISTRY", format!("{PRIVATE_REGISTRY}/{}", namespace.name)),
        ("KALE_REGISTRY_PLAIN_HTTP", "false".into()),
        ("KALE_REGISTRY_CA", cluster::ca_file().display().to_string()),
        ("KALE_PULL_SECRETS", "pull".into()),
    ]);
    run_unattended(&namespace, &project, "kubernetes");
    assert_results(&namespace, &project);
}

/// A notebook's pod has no Docker configuration.
#[test]
fn a_pull_secret_is_the_login_of_a_machine_that_has_none() {
    let namespace = Namespace::new("login");
    let project = Project::empty().with_variables(namespace.settings()).with_variables([
        ("KALE_REGISTRY", format!("{PRIVATE_REGISTRY}/{}", namespace.name)),
        ("KALE_REGISTRY_PLAIN_HTTP", "false".into()),
        ("KALE_REGISTRY_CA", cluster::ca_file().display().to_string()),
    ]);
    project.kale(&["doctor"]).failure(&["wants a login", "`pull_secrets`"]);
    add_pull_secret(&namespace);
    project.kale(&["doctor", "--pull-secrets", "pull"]).success().says(&["takes your uploads"]);
}

#[test]
fn argo_runs_unattended_on_s3_which_keeps_the_logs_of_deleted_pods() {
    let namespace = Namespace::new("s3");
    let project = project_with_options(&namespace).with_variables(namespace.s3_settings());
    run_unattended(&namespace, &project, "argo");
    let phase = || namespace.get("workflows")["items"][0]["status"]["phase"].clone();
    namespace.wait_until("the workflow has succeeded", || phase() == "Succeeded");
    namespace.kubectl(["delete", "pods", "--all"]);
    assert_results(&namespace, &project);
}

#[test]
fn a_directory_is_a_store_for_this_machine_and_for_pods() {
    if !support::is_full("a run whose store is a directory") {
        return;
    }
    let namespace = Namespace::new("directory");
    let store = ("KALE_STORE", namespace.folder_of("kale-store").display().to_string());
    let project = project_with_options(&namespace).with_variables(namespace.settings());
    let project = project.with_variables([store]);
    project.kale(&["run", "nb.ipynb", "--on", "kubernetes"]).success().says(&["the store gets"]);
    assert_results(&namespace, &project);
}
