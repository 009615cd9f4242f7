//! No result is lost: the store outlives a run's objects, and returns values of any size.

use serde_json::{Value, json};

use crate::cluster::Namespace;
use crate::kfp::with_server;
use crate::support::{Project, is_full, of_steps};

fn project(settings: Vec<(&'static str, String)>) -> Project {
    let make =
        "let bytes: Vec<u8> = (0..megabytes * 1_000_000).map(|n| (n % 251) as u8).collect();";
    let count = r#"assert!(!fails, "bad luck"); let size = bytes.len(); println!("counted");"#;
    Project::new(&[
        ("pipeline-parameters", "let megabytes: usize = 1;\nlet fails = false;"),
        ("step:make", make),
        ("step:count", count),
        ("pipeline-metrics", "size"),
    ])
    .with_variables(settings)
}

/// Starts a run, and after it has ended deletes all its cluster objects, as expiry would.
fn run_and_expire(namespace: &Namespace, project: &Project, engine: &str, more: &[&str]) -> Value {
    project.kale(&[&["run", "nb.ipynb", "--on", engine, "--detach"], more].concat()).success();
    namespace.wait_until("the run has ended", || {
        let phases = "--output=jsonpath={.items[*].status.phase}";
        let workflows = namespace.kubectl(["get", "workflows", phases]);
        let pods = namespace.kubectl(["get", "pods", phases]);
        let has_ended = |phase| matches!(phase, "Succeeded" | "Failed");
        pods.contains(' ') && format!("{pods} {workflows}").split_whitespace().all(has_ended)
    });
    if engine == "kfp" {
        namespace.kubectl(["delete", "pods", "--all"]);
    } else {
        namespace.kubectl(["delete", "workflows,jobs,pods", "--all"]);
    }
    let listed = project.kale(&["runs", "--json"]).success().json()["runs"][0].clone();
    let run = project.kale(&["logs", "--json"]).success().json();
    assert_eq!((&listed["status"], &listed["metrics"]), (&run["status"], &run["metrics"]));
    run
}

#[test]
fn a_run_that_nobody_has_read_keeps_its_outcome_when_its_objects_are_gone() {
    for (engine, on_s3) in [("argo", false), ("kubernetes", true), ("kfp", false)] {
        if engine != "argo" && !is_full(&format!("an expired run on {engine}")) {
            continue;
        }
        let namespace = Namespace::new("expired");
        let project = project(if on_s3 { namespace.s3_settings() } else { namespace.settings() });
        let (project, _server) = with_server(project, &namespace, "2.16.0");
        let run = run_and_expire(&namespace, &project, engine, &[]);
        assert_eq!((&run["status"], &run["metrics"]), (&json!("succeeded"), &json!({"size": 1e6})));
        assert_eq!(of_steps(&run, "stdout")[1].as_str().unwrap().lines().next(), Some("counted"));

        if is_full(&format!("an expired run that had failed on {engine}")) {
            let run = run_and_expire(&namespace, &project, engine, &["-p", "fails=true"]);
            assert_eq!(of_steps(&run, "status"), json!(["succeeded", "failed"]));
            assert!(run["status"] == "failed" && run["steps"][1].to_string().contains("bad luck"));
        }
    }
}

#[test]
fn a_large_value_comes_from_a_claim_through_one_pod() {
    let megabytes = if is_full("fetching 500 MB from a claim") { 500 } else { 12 };
    let namespace = Namespace::new("large");
    let project = project(namespace.settings());
    let size = format!("megabytes={megabytes}");
    project.kale(&["run", "nb.ipynb", "--on", "kubernetes", "-p", &size]).success();
    project.kale(&["runs", "get", "nb.ipynb", "bytes", "--raw", "-o", "got"]).success();

    let values = namespace.folder_of("kale-store").join("runs");
    let values = values.read_dir().unwrap().next().unwrap().unwrap().path().join("values");
    let stored = std::fs::read(values.join("bytes_2")).unwrap();
    assert!(
        stored.len() > megabytes * 1_000_000
            && std::fs::read(project.path("got")).unwrap() == stored
    );
    let created = namespace.kubectl(["get", "events", "--field-selector=reason=SuccessfulCreate"]);
    assert_eq!(created.matches("Created pod: kale-helper-").count(), 1, "{created}");
    namespace.wait_until_nothing_is_left();
}
