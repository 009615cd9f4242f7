//! Jobs started from the shell with a ready-made image, and jobs that other tools have created.

use serde_json::{Value, json};

use super::kinds::{INDEXED, Kind, MPIJOB, MPIJOB_V1, PYTORCHJOB, TFJOB, TRAINJOB};
use super::notebook::{Bench, MEET};
use crate::cluster::MPI_IMAGE;
use crate::support::{Done, is_full};

fn create(bench: &Bench, name: &str, flags: &[&str], script: &str) -> Done {
    let (kind, script) = (bench.kind.key, format!("{MEET}; {script}"));
    let create = ["jobs", "create", name, "--kind", kind, "--image", MPI_IMAGE];
    bench.project.kale(&[&create[..], flags, &["--", "sh", "-c", &script]].concat())
}

fn listed(bench: &Bench) -> Value {
    let jobs = bench.project.kale(&["jobs", "--json"]).success().json()["jobs"].clone();
    assert_eq!(jobs.as_array().unwrap().len(), 1, "{jobs}");
    jobs[0].clone()
}

pub fn a_ready_made_image_runs_to_its_end(kind: Kind) {
    let bench = Bench::new(kind, "shell", &[]);
    let name = &"A name that is far too long for a pod, let alone with a suffix".repeat(2);
    let (flags, script) =
        (["--workers", "3", "-e", "TEXT=$(HOME) $$"], r#"echo "$rank of $size: $TEXT""#);
    let manifest = create(&bench, name, &[&flags[..], &["--dry-run", "--json"]].concat(), script);
    for object in manifest.success().json()["items"].as_array().unwrap() {
        let file = bench.project.path("object.json");
        std::fs::write(&file, object.to_string()).unwrap();
        let args =
            ["create", "--dry-run=server", "--validate=strict", "-f", file.to_str().unwrap()];
        let answer = String::from_utf8(bench.namespace.try_kubectl(args).stderr).unwrap();
        // Trainer's webhook runs after schema validation, and looks for the runtime.
        assert!(answer.is_empty() || answer.contains("must be created before"), "{answer}");
    }
    assert_eq!(bench.objects(kind.resource), [] as [Value; 0]);

    create(&bench, name, &flags, script).success().says(&["with 3 workers"]);
    create(&bench, name, &flags, script).failure(&["exists already"]);
    let other = if kind == TFJOB { INDEXED } else { TFJOB };
    let namesake = ["jobs", "create", name, "--kind", other.key, "--image", MPI_IMAGE];
    bench.project.kale(&namesake).failure(&["exists already"]);
    let followed = bench.project.kale(&["jobs", "logs", name, "--follow"]).success().stdout;
    bench.project.kale(&["jobs", "wait", name]).success();
    for log in [followed, bench.project.kale(&["jobs", "logs", name]).success().stdout] {
        for rank in 0..3 {
            let mark = if kind.is_mpi() { String::new() } else { format!("[rank {rank}] ") };
            let line = format!("{mark}{rank} of 3: $(HOME) $$");
            assert_eq!(log.lines().filter(|each| *each == line).count(), 1, "{log}");
        }
    }
    let facts = ["name", "run", "kind", "workers", "status"].map(|key| listed(&bench)[key].clone());
    assert_eq!(json!(facts), json!([name, null, kind.key, 3, "succeeded"]));
    bench.project.kale(&["jobs", "delete", name]).success();
    bench.await_no_job();
}

pub fn a_ready_made_image_fails(kind: Kind) {
    let bench = Bench::new(kind, "fail", &[]);
    let script = "[ $rank = 0 ] && exec pause; echo the data is missing; exit 3";
    create(&bench, "j", &["--workers", "2"], script).success();
    let culprit = if kind.is_mpi() { "rank 0 has a launcher that" } else { "rank 1" };
    let cause = format!("job `j` failed: {culprit} exited with code 3");
    bench.project.kale(&["jobs", "wait", "j"]).failure(&[&cause, "the data is missing"]);
    bench.project.kale(&["jobs", "logs", "j", "-f"]).success();
    bench.project.kale(&["jobs", "delete", "j"]).success();
    bench.await_no_job();
}

/// The test stands in for Kueue: it writes the job's Workload, and then admits the job.
pub fn a_queued_job_waits_with_its_reason(kind: Kind) {
    let bench = Bench::new(kind, "queue", &[("KALE_START_TIMEOUT", "60")]);
    let created = create(&bench, "j", &["--queue", "team-a"], "true");
    if kind == MPIJOB_V1 {
        created.failure(&["Kueue does not know"]);
        return assert_eq!(bench.objects(kind.resource), [] as [Value; 0]);
    }
    created.success();
    let job = &bench.objects(kind.resource)[0]["metadata"];
    assert_eq!(job["labels"]["kueue.x-k8s.io/queue-name"], "team-a");
    let wait = || bench.project.kale(&["jobs", "wait", "j", "--timeout", "0"]);
    wait().failure(&["waits in the queue team-a: Kueue has not taken it up", "is still waiting"]);
    bench.namespace.apply(&json!({
        "apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload",
        "metadata": {"name": "w", "labels": {"kueue.x-k8s.io/job-uid": job["uid"]}},
        "status": {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "no GPU is free"}]},
    }));
    let waiting = listed(&bench);
    assert_eq!(waiting["status"], "waiting");
    assert!(
        waiting["reason"].as_str().unwrap().ends_with("queue team-a: no GPU is free"),
        "{waiting}"
    );

    let object = format!("{}/j", kind.resource);
    bench.namespace.kubectl(["label", &object, "kueue.x-k8s.io/queue-name-"]);
    wait().failure(&["is suspended"]);
    assert_eq!(bench.objects("pods"), [] as [Value; 0]);
    let resume = json!({"suspend": false});
    let spec =
        if [INDEXED, TRAINJOB].contains(&kind) { resume } else { json!({"runPolicy": resume}) };
    bench.namespace.kubectl([
        "patch",
        &object,
        "--type=merge",
        "-p",
        &json!({"spec": spec}).to_string(),
    ]);
    bench.project.kale(&["jobs", "wait", "j"]).success();
}

