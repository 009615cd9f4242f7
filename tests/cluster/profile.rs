//! Runs under the account of a stock profile, with Pod Security `restricted` and a quota.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::changes::{use_release_26_03, use_trainer_2_1};
use crate::cluster::profile::Profile;
use crate::cluster::{self, BASE_IMAGE, NODES, Namespace};
use crate::kfp::with_server;
use crate::support::{self, Project, is_full, of_steps};

/// A job that no step waits for, so that the run's own last pods have work to do.
pub fn job_project(settings: Vec<(&'static str, String)>) -> Project {
    let work = r#"fn work(worker: &mut kale::train::Worker) -> Result<(), Box<dyn std::error::Error>> {
        Ok(worker.barrier()?)
    }"#;
    let start = r#"kale::distribute_fn(work).workers(2).request("memory", "64Mi").start()?;"#;
    Project::new(&[("functions", work), ("step:start", start)]).with_variables(settings)
}

pub fn run_on(engine: &str) -> [&str; 5] {
    ["run", "nb.ipynb", "--json", "--on", engine]
}

#[test]
#[ignore = "it gives the whole cluster the operators of Kubeflow 26.03"]
fn the_main_job_trains_on_two_nodes_of_kubeflow_26_03() {
    let Some(_release) = use_release_26_03() else { return };
    let profile = Profile::empty("main").unwrap();
    profile.give_argo_resources();
    let notebook = include_str!("../../notebooks/fashion_mnist.ipynb");
    let project = Project::empty().with_file("nb.ipynb", notebook);
    let (project, _server) =
        with_server(project.with_variables(profile.s3_settings()), &profile, "2.16.0");
    let (shorter, least): (&[&str], _) = match is_full("the whole training in a profile") {
        true => (&[], 0.78),
        false => (&["-p", "epochs=1", "-p", "steps_per_epoch=30"], 0.4),
    };
    let mut run = project.start(&[&run_on("kfp"), shorter].concat());
    run.wait_for("Submitted");
    let mut nodes = BTreeSet::new();
    profile.wait_until("the workers are on both nodes", || {
        let names = "--output=jsonpath={.items[*].spec.nodeName}";
        let names = profile.kubectl(["get", "pods", "--selector=kale-rs/job", names]);
        nodes.extend(names.split_whitespace().map(String::from));
        nodes.iter().eq(NODES)
    });

    let run = run.wait().success().says(&["is an Indexed Job"]).json();
    assert!(run["metrics"]["test_accuracy"].as_f64().unwrap() >= least, "{}", run["metrics"]);
    profile.wait_until("the job is gone", || {
        profile.kubectl(["get", "jobs,services,pods", "--selector=kale-rs/job"]).is_empty()
    });
}

#[test]
fn every_pod_of_a_run_with_a_job_is_admitted() {
    for engine in ["argo", "kubernetes"] {
        if engine == "argo" || is_full("a profile's run on the kubernetes engine") {
            let Some(profile) = Profile::new("admitted") else { return };
            let done = job_project(profile.settings()).kale(&run_on(engine)).success();
            done.says(&[
                "may not create TFJobs, so job `start` is an Indexed Job",
                "gets 2000m of cpu",
            ]);
            profile.wait_until_nothing_is_left();
        }
    }
}

#[test]
fn every_kind_of_job_meets_restricted_and_a_quota() {
    for kind in ["tfjob", "pytorchjob", "trainjob", "mpijob"] {
        if !is_full(&format!("the kind {kind} in a restricted namespace")) {
            continue;
        }
        let namespace = Namespace::new("restricted");
        namespace.enforce("restricted");
        namespace.set_quota("200", "400Gi");
        let project = job_project(namespace.settings()).with_variables([
            ("KALE_JOB_KIND", kind.into()),
            ("KALE_MPI_IMAGE", if kind == "mpijob" { cluster::MPI_IMAGE } else { "" }.into()),
        ]);
        project.kale(&run_on("kubernetes")).success();
        if kind != "mpijob" {
            let create =
                ["jobs", "create", "j", "--workers", "2", "--image", BASE_IMAGE, "--", "id"];
            project.kale(&create).success();
            project.kale(&["jobs", "wait", "j"]).success();
        }
    }
}

#[test]
#[ignore = "it gives the whole cluster Trainer 2.1"]
fn a_trainjob_on_trainer_2_1_uses_the_stock_runtime_where_that_is_admitted() {
    if !is_full("a TrainJob on Trainer 2.1") {
        return;
    }
    let Some(_trainer) = use_trainer_2_1() else { return };
    let profile = Profile::new("trainer").unwrap();
    let project =
        job_project(profile.settings()).with_variables([("KALE_JOB_KIND", "trainjob".into())]);
    let refused =
        project.kale(&run_on("argo")).failure(&["Trainer 2.1", "leave the job's kind open"]);
    assert!(!refused.stderr.contains("pushed"), "{}", refused.stderr);

    profile.enforce("baseline");
    let done = project.kale(&run_on("argo")).success().says(&["so it uses torch-distributed"]);
    assert_eq!(of_steps(&done.json(), "status"), json!(["succeeded"]));
    profile.wait_until_nothing_is_left();
}

#[test]
fn an_account_that_can_create_no_job_is_refused_before_the_build() {
    let namespace = Namespace::new("powerless");
    let project = job_project(namespace.settings());
    let project = project.with_variables([("KALE_SERVICE_ACCOUNT", "default".into())]);
    let refused = project.kale(&run_on("argo")).failure(&["nor create any other kind of job"]);
    assert!(!refused.stderr.contains("pushed"), "{}", refused.stderr);
}

#[test]
fn root_is_refused_before_the_build_only_where_the_namespace_forbids_it() {
    let Some(profile) = Profile::new("root") else { return };
    let cell =
        r#"print!("{}", std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self")?));"#;
    let mut notebook: Value = serde_json::from_str(&support::ipynb(&[("step:a", cell)])).unwrap();
    notebook["metadata"]["kubeflow_notebook"] = json!({"security_context": {"run_as_user": 0}});
    let project = Project::empty().with_file("nb.ipynb", &notebook.to_string());
    let project = project.with_variables(profile.settings());
    project.kale(&run_on("argo")).failure(&["asks for root", "`restricted`"]);
    if is_full("a step that runs as root") {
        profile.enforce("baseline");
        assert_eq!(
            of_steps(&project.kale(&run_on("argo")).success().json(), "stdout"),
            json!(["0"])
        );
    }
}

#[test]
fn init_takes_kfp_s_bucket_and_offers_no_role_that_nobody_could_grant() {
    let Some(profile) = Profile::empty("init") else { return };
    let store = format!("store = {}", profile.add_artifact_store());
    let mut settings = profile.settings();
    settings.retain(|(name, _)| *name == "KUBECONFIG" || name.starts_with("KALE_REGISTRY"));
    let project = Project::empty().with_variables(settings);

    let done = project.kale(&["init", "--yes"]).success().says(&[&store, "= default-editor"]);
    assert!(!done.stderr.contains("Created"), "{}", done.stderr);
    let report =
        project.kale(&["doctor"]).success().says(&["Indexed Jobs are served, and are what"]);
    assert!(!report.stderr.contains("warning"), "{}", report.stderr);
}
