//! Training jobs on the cluster, and each fault that can befall one.

mod faults;
mod notebook;
mod unreliable_api;

use serde_json::json;

use self::notebook::{Bench, SECRET, assert_whole, stdout_of};
use crate::cluster::Namespace;
use crate::support::is_full;

/// `objects` is what the job is made of, beside its pods.
fn a_job_is_started_followed_and_deleted(bench: &Bench, engine: &str, objects: &str, kind: &str) {
    let run = bench.start_until_gate(engine);
    let [job] = &bench.objects(objects)[..] else { panic!("there is not one job") };
    let owner = &job["metadata"]["ownerReferences"][0];
    assert_eq!(owner["kind"], if engine == "argo" { "Workflow" } else { "Job" });
    assert!(job["spec"].to_string().contains("ttlSecondsAfterFinished"));
    assert!(!job.to_string().contains("s3cret"));
    let pods = bench.objects("pods");
    assert_eq!(pods.len(), 2);
    for pod in pods {
        assert_eq!(pod["metadata"]["labels"]["team"], "vision");
        assert_eq!(pod["spec"]["serviceAccountName"], "kale");
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"], "128Mi");
    }

    let listed = &bench.project.kale(&["jobs", "--json"]).success().json()["jobs"][0];
    let facts = json!([listed["id"], listed["name"], listed["kind"], listed["status"]]);
    assert_eq!(facts, json!([job["metadata"]["name"], "train", kind, "running"]));
    assert_whole(&bench.project.kale(&["jobs", "logs", "train"]).success().stdout);
    let mut follower = bench.project.start(&["jobs", "logs", "train", "--follow"]);
    (0..2).for_each(|rank| follower.wait_for(&format!("[rank {rank}] line 199")));

    bench.open_gate();
    let run = run.wait().success();
    assert_whole(&follower.wait().success().stdout);
    assert_whole(&stdout_of(&run, 1));
    assert_eq!(stdout_of(&run, 2), format!("2 workers know {SECRET}\n"));
    bench.await_no_job();
}

#[test]
fn a_tfjob_is_started_followed_and_deleted() {
    a_job_is_started_followed_and_deleted(&Bench::new("tfjob", &[]), "argo", "tfjobs", "tfjob");
}

#[test]
fn an_indexed_job_is_started_followed_and_deleted() {
    let bench = Bench::new("indexed", &[("KALE_JOB_KIND", "indexed")]);
    a_job_is_started_followed_and_deleted(&bench, "kubernetes", "jobs", "indexed");
}

#[test]
fn a_job_that_is_deleted_by_command_fails_its_run() {
    let bench = Bench::new("delete", &[]);
    let run = bench.start_until_gate("kubernetes");
    bench.project.kale(&["jobs", "delete", "other"]).failure(&["there is no job `other`"]);
    bench.project.kale(&["jobs", "delete", "train"]).success().says(&["the TFJob train-"]);
    assert_eq!(bench.objects("tfjobs,pods"), [] as [serde_json::Value; 0]);
    run.wait().failure(&["job `train` failed: rank", "deleted"]);
}

/// While it lives, the cluster has no TFJobs.
struct WithoutTfjobs<'a>(&'a Namespace);

impl WithoutTfjobs<'_> {
    fn serve(&self, is_served: bool) {
        let patch =
            json!([{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]);
        let patch = patch.to_string();
        self.0.kubectl(["patch", "crd", "tfjobs.kubeflow.org", "--type=json", "-p", &patch]);
    }
}

impl Drop for WithoutTfjobs<'_> {
    fn drop(&mut self) {
        self.serve(true);
    }
}

#[test]
#[ignore = "it takes TFJobs away from every other test"]
fn without_tfjobs_a_job_is_indexed_unless_one_was_asked_for() {
    if !is_full("a cluster without TFJobs") {
        return;
    }
    let (open, explicit) =
        (Bench::new("open", &[]), Bench::new("asked", &[("KALE_JOB_KIND", "tfjob")]));
    let absence = WithoutTfjobs(&open.namespace);
    absence.serve(false);
    let run = open.start_until_gate("kubernetes");
    assert_eq!(open.objects("jobs").len(), 1);
    open.open_gate();
    run.wait().success().says(&["has no TFJobs, so job `train` is an Indexed Job"]);
    explicit.run("none").failure(&["TFJob"]);
    assert_eq!(explicit.objects("jobs"), [] as [serde_json::Value; 0]);
}