fn pod(container: &str, script: &str) -> Value {
    let container = json!({"name": container, "image": MPI_IMAGE, "command": ["sh", "-c", script]});
    json!({"spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]}})
}

/// Creates the job `theirs` as kubectl would, follows it to its end and deletes it.
fn follow_theirs(kind: Kind, api: [&str; 2], spec: Value, lines: &[&str]) -> Done {
    kind.serve();
    let bench = Bench::new(kind, "theirs", &[]);
    let job =
        json!({"apiVersion": api[0], "kind": api[1], "metadata": {"name": "theirs"}, "spec": spec});
    bench.namespace.apply(&job);
    let log = bench.project.kale(&["jobs", "logs", "theirs", "--follow"]).success().stdout;
    let mut shown = Vec::from_iter(log.lines());
    shown.sort();
    assert_eq!(shown, lines);
    assert_eq!(listed(&bench)["kind"], kind.key);
    let outcome = bench.project.kale(&["jobs", "wait", "theirs"]);
    bench.project.kale(&["jobs", "delete", &format!("{}/theirs", kind.key)]).success();
    bench.namespace.wait_until_nothing_is_left();
    outcome
}

#[test]
fn anothers_tfjob_ends_with_its_chief_although_its_server_goes_on() {
    let role = |script| json!({"template": pod("tensorflow", script)});
    let server = "echo serving; echo up >/tmp/index.html; exec httpd -f -p 2222 -h /tmp";
    let chief = "until timeout 2 wget -qO- theirs-ps-0:2222 2>/dev/null; do sleep 1; done";
    let spec = json!({"tfReplicaSpecs": {"Chief": role(chief), "PS": role(server)}});
    follow_theirs(TFJOB, ["kubeflow.org/v1", "TFJob"], spec, &["[chief-0] up", "[ps-0] serving"])
        .success();
}

#[test]
fn others_jobs_of_the_other_kinds_are_followed_too() {
    if !is_full("others' jobs of every kind") {
        return;
    }
    let role = |name, script| json!({"replicas": 1, "restartPolicy": "Never", "template": pod(name, script)});
    let spec = json!({"pytorchReplicaSpecs": {"Master": role("pytorch", "echo no data; exit 4")}});
    follow_theirs(PYTORCHJOB, ["kubeflow.org/v1", "PyTorchJob"], spec, &["[master-0] no data"])
        .failure(&["rank 0 (the pod theirs-master-0) exited with code 4", "no data"]);
    let roles =
        json!({"Launcher": role("l", "echo launched"), "Worker": role("w", "echo idle; pause")});
    let spec = json!({"sshAuthMountPath": "/keys", "mpiReplicaSpecs": roles});
    follow_theirs(MPIJOB, ["kubeflow.org/v2beta1", "MPIJob"], spec, &["launched"]).success();
    let trainer = json!({"numNodes": 2, "command": ["sh", "-c", "echo $PET_NODE_RANK"]});
    let spec = json!({"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer});
    let api = ["trainer.kubeflow.org/v1alpha1", "TrainJob"];
    follow_theirs(TRAINJOB, api, spec, &["[node-0] 0", "[node-1] 1"]).success();
    // One pod at a time.
    let spec =
        json!({"completionMode": "Indexed", "completions": 2, "template": pod("c", "echo hi")});
    follow_theirs(INDEXED, ["batch/v1", "Job"], spec, &["[worker-0] hi", "[worker-1] hi"])
        .success();
    let spec = json!({"completionMode": "Indexed", "completions": 1, "activeDeadlineSeconds": 3, "template": pod("c", "pause")});
    follow_theirs(INDEXED, ["batch/v1", "Job"], spec, &[])
        .failure(&["failed, says its Indexed Job: ", "deadline"]);
}

/// By default, a PyTorchJob restarts a failed container for ever.
#[test]
fn anothers_job_that_fails_again_and_again_shows_its_lines() {
    if !is_full("another's job whose container is restarted") {
        return;
    }
    let bench = Bench::new(PYTORCHJOB, "again", &[]);
    let mut template =
        pod("pytorch", "echo >>/runs/all; echo run $(wc -l </runs/all); sleep 2; exit 1");
    template["spec"]["volumes"] = json!([{"name": "runs", "emptyDir": {}}]);
    template["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "runs", "mountPath": "/runs"}]);
    bench.namespace.apply(&json!({
        "apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "theirs"},
        "spec": {"pytorchReplicaSpecs": {"Master": {"replicas": 1, "template": template}}},
    }));
    let mut follower = bench.project.start(&["jobs", "logs", "theirs", "--follow"]);
    follower.wait_for("[master-0] run 3");
    bench.namespace.wait_until("the container waits for its next run", || {
        let pod = bench.namespace.get("pod/theirs-master-0");
        pod["status"]["containerStatuses"][0]["state"]["waiting"].is_object()
    });
    let last = bench.project.kale(&["jobs", "logs", "theirs"]).success().stdout;
    assert!(last.starts_with("[master-0] run "), "{last}");
    bench.project.kale(&["jobs", "delete", "theirs"]).success();
    let followed = follower.wait().success().stdout;
    assert_eq!(followed.matches("[master-0] run 3\n").count(), 1, "{followed}");
}
