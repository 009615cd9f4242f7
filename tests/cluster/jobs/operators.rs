//! Contract tests, which must pass with both the real operators and their stand-ins.

use serde_json::{Value, json};

use super::kinds::{Kind, MPIJOB, MPIJOB_V1};
use crate::cluster::{BASE_IMAGE, Namespace};
use crate::support::is_full;

fn role(container: &str, count: usize, script: &str) -> Value {
    let container =
        json!({"name": container, "image": BASE_IMAGE, "command": ["sh", "-c", script]});
    let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    json!({"replicas": count, "restartPolicy": "Never", "template": {"spec": pod}})
}

/// Creates the job `j`, and waits until its controller gives it the condition `end`.
fn run(namespace: &Namespace, [version, kind]: [&str; 2], spec: Value, end: &str) {
    namespace.apply(
        &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "j"}, "spec": spec}),
    );
    namespace.kubectl([
        "wait",
        &format!("{kind}/j"),
        "--timeout=600s",
        &format!("--for=condition={end}"),
    ]);
}

/// The sorted lines of the pods with these labels.
fn log(namespace: &Namespace, labels: &str) -> Vec<String> {
    let log = namespace.kubectl(["logs", "--selector", labels, "--tail=-1"]);
    let mut lines = Vec::from_iter(log.lines().map(String::from));
    lines.sort();
    lines
}

#[test]
fn a_pytorchjob_numbers_its_workers_after_its_master() {
    if !is_full("the contract of a PyTorchJob") {
        return;
    }
    let namespace = Namespace::empty("pytorchjob");
    let say = "echo $RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $PET_NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE";
    let roles = json!({
        "Master": role("pytorch", 1, &format!("{say}; until nc j-worker-0 80 </dev/null; do sleep 1; done 2>/dev/null")),
        "Worker": role("pytorch", 1, &format!("{say}; exec httpd -f")),
    });
    let spec = json!({"nprocPerNode": "2", "pytorchReplicaSpecs": roles});
    run(&namespace, ["kubeflow.org/v1", "PyTorchJob"], spec, "Succeeded");
    let lines = log(&namespace, "training.kubeflow.org/operator-name=pytorchjob-controller");
    assert_eq!(lines, ["0 4 j-master-0:23456 0 2 2", "1 4 j-master-0:23456 1 2 2"]);
    assert_eq!(namespace.get("pod/j-worker-0")["status"]["phase"], "Running");
}

#[test]
fn a_trainjob_gives_only_the_variables_of_torchrun() {
    if !is_full("the contract of a TrainJob") {
        return;
    }
    let namespace = Namespace::empty("trainjob");
    let say = "echo $HOSTNAME ${RANK:-none} $PET_NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE $PET_MASTER_ADDR:$PET_MASTER_PORT";
    let trainer = json!({"numNodes": 2, "numProcPerNode": 3, "command": ["sh", "-c", say]});
    let spec = json!({"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer});
    run(&namespace, ["trainer.kubeflow.org/v1alpha1", "TrainJob"], spec, "Complete");
    let lines = log(
        &namespace,
        "jobset.sigs.k8s.io/jobset-name=j,jobset.sigs.k8s.io/replicatedjob-name=node",
    );
    assert_eq!(lines, [0, 1].map(|i| format!("j-node-0-{i} none {i} 2 3 j-node-0-0.j:29500")));
}

/// Returns the launcher's lines. The job ends with the launcher, and the worker pods are then
/// deleted.
fn launcher_says(
    kind: Kind,
    version: &str,
    mut spec: Value,
    script: &str,
    labels: &str,
) -> Vec<String> {
    kind.serve();
    let namespace = Namespace::empty("mpijob");
    let script = format!("cat $OMPI_MCA_orte_default_hostfile; {script}");
    spec["mpiReplicaSpecs"] =
        json!({"Launcher": role("c", 1, &script), "Worker": role("c", 2, "pause")});
    (spec["slotsPerWorker"], spec["runPolicy"]) = (json!(3), json!({"cleanPodPolicy": "Running"}));
    run(&namespace, [version, "MPIJob"], spec, "Succeeded");
    namespace.wait_until("only the launcher is left", || {
        namespace.get("pods")["items"].as_array().unwrap().len() == 1
    });
    log(&namespace, labels).iter().map(|line| line.replace(&namespace.name, "NS")).collect()
}

#[test]
fn an_mpijob_gives_its_launcher_hosts_and_keys() {
    if is_full("the contract of an MPIJob") {
        let labels = "training.kubeflow.org/operator-name=mpi-operator,training.kubeflow.org/job-role=launcher";
        let lines = launcher_says(
            MPIJOB,
            "kubeflow.org/v2beta1",
            json!({"sshAuthMountPath": "/k"}),
            "echo /k/*",
            labels,
        );
        let hosts = [0, 1].map(|index| format!("j-worker-{index}.j.NS.svc slots=3"));
        assert_eq!(lines, ["/k/authorized_keys /k/id_rsa /k/id_rsa.pub", &hosts[0], &hosts[1]]);
    }
}

#[test]
#[ignore = "it takes the MPIJob of v2beta1 away from every other test"]
fn an_mpijob_of_v1_gives_its_launcher_hosts_and_kubectl() {
    if is_full("the contract of an MPIJob of v1") {
        let labels = "training.kubeflow.org/operator-name=mpijob-controller,training.kubeflow.org/replica-type=launcher";
        let script = "until $OMPI_MCA_plm_rsh_agent j-worker-1 echo in '$HOSTNAME' 2>/dev/null; do sleep 1; done";
        let lines = launcher_says(
            MPIJOB_V1,
            "kubeflow.org/v1",
            json!({"mainContainer": "c"}),
            script,
            labels,
        );
        assert_eq!(lines, ["in j-worker-1", "j-worker-0 slots=3", "j-worker-1 slots=3"]);
    }
}
