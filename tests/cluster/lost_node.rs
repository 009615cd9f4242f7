//! A node crashes during a step, and during training. Its pods then stay for ever, unless removed.

use serde_json::json;

use crate::cluster::changes::{cordon, lose_node};
use crate::cluster::{NODES, Namespace};
use crate::kfp::with_server;
use crate::support::restarts::{
    self, assert_same_training, await_run, await_worker, hold, release,
};
use crate::support::{Done, Project, is_full, of_steps, wait_until};

const WORK: &str = r#"
let first = std::path::Path::new(&std::env::var("KALE_RUN_STORE")?).join("first");
if std::fs::create_dir(first).is_ok() {
    println!("asleep");
    std::thread::sleep(std::time::Duration::from_secs(3600));
}"#;

#[test]
#[ignore = "it takes a node from every other test"]
fn a_step_is_retried_on_the_other_node() {
    for engine in ["kubernetes", "argo", "kfp"] {
        if !is_full(&format!("losing the node of a step on {engine}")) {
            continue;
        }
        let namespace = Namespace::new("lost");
        let project =
            Project::new(&[("step:work retry:1", WORK)]).with_variables(namespace.settings());
        let (project, _server) = with_server(project, &namespace, "2.17.0");
        // With the kubernetes engine, the run controller's pod is lost too.
        let elsewhere = cordon(NODES[0]);
        let mut run = project.start(&["run", "nb.ipynb", "--json", "--on", engine]);
        run.wait_for("asleep");
        drop(elsewhere);
        let _lost = lose_node();
        let run = run.wait().success().json();
        assert_eq!(of_steps(&run, "attempts"), json!([2]), "{engine}");
    }
}

/// Crashes the second node while it has a worker, and the step that follows the job is on the first.
fn train_and_lose_a_node(kind: &str, restarts: &str, check: impl FnOnce(&Project, Done)) {
    let namespace = Namespace::new("lost");
    let project = (restarts::project().with_variables(namespace.settings()))
        .with_variables([("KALE_JOB_KIND", kind.into())]);
    let store = namespace.folder_of("kale-store");
    hold(&store);
    let elsewhere = cordon(NODES[1]);
    let run = project.start(&["run", "nb.ipynb", "--json", "-p", restarts, "--on", "argo"]);
    let nodes_of = |selector| {
        namespace.kubectl(["get", "pods", selector, "--output=jsonpath={.items[*].spec.nodeName}"])
    };
    wait_until("the step has a node", || !nodes_of("--selector=kale-rs/run").is_empty());
    drop(elsewhere);
    let id = await_run(&store, &[]);
    (0..3).for_each(|rank| _ = await_worker(&id, rank, 0));
    let nodes = nodes_of("--selector=kale-rs/job");
    assert!(NODES.iter().all(|node| nodes.split(' ').any(|it| it == *node)), "{nodes}");
    let sign = if restarts == "restarts=0" { "progress.json" } else { "checkpoint.safetensors" };
    namespace.wait_until("the job is training", || {
        store.join(format!("runs/{id}/jobs/train.1/{sign}")).exists()
    });
    let _lost = lose_node();
    release(&store);
    check(&project, run.wait());
}

#[test]
#[ignore = "it takes a node from every other test"]
fn a_job_with_restarts_ends_as_if_undisturbed() {
    for kind in ["indexed", "tfjob"] {
        if is_full(&format!("losing a node of a job of the kind {kind}")) {
            train_and_lose_a_node(kind, "restarts=30", |project, done| {
                let calm = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
                assert_same_training(&done.success().says(&["restart 1 of 30"]).json(), &calm);
            });
        }
    }
}

#[test]
#[ignore = "it takes a node from every other test"]
fn a_job_without_restarts_fails_and_names_a_lost_rank() {
    if is_full("losing a node of a job that has no restarts") {
        train_and_lose_a_node("indexed", "restarts=0", |_, done| {
            assert_eq!(done.failure(&["rank"]).json()["status"], "failed");
        });
    }
}
