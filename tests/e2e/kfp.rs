//! The kfp engine against a stand-in for the REST API, with no build and no cluster.
//!
//! A run needs a registry, so the cluster tier has the tests of whole runs.

use std::collections::BTreeMap;

use kale_compiler::Pipeline;
use kale_engines::kfp::Kfp;
use kale_engines::manifest::Target;
use kale_engines::orchestrator::Submission;
use kale_engines::record::{History, Record};
use kale_engines::remote;
use kale_engines::settings::Settings;
use serde_json::{Value, json};

use crate::support::kfp_stand_in::KfpStandIn;
use crate::support::{Project, of_steps};

fn project(server: &KfpStandIn) -> Project {
    let cells = [("pipeline-parameters", "let n = 1;"), ("step:a", "n + 1"), ("step:b", "2")];
    Project::new(&cells).with_variables([("KALE_KFP_HOST", server.host.clone())])
}

/// Starts a run of a pipeline whose image is `image`, as `run --detach` does after its build.
fn submit(project: &Project, server: &KfpStandIn, namespace: Option<&str>, image: &str) -> Record {
    let mut settings = Settings { namespace: namespace.map(Into::into), ..Settings::default() };
    (settings.kfp.host, settings.context) = (Some(server.host.clone()), Some("none".into()));
    let pipeline = Pipeline::open(&project.path("nb.ipynb"));
    let (plan, parameters) = (pipeline.plan(), &BTreeMap::from([("n".into(), "-7".into())]));
    let record = Record::new(plan, "nb.ipynb", "kfp", parameters);
    let target = &Target { image: image.into(), ..Target::default() };
    let submission = Submission { id: &record.id.clone(), plan, target, parameters };
    let (engine, history) = (Kfp::new(&settings).unwrap(), History::of(pipeline.folder()));
    let note = &mut |note| panic!("{note}");
    let start = remote::start(&engine, &history, record, &submission, note);
    tokio::runtime::Runtime::new().unwrap().block_on(start).unwrap()
}

fn counts(server: &KfpStandIn) -> [usize; 4] {
    ["pipelines", "pipeline_versions", "experiments", "runs"].map(|kind| server.all(kind).len())
}

#[test]
fn a_changed_pipeline_becomes_a_version_and_each_run_gets_its_own() {
    for (multi_user, namespace) in [(false, Value::Null), (true, json!("team"))] {
        let server = KfpStandIn::start(json!({"multi_user": multi_user}));
        let project = project(&server);
        let first = submit(&project, &server, Some("team"), "localhost/nb:1");
        assert_eq!(counts(&server), [1, 1, 1, 1]);
        for image in ["localhost/nb:2", "localhost/nb:3", "localhost/nb:1"] {
            submit(&project, &server, Some("team"), image);
        }
        assert_eq!(counts(&server), [1, 3, 1, 4]);

        let (runs, versions) = (server.all("runs"), server.all("pipeline_versions"));
        for (run, version) in runs.iter().zip([0, 1, 2, 0]) {
            let used = &run["pipeline_version_reference"]["pipeline_version_id"];
            assert_eq!(used, &versions[version]["pipeline_version_id"]);
            assert_eq!(run["runtime_config"]["parameters"], json!({"n": -7}));
        }
        assert_eq!(server.all("pipelines")[0]["namespace"], namespace);
        assert_eq!(server.all("experiments")[0]["namespace"], namespace);
        let page =
            format!("{}/#/runs/details/{}", server.host, runs[0]["run_id"].as_str().unwrap());
        assert_eq!(first.remote.unwrap().url, Some(page));
    }
}

#[test]
fn an_answer_that_is_lost_makes_nothing_twice() {
    for path in ["/pipelines", "/upload_version", "/experiments", "/runs"] {
        let server = KfpStandIn::start(json!({"lose": path}));
        let run = submit(&project(&server), &server, None, "localhost/nb:1");
        assert_eq!(counts(&server), [1, 1, 1, 1], "{path}");
        assert_eq!(server.all("runs")[0]["run_id"], run.remote.unwrap().id);
    }
}

#[test]
fn without_a_cluster_in_sight_a_run_is_followed_through_an_outage() {
    let server = KfpStandIn::start(json!({}));
    let project = project(&server);
    submit(&project, &server, None, "localhost/nb:1");
    let mut follower = project.start(&["logs", "--follow", "--json"]);
    follower.wait_for("the steps' logs cannot be read");
    server.change(json!({"away": 2, "state": "SUCCEEDED"}));
    let run = follower.wait().success().says(&["only on the run's page", "#/runs/details/"]).json();
    assert_eq!(of_steps(&run, "status"), json!(["succeeded", "succeeded"]));
}

