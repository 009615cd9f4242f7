//! The `kfp` engine with real pods, through a stand-in for the REST API.

use std::ops::Deref;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::behaviour::{Place, count_ticks, suite};
use crate::cluster::{self, Namespace};
use crate::support::kfp_stand_in::KfpStandIn;
use crate::support::{Project, is_full, of_steps};

/// The suite's notebook, with a namespace and a server of its own.
struct OnKfp {
    place: Place,
    server: KfpStandIn,
    namespace: Rc<Namespace>,
}

impl Deref for OnKfp {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

/// Starts a stand-in of `version` that runs pods in `namespace`, and sends `project`'s runs to it.
pub fn with_server(
    project: Project,
    namespace: &Namespace,
    version: &str,
) -> (Project, KfpStandIn) {
    let server = KfpStandIn::start(json!({
        "cluster": namespace.name, "multi_user": true, "token": "test-token", "version": version,
    }));
    let variables =
        [("KALE_KFP_HOST", server.host.clone()), ("KF_PIPELINES_TOKEN", "test-token".into())];
    (project.with_variables(variables), server)
}

fn place() -> OnKfp {
    place_of("2.16.0")
}

fn place_of(version: &str) -> OnKfp {
    let namespace = Rc::new(Namespace::new("kfp"));
    let project = Place::project().with_variables(namespace.settings());
    let (project, server) = with_server(project, &namespace, version);
    // Finished pods stay: Kubeflow owns them, and shows their logs in its UI.
    let watched = namespace.clone();
    let assert_all_is_still = Box::new(move |_: &Project| {
        let has_ended =
            |pod: &Value| ["Succeeded", "Failed"].iter().any(|&end| pod["status"]["phase"] == end);
        watched.wait_until("no pod runs", || {
            watched.get("pods")["items"].as_array().unwrap().iter().all(has_ended)
        });
    });
    OnKfp { place: Place { project, engine: "kfp", assert_all_is_still }, server, namespace }
}

suite!(place(), slow: true);

#[test]
fn loops_and_conditions_work_on_other_versions() {
    if is_full("loops and conditions on KFP 2.5 and 2.17") {
        crate::behaviour::a_failed_element_alone_is_repeated_and_outputs_are_fetched(&place_of(
            "2.5.0",
        ));
        crate::behaviour::no_elements_and_a_false_condition_are_no_failure(&place_of("2.17.0"));
    }
}

#[test]
fn a_run_that_is_terminated_behind_our_back_ends_as_cancelled() {
    if !is_full("terminating a KFP run behind our back") {
        return;
    }
    let place = place();
    place.run(&["--detach", "-p", "nap=3600"]).success().says(&["kale-rs cancel", "#/runs/"]);
    let mut follower = place.project.start(&["logs", "--follow", "--json"]);
    follower.wait_for("tick 3");
    place.server.change(json!({"terminate": true, "away": 3}));
    let run = follower.wait().failure(&["Cancelled"]).json();
    assert_eq!(of_steps(&run, "status").as_array().unwrap()[2..], ["cancelled", "skipped"]);
    assert!(count_ticks(&run) > 3);
    (place.assert_all_is_still)(&place.project);
}

#[test]
fn a_step_leaves_its_page_among_its_artifacts() {
    if !is_full("a step's page under KFP") {
        return;
    }
    let place = place();
    // The artifacts are deleted when the run ends, so keep the run active.
    let mut running = place.start(&["-p", "nap=3600", "-p", "text=<i>"]);
    running.wait_for("tick 3");
    let id = place.newest_run()["remote"]["id"].clone();
    let artifacts =
        place.namespace.folder_of(&format!("run-{:.8}-artifacts", id.as_str().unwrap()));
    let page = std::fs::read_to_string(artifacts.join("load/step-report")).unwrap();
    assert!(page.contains("let numbers") && page.contains("'stdout'>\n&lt;i&gt;\n"), "{page}");
    place.project.kale(&["cancel"]).success();
    running.wait();
}

#[test]
#[ignore = "it restarts the API server, which every other test would notice"]
fn no_line_is_lost_or_doubled_when_the_api_server_restarts() {
    if !is_full("restarting the API server under a KFP run") {
        return;
    }
    let place = place();
    let mut follower = place.start(&["-p", "nap=30"]);
    follower.wait_for("tick 3");
    cluster::restart("kube-apiserver");
    let run = follower.wait().success().json();
    assert_eq!((count_ticks(&run), of_steps(&run, "attempts")), (300, json!([1, 1, 1, 1])));
}

#[test]
fn compile_pushes_its_image_and_uploads_with_kale_s_flags() {
    let place = place();
    let args = ["--nb", "nb.rs", "--upload_pipeline", "--pipeline_name", "mine", "-o", "out"];
    place.project.kale(&args).success().says(&["#/pipelines/details/"]);
    let workflow = std::fs::read_to_string(place.project.path("out/workflow.yaml")).unwrap();
    assert!(workflow.contains(&format!("{}/test/mine@sha256:", cluster::REGISTRY)), "{workflow}");
    let (pipelines, runs) = (place.server.all("pipelines"), place.server.all("runs"));
    assert_eq!((&pipelines[0]["name"], runs.len()), (&json!("mine"), 0));
}

fn with_training_notebook() -> OnKfp {
    let (place, name) = (place(), "fashion_mnist.ipynb");
    std::fs::copy(cluster::repository().join("notebooks").join(name), place.project.path(name))
        .unwrap();
    place
}

#[test]
fn the_training_notebook_runs_with_its_model_and_metrics_as_artifacts() {
    if !is_full("the training notebook on KFP") {
        return;
    }
    let place = with_training_notebook();
    let args = ["--nb", "fashion_mnist.ipynb", "--run_pipeline", "--output_path", "out", "--json"];
    let run = place.project.kale(&args).success().json();
    assert!(run["metrics"]["test_accuracy"].as_f64().unwrap() >= 0.78, "{}", run["metrics"]);
    assert_eq!(place.namespace.get("tfjobs")["items"], json!([]));
    let pipeline = std::fs::read_to_string(place.project.path("out/pipeline.yaml")).unwrap();
    assert!(pipeline.contains("system.Model") && pipeline.contains("system.Metrics"));
}

#[test]
fn cancel_removes_the_job_that_a_terminated_run_would_leave() {
    if !is_full("cancelling a KFP run that has a job") {
        return;
    }
    let place = with_training_notebook();
    let args = ["run", "fashion_mnist.ipynb", "--on", "kfp", "--detach", "-p", "epochs=10000"];
    place.project.kale(&args).success();
    let has_job = || place.namespace.get("tfjobs")["items"] != json!([]);
    place.namespace.wait_until("the job has started", has_job);
    place.project.kale(&["cancel"]).success().says(&["Cancelled"]);
    place.namespace.wait_until("the job has gone", || !has_job());
    (place.assert_all_is_still)(&place.project);
}
