//! Contract tests, which must pass with both the real controllers and their stand-ins.

mod argo;
mod infrastructure;

use serde_json::{Value, json};

use crate::cluster::{BASE_IMAGE, Namespace};

fn shell(name: &str, script: &str) -> Value {
    json!({"name": name, "image": BASE_IMAGE, "command": ["sh", "-c", script]})
}

/// Runs a TFJob of two workers to its end, and returns each condition's reason and status.
fn run_tfjob(namespace: &Namespace, script: &str) -> Vec<String> {
    let pod =
        json!({"terminationGracePeriodSeconds": 1, "containers": [shell("tensorflow", script)]});
    namespace.apply(&json!({
        "apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"name": "j"},
        "spec": {"tfReplicaSpecs": {"Worker": {"replicas": 2, "template": {"spec": pod}}}},
    }));
    let status = || namespace.get("tfjob/j")["status"].clone();
    namespace.wait_until("the job has ended", || status()["completionTime"].is_string());
    let brief = |condition: &Value| format!("{}={}", condition["reason"], condition["status"]);
    let conditions = status()["conditions"].as_array().unwrap().clone();
    conditions.iter().map(|condition| brief(condition).replace('"', "")).collect()
}

#[test]
fn a_tfjob_succeeds_with_its_first_worker() {
    let namespace = Namespace::empty("tfjob");
    let script = r#"echo "$TF_CONFIG"
        [ $HOSTNAME = j-worker-0 ] || { echo hello >/tmp/index.html; exec httpd -f -p 2222 -h /tmp; }
        until timeout 2 wget -qO- http://j-worker-1:2222 2>/dev/null; do sleep 1; done; sleep 3"#;
    let conditions = run_tfjob(&namespace, script);
    assert_eq!(conditions, ["TFJobCreated=True", "TFJobRunning=False", "TFJobSucceeded=True"]);

    let [first, second] = [0, 1].map(|i| format!("j-worker-{i}.{}.svc:2222", namespace.name));
    let config = format!(
        r#"{{"cluster":{{"worker":["{first}","{second}"]}},"task":{{"type":"worker","index":0}},"environment":"cloud"}}"#
    );
    assert_eq!(namespace.kubectl(["logs", "j-worker-0"]), format!("{config}\nhello\n"));
    let survivor = namespace.get("pod/j-worker-1");
    assert_eq!(survivor["status"]["phase"], "Running");
    let labels = json!({
        "training.kubeflow.org/job-name": "j",
        "training.kubeflow.org/operator-name": "tfjob-controller",
        "training.kubeflow.org/replica-index": "1",
        "training.kubeflow.org/replica-type": "worker",
    });
    assert_eq!(survivor["metadata"]["labels"], labels);

    namespace.kubectl(["delete", "tfjob/j"]);
    namespace.wait_until("nothing is left", || namespace.leftovers().is_empty());
}

#[test]
fn a_tfjob_fails_with_any_worker() {
    let namespace = Namespace::empty("tfjob");
    let conditions = run_tfjob(&namespace, "[ $HOSTNAME = j-worker-0 ] && exec pause; exit 3");
    assert_eq!(conditions.last().unwrap(), "TFJobFailed=True");
    assert_eq!(namespace.get("tfjob/j")["status"]["replicaStatuses"]["Worker"]["failed"], 1);
}

#[test]
fn a_workflow_retries_omits_and_exits() {
    let namespace = Namespace::new("workflow");
    let template = |name, script| json!({"name": name, "container": shell("", script)});
    let mut flaky = template("flaky", "echo attempt {{retries}} of {{workflow.name}}; exit 3");
    flaky["retryStrategy"] = json!({"limit": 1});
    let tasks = json!([
        {"name": "a", "template": "flaky"},
        {"name": "b", "template": "flaky", "dependencies": ["a"]},
    ]);
    let templates = json!([
        {"name": "main", "dag": {"tasks": tasks, "failFast": false}},
        flaky,
        template("exit", "echo {{workflow.status}}"),
    ]);
    namespace.apply(&json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "w"},
        "spec": {"entrypoint": "main", "onExit": "exit", "serviceAccountName": "kale", "templates": templates},
    }));
    let status = || namespace.get("workflow/w")["status"].clone();
    namespace.wait_until("the workflow has ended", || status()["finishedAt"].is_string());

    let status = status();
    assert_eq!(status["phase"], "Failed");
    let mut nodes = Vec::new();
    for node in status["nodes"].as_object().unwrap().values() {
        let text = |key: &str| node[key].as_str().unwrap_or_default();
        let mut line = format!("{} {} {}", text("displayName"), text("type"), text("phase"));
        if node["type"] == "Pod" {
            let pod = text("id").replacen('-', &format!("-{}-", text("templateName")), 1);
            line += &format!(
                ": {}",
                namespace
                    .kubectl(["logs", &pod, "-c", "main"])
                    .lines()
                    .find(|line| !line.starts_with("time="))
                    .unwrap()
            );
        }
        nodes.push(line);
    }
    nodes.sort();
    let expected = [
        "a Retry Failed",
        "a(0) Pod Failed: attempt 0 of w",
        "a(1) Pod Failed: attempt 1 of w",
        "b Skipped Omitted",
        "w DAG Failed",
        "w.onExit Pod Succeeded: Failed",
    ];
    assert_eq!(nodes, expected);
}
