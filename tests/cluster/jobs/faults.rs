//! Fault injection. Each job must succeed or report the cause, and leave no objects behind.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kale_core::storage::Directory;
use kale_jobs::{JobEvent, Jobs, Status};
use serde_json::json;

use super::kinds::{INDEXED, Kind, TFJOB};
use super::notebook::{Bench, assert_whole, stdout_of};
use super::unreliable_api::UnreliableApi;
use crate::support::of_steps;

/// Runs `test` with a job of `kind`, and checks that none of the job's objects remain.
fn with(kind: Kind, label: &str, start_timeout: &str, test: impl Fn(&Bench)) {
    let bench = Bench::new(kind, label, &[("KALE_START_TIMEOUT", start_timeout)]);
    test(&bench);
    bench.await_no_job();
}

pub fn a_worker_panics(kind: Kind) {
    with(kind, "panic", "300", |bench| {
        let words = ["job `train` failed: rank 1 panicked", "line 199", "the loss is NaN"];
        assert_whole(&stdout_of(&bench.run("panic").failure(&words), 1));
    });
}

pub fn a_worker_runs_out_of_memory(kind: Kind) {
    with(kind, "memory", "300", |bench| {
        let run =
            bench.run("memory").failure(&["job `train` failed: rank 1", "memory", "line 199"]);
        assert_whole(&stdout_of(&run, 1));
    });
}

pub fn a_worker_is_evicted(kind: Kind) {
    with(kind, "evict", "300", |bench| {
        let run = bench.start_until_gate("kubernetes");
        let pods = bench.objects("pods");
        let pod = pods.last().unwrap()["metadata"]["name"].as_str().unwrap();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let file = bench.project.path("eviction.json");
        std::fs::write(&file, eviction.to_string()).unwrap();
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", bench.namespace.name);
        bench.namespace.kubectl(["create", "--raw", &path, "-f", file.to_str().unwrap()]);
        let run = run.wait().failure(&["job `train` failed: rank 1 was", "evicted"]);
        assert_whole(&stdout_of(&run, 1));
    });
}

pub fn the_workers_image_cannot_be_pulled(kind: Kind) {
    with(kind, "image", "10", |bench| {
        bench.run("image").failure(&[
            "job `train` failed: rank",
            "cannot pull the image",
            "/none:1",
        ]);
    });
}

pub fn no_node_has_room_for_a_worker(kind: Kind) {
    with(kind, "room", "10", |bench| {
        let words = ["failed: rank 0 cannot be scheduled", "Insufficient cpu", "`start_timeout`"];
        bench.run("room").failure(&words);
    });
}

pub fn the_permission_to_create_the_job_is_missing(kind: Kind) {
    let bench = Bench::new(kind, "permission", &[]);
    // The steps of `--on kubernetes` are batch Jobs too.
    let engine = if kind == INDEXED { "argo" } else { "kubernetes" };
    bench.allow_only_to_get(kind.resource);
    let refusal = format!("cannot create resource \"{}\"", kind.resource);
    let words = ["cannot start job `train`", &refusal, "kale-rs init"];
    let run = bench.start(engine, "none").wait().failure(&words);
    assert_eq!(of_steps(&run.json(), "status"), json!(["failed", "skipped", "skipped"]));
    bench.await_no_job();
}

pub fn watches_expire_and_log_streams_break(kind: Kind) {
    let bench = Bench::new(kind, "stream", &[]);
    let mut run = bench.start("kubernetes", "gate");
    run.wait_for("[rank 0] line 0");
    let id = &bench.objects(kind.resource)[0]["metadata"]["labels"]["kale-rs/job-of-run"];

    // Run the same code as a step, with a simulated bad network in front of the API server.
    let api = UnreliableApi::start();
    let store = Arc::new(Directory::new(bench.namespace.folder_of("kale-store")).unwrap());
    let cluster = kale_cluster::Cluster::new(kube::Config::new(api.url.parse().unwrap()));
    let job = Jobs::new(store, id.as_str().unwrap()).with_cluster(Arc::new(cluster));
    let (mut log, mut last_lines) = (String::new(), 0);
    let outcome = job.find("train").unwrap().follow(true, &mut |news| {
        let JobEvent::Line(line) = news else { return };
        log += &format!("{line}\n");
        // The job ends only now, so no line can have come from the store.
        last_lines += usize::from(line.ends_with("line 199"));
        if last_lines == 2 {
            bench.open_gate();
        }
    });
    assert_eq!(outcome.unwrap(), Status::Succeeded);
    assert_whole(&log);
    let faults = api.faults.each_ref().map(|count| count.load(Ordering::SeqCst));
    assert!(faults.iter().all(|&count| count > 0), "{faults:?}");
    run.wait().success();
}

pub fn a_step_fails_between_the_start_and_the_deletion(kind: Kind) {
    let bench = Bench::new(kind, "step", &[]);
    // The engines differ in how they end a run, whatever the kind.
    for engine in ["kubernetes", "argo"].into_iter().take(if kind == TFJOB { 2 } else { 1 }) {
        let run = bench.start(engine, "step").wait().failure(&["the monitor is broken"]);
        assert_eq!(of_steps(&run.json(), "status"), json!(["succeeded", "failed", "skipped"]));
        // The gate is shut, so the workers would wait for ever.
        bench.await_no_job();
    }
}

pub fn a_step_is_retried_after_it_has_created_its_job(kind: Kind) {
    let bench = Bench::new(kind, "retry", &[]);
    let mut run = bench.start("kubernetes", "retry");
    run.wait_for("was started by an earlier attempt of this step, and is reused");
    assert_eq!(bench.objects(kind.resource).len(), 1);
    bench.open_gate();
    let run = run.wait().success();
    assert_eq!(of_steps(&run.json(), "attempts"), json!([2, 1, 1]));
    assert_whole(&stdout_of(&run, 1));
    bench.await_no_job();
}

pub fn workers_stop_when_their_run_is_terminated_from_outside(kind: Kind) {
    let bench = Bench::new(kind, "terminate", &[]);
    // With no client following it, the Workflow stays, and `Terminate` skips its exit handler.
    drop(bench.start_until_gate("argo"));
    let workflow = bench.namespace.kubectl(["get", "workflows", "--output=name"]);
    let patch = r#"{"spec": {"shutdown": "Terminate"}}"#;
    bench.namespace.kubectl(["patch", workflow.trim(), "--type=merge", "-p", patch]);
    bench.await_no_job();
    bench.namespace.get(workflow.trim());
}
