//! A job's lifecycle when nothing goes wrong.

use serde_json::{Value, json};

use super::kinds::{INDEXED, Kind, PYTORCHJOB, TRAINJOB};
use super::notebook::{Bench, SECRET, assert_whole, stdout_of};

/// Two pods of two workers, with every other setting that a profile can have.
const PROFILE: &str = r#"
workers = 4
workers_per_pod = 2
memory = "1Gi"
node_selector = { "kubernetes.io/os" = "linux" }
tolerations = [{ key = "spot", operator = "Exists" }]
shared_memory = "32Mi"
launcher = { memory = "200Mi" }
patch.metadata.labels.patched = "yes"
patch.spec.containers = [{ env = [{ name = "PATCHED", value = "{{too}}" }] }]
"#;

pub fn a_job_is_started_followed_and_deleted(kind: Kind) {
    let engine = if [INDEXED, PYTORCHJOB].contains(&kind) { "kubernetes" } else { "argo" };
    let bench = Bench::new(kind, "life", &[]).with_profile(PROFILE);
    let run = bench.start_until_gate(engine);
    let [job] = &bench.objects(kind.resource)[..] else { panic!("there is not one job") };
    let owner = &job["metadata"]["ownerReferences"][0];
    assert_eq!(owner["kind"], if engine == "argo" { "Workflow" } else { "Job" });
    assert_eq!(job["spec"].to_string().contains("ttlSecondsAfterFinished"), kind != TRAINJOB);
    assert!(!job.to_string().contains("s3cret"));
    // A pod's log lines may arrive before its status is updated.
    bench.namespace.wait_until("all pods run", || {
        bench.objects("pods").iter().all(|pod| pod["status"]["phase"] == "Running")
    });
    let pods = bench.objects("pods");
    assert_eq!(pods.len(), 2 + usize::from(kind.is_mpi()));
    pods.iter().for_each(assert_follows_step_and_profile);
    if kind == PYTORCHJOB {
        // kale-rs's init container waits for the master before the operator's can time out.
        let first = &pods[1]["status"]["initContainerStatuses"][0];
        assert_eq!(
            [&first["name"], &first["state"]["terminated"]["reason"]],
            ["kale-wait-for-master", "Completed"]
        );
    }

    let listed = bench.project.kale(&["jobs", "--json"]).success().json();
    let [listed] = &listed["jobs"].as_array().unwrap()[..] else { panic!("{listed}") };
    let facts = ["id", "name", "kind", "workers", "status"].map(|key| listed[key].clone());
    assert_eq!(json!(facts), json!([job["metadata"]["name"], "train", kind.key, 4, "running"]));
    assert_whole(&bench.project.kale(&["jobs", "logs", "train"]).success().stdout);
    let mut follower = bench.project.start(&["jobs", "logs", "train", "--follow"]);
    (0..4).for_each(|rank| follower.wait_for(&format!("[rank {rank}] line 199")));

    bench.open_gate();
    let run = run.wait().success();
    assert_whole(&follower.wait().success().stdout);
    let log = stdout_of(&run, 1);
    assert_whole(&log);
    let host = |rank: usize| {
        let place = format!("[rank {rank}] local rank {} on ", rank % 2);
        log.lines().find_map(|line| line.strip_prefix(&place)).unwrap_or_else(|| panic!("{log}"))
    };
    assert!(host(0) == host(1) && host(1) != host(2) && host(2) == host(3), "{log}");
    assert_eq!(stdout_of(&run, 2), format!("4 workers know {SECRET}\n"));
    bench.await_no_job();
}

fn assert_follows_step_and_profile(pod: &Value) {
    let (labels, spec) = (&pod["metadata"]["labels"], &pod["spec"]);
    let (container, has) =
        (&spec["containers"][0], |list: &Value, item| list.as_array().unwrap().contains(&item));
    assert_eq!([&labels["team"], &labels["patched"]], ["vision", "yes"]);
    assert_eq!(spec["serviceAccountName"], "kale");
    assert_eq!(spec["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert!(has(&spec["tolerations"], json!({"key": "spot", "operator": "Exists"})));
    assert!(has(&container["env"], json!({"name": "PATCHED", "value": "{{too}}"})));
    assert!(has(
        &container["volumeMounts"],
        json!({"name": "kale-shared-memory", "mountPath": "/dev/shm"})
    ));
    // The limit in the call overrides the profile's limit.
    let is_launcher = pod["metadata"]["name"].as_str().unwrap().contains("-launcher");
    assert_eq!(
        container["resources"]["limits"]["memory"],
        if is_launcher { "200Mi" } else { "128Mi" }
    );
}

pub fn a_job_that_is_deleted_by_command_fails_its_run(kind: Kind) {
    let bench = Bench::new(kind, "delete", &[]);
    let run = bench.start_until_gate("kubernetes");
    bench.project.kale(&["jobs", "delete", "other"]).failure(&["there is no job `other`"]);
    bench.project.kale(&["jobs", "delete", "train"]).success().says(&["Deleted the ", " train-"]);
    assert_eq!(bench.objects(&format!("{},pods", kind.resource)), [] as [Value; 0]);
    run.wait().failure(&["job `train` failed: rank", "deleted"]);
}

pub fn a_cell_starts_a_ready_made_image(kind: Kind) {
    let bench = Bench::new(kind, "cell", &[]);
    let log = stdout_of(&bench.run("ready-made").success(), 0);
    for rank in 0..2 {
        let mark = if kind.is_mpi() { String::new() } else { format!("[rank {rank}] ") };
        let line = format!("{mark}{rank} knows {SECRET}");
        // The second time is after the job's deletion.
        assert_eq!(log.lines().filter(|each| *each == line).count(), 2, "{log}");
    }
    bench.await_no_job();
}