#[test]
fn ctrl_c_only_stops_following_and_cancel_terminates() {
    let server = KfpStandIn::start(json!({}));
    let project = project(&server);
    let id = submit(&project, &server, None, "localhost/nb:1").id;
    let mut follower = project.start(&["logs", "--follow"]);
    follower.wait_for("cannot be read");
    follower.press_ctrl_c();
    assert_eq!(follower.wait().says(&[&format!("kale-rs cancel {id}\n")]).status.code(), Some(130));
    assert_eq!(server.all("runs")[0]["state"], "RUNNING");

    project.kale(&["cancel", &id]).success().says(&["Cancelled"]);
    assert_eq!(server.all("runs")[0]["state"], "CANCELING");
    assert!(project.kale(&["runs"]).success().stdout.contains("cancelled"));
}

#[test]
fn runs_learns_of_an_end_that_nobody_has_followed() {
    let server = KfpStandIn::start(json!({"state": "FAILED", "away": 0}));
    let project = project(&server);
    submit(&project, &server, None, "localhost/nb:1");
    server.change(json!({"away": 1}));
    project.kale(&["runs"]).success().says(&["may have ended", "503"]);
    let run = project.kale(&["runs", "--json"]).success().json()["runs"][0].clone();
    assert_eq!((&run["status"], &run["ended"]), (&json!("failed"), &Value::Null));
    drop(server);
    project.kale(&["logs"]).success().says(&["reports that the run has failed"]);
}

/// Checks the error of `run --on kfp` with these variables. With a valid login, the run fails
/// later, at the registry.
#[track_caller]
fn refused(server: &KfpStandIn, variables: &[(&str, &str)], words: &[&str]) {
    let variables = variables.iter().map(|&(name, value)| (name, value.into()));
    let project = project(server).with_variables(variables).with_file("token", "secret-1\n");
    let done = project.kale(&["run", "nb.ipynb", "--on", "kfp"]).failure(words);
    assert!(!done.stderr.contains("secret-") && !done.stderr.contains("<h"), "{}", done.stderr);
}

#[test]
fn a_login_page_is_recognised_and_a_token_or_a_cookie_gets_past_it() {
    const PAST: &[&str] = &["no registry is set"];
    let server = KfpStandIn::start(json!({"token": "secret-1"}));
    refused(&server, &[], &["login page", "KF_PIPELINES_TOKEN", "KF_PIPELINES_COOKIES"]);
    refused(&server, &[("KF_PIPELINES_TOKEN", "secret-2")], &["login page", "expired"]);
    refused(&server, &[("KF_PIPELINES_TOKEN", "secret-1\nsecret-2")], &["one line"]);
    refused(&server, &[("KF_PIPELINES_TOKEN", "secret-1")], PAST);
    refused(&server, &[("KF_PIPELINES_SA_TOKEN_PATH", "token")], PAST);
    let server = KfpStandIn::start(json!({"cookie": "session=secret-3", "inline_login": true}));
    refused(&server, &[], &["login page"]);
    refused(&server, &[("KF_PIPELINES_COOKIES", "session=secret-3")], PAST);
}

#[test]
fn a_wrong_address_or_namespace_is_explained() {
    let server = KfpStandIn::start(json!({"multi_user": true}));
    refused(&server, &[], &["many users", "--namespace"]);
    refused(&server, &[("KALE_NAMESPACE", "forbidden")], &["not authorized", "`namespace`"]);
    let gateway = server.host.trim_end_matches("/pipeline");
    refused(&server, &[("KALE_KFP_HOST", gateway)], &["ends in /pipeline"]);
}

#[test]
fn a_login_goes_only_where_the_user_s_own_settings_say() {
    let [mine, other] = [(); 2].map(|()| KfpStandIn::start(json!({})));
    let project = project(&mine).with_variables([("KF_PIPELINES_TOKEN", "secret".into())]);
    submit(&project, &other, None, "localhost/nb:1");
    project.kale(&["cancel"]).failure(&["--kfp-host"]);
    project.kale(&["cancel", "--kfp-host", &other.host]).success();
}
