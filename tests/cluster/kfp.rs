//! The `kfp` engine with real pods, through a stand-in for the REST API.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::behaviour::{Place, count_ticks, suite};
use crate::cluster::{self, Namespace};
use crate::support::kfp_stand_in::KfpStandIn;
use crate::support::{Project, is_full, of_steps};

/// The suite's notebook, with a namespace and a server of its own.
struct OnKfp {
    place: Place,
    server: KfpStandIn,
}

impl Deref for OnKfp {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

fn place() -> OnKfp {
    let namespace = Namespace::new("kfp");
    let options = json!({"cluster": namespace.name, "multi_user": true, "token": "test-token"});
    let server = KfpStandIn::start(options);
    let project = Place::project().with_variables(namespace.settings()).with_variables([
        ("KUBECONFIG", cluster::state().join("kubeconfig").display().to_string()),
        ("KALE_KFP_HOST", server.host.clone()),
        ("KF_PIPELINES_TOKEN", "test-token".into()),
    ]);
    // Ended pods stay: they are Kubeflow's, which shows their logs on its pages.
    let assert_all_is_still = Box::new(move |_: &Project| {
        let has_ended =
            |pod: &Value| ["Succeeded", "Failed"].iter().any(|&end| pod["status"]["phase"] == end);
        namespace.wait_until("no pod runs", || {
            namespace.get("pods")["items"].as_array().unwrap().iter().all(has_ended)
        });
    });
    OnKfp { place: Place { project, engine: "kfp", assert_all_is_still }, server }
}

suite!(place(), slow: true);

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
    assert_eq!(of_steps(&run, "status").as_array().unwrap()[2..], ["failed", "skipped"]);
    assert!(count_ticks(&run) > 3);
    (place.assert_all_is_still)(&place.project);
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
