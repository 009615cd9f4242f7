//! Runs with no registry: pods start from `pod_image`, and load their layers from the store.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::profile::Profile;
use crate::cluster::profile::notebook_pod::{BASE_TOOLS, SLIM_IMAGE, load_image};
use crate::cluster::{self, BASE_IMAGE, Namespace, S3_KEYS};
use crate::kfp::with_server;
use crate::profile::{job_project, run_on};
use crate::support::{Project, ipynb, is_full, of_steps, python};

fn without_registry(mut settings: Vec<(&'static str, String)>) -> Vec<(&'static str, String)> {
    settings.retain(|(name, _)| !name.starts_with("KALE_REGISTRY"));
    settings.push(("KALE_POD_IMAGE", SLIM_IMAGE.clone()));
    settings
}

fn copy_into(root: &Path, folder: &Path) {
    let copied =
        Command::new("cp").args(["-aT", "--remove-destination"]).arg(folder).arg(root).status();
    assert!(copied.unwrap().success());
}

/// A step on the default image, and one on a base of its own that starts a job and leaves it.
fn steps_and_workers_run_on(engine: &str) {
    if !is_full(&format!("a run with no registry on {engine}")) {
        return;
    }
    let Some(profile) = Profile::empty("layers") else { return };
    profile.give_argo_resources();
    let base =
        load_image(&format!("localhost/{engine}:test"), &format!("sh curl {BASE_TOOLS}"), |root| {
            std::fs::write(root.join("marker"), "base").unwrap();
        });
    let work = r#"fn work(worker: &mut kale::train::Worker) -> Result<(), Box<dyn std::error::Error>> {
        assert_eq!(std::fs::read_to_string("/marker")?, "base");
        Ok(worker.barrier()?)
    }"#;
    let project = Project::new(&[
        ("functions", work),
        ("step:read", r#"let text = std::fs::read_to_string("in.txt")?;"#),
        (
            &format!("step:start image:{base}"),
            r#"print!("{text}"); kale::distribute_fn(work).workers(2).start()?;"#,
        ),
    ]);
    let project =
        project.with_file("in.txt", "sent").with_variables(without_registry(profile.s3_settings()));
    let (project, _server) = with_server(project, &profile, "2.16.0");
    let done = project.kale(&run_on(engine)).success().says(&["pushed the program to s3://"]);
    assert!(
        done.json()["steps"][1]["stdout"].as_str().unwrap().starts_with("sent"),
        "{}",
        done.stdout
    );
    println!("{}", done.stderr);
}

#[test]
fn steps_and_workers_run_on_kubernetes() {
    steps_and_workers_run_on("kubernetes");
}

#[test]
fn steps_and_workers_run_on_argo() {
    steps_and_workers_run_on("argo");
}

#[test]
fn steps_and_workers_run_on_kfp() {
    steps_and_workers_run_on("kfp");
}

#[test]
fn every_kind_of_job_loads_its_layers() {
    if !is_full("each kind of job with no registry") {
        return;
    }
    let mpi = load_image("localhost/mpi:test", "bash", |root| {
        copy_into(root, &cluster::state().join("base"));
        copy_into(root, &cluster::state().join("../tools/mpi"));
    });
    let namespace = Namespace::new("kinds");
    let project = job_project(without_registry(namespace.s3_settings()));
    // Only where the namespace allows it does a PyTorchJob have a master, and an init container.
    for kind in ["pytorchjob", "tfjob", "trainjob", "mpijob"] {
        let flags = ["--job-kind", kind, "--mpi-image", &mpi];
        project.kale(&[&run_on("kubernetes")[..], &flags].concat()).success();
        namespace.enforce("restricted");
    }
}

#[test]
fn a_pushed_workflow_holds_no_key_and_still_runs_after_clean() {
    if !is_full("a compiled workflow with no registry") {
        return;
    }
    let namespace = Namespace::new("compiled");
    let project = Project::new(&[("step:a", r#"print!("ran");"#)]);
    let project = project.with_variables(without_registry(namespace.s3_settings()));
    project.kale(&["compile", "nb.ipynb", "--push", "-o", "out"]).success();
    project.kale(&run_on("argo")).success().says(&[", 0.0 MB new)"]);
    project.kale(&["clean", "--older-than", "0s"]).success().says(&["Removed 1 run"]);
    for name in ["out/workflow.yaml", "out/pipeline.yaml"] {
        let text = std::fs::read_to_string(project.path(name)).unwrap();
        assert!(!text.contains(S3_KEYS.0) && !text.contains(S3_KEYS.1), "{text}");
    }
    let file = project.path("out/workflow.yaml");
    let name = namespace.kubectl(["create", "--output=name", "-f", file.to_str().unwrap()]);
    namespace.wait_until("the workflow has succeeded", || {
        let phase = namespace.get(name.trim())["status"]["phase"].take();
        assert!(phase != "Failed" && phase != "Error");
        phase == "Succeeded"
    });
}

#[test]
fn an_image_that_cannot_load_is_named_with_the_way_out() {
    if !is_full("images that cannot load layers") {
        return;
    }
    let namespace = Namespace::new("unfit");
    let project = Project::new(&[("step:a", r#"print!("ran");"#)]);
    let project = project.with_variables(without_registry(namespace.s3_settings()));
    let no_shell = load_image("localhost/no-shell:test", "cat", |_| {});
    for engine in ["kubernetes", "argo"] {
        let run = |image| project.kale(&[&run_on(engine)[..], &["--pod-image", image]].concat());
        run(BASE_IMAGE).failure(&["the pod's image has no curl, nor bash", "set `registry`"]);
        run(&no_shell).failure(&["no-shell:test must have /bin/sh, unless `registry` is set"]);
    }
}

#[test]
fn a_python_step_gets_its_packages_from_the_store() {
    if !is_full("a Python notebook with no registry") {
        return;
    }
    let version =
        python().args(["-c", "import sys; print(*sys.version_info[:2], sep='.', end='')"]).output();
    let name = format!("localhost/python:{}", String::from_utf8(version.unwrap().stdout).unwrap());
    // apt-get brings libgcc_s, which numpy needs.
    let base = load_image(&name, &format!("sh apt-get {BASE_TOOLS}"), |root| {
        std::fs::create_dir(root.join("bin")).unwrap();
        assert!(
            python()
                .args(["-c", crate::python::COPY_PYTHON])
                .arg(root)
                .output()
                .unwrap()
                .status
                .success()
        );
    });
    let cells = ipynb(&[
        ("imports", "import numpy as np"),
        ("step:a", "print(np.arange(3).sum(), np.__file__)"),
    ]);
    let (namespace, interpreter) = (Namespace::new("packages"), python().get_program().to_owned());
    let programs = Path::new(&interpreter).parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let project = (Project::empty().with_file("nb.ipynb", &cells.replace("rust", "python")))
        .with_variables(without_registry(namespace.s3_settings()))
        .with_variables([("PATH", path), ("UV_OFFLINE", "1".into())]);
    let run: Value =
        project.kale(&[&run_on("argo")[..], &["--base-image", &base]].concat()).success().json();
    assert_eq!(of_steps(&run, "stdout"), json!(["3 /kale/packages/numpy/__init__.py\n"]));
}
