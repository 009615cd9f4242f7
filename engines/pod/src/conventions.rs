//! The names and defaults shared by manifests, pods and the engines that monitor the pods.

/// Where an image holds the agent, which every container starts.
pub const AGENT: &str = "/kale/agent";
/// Where an image holds the notebook's program.
pub const PROGRAM: &str = "/kale/program";
/// The agent's mode that waits until the host name in its argument resolves.
pub const WAIT_FOR_DNS_MODE: &str = "wait-for-dns";
/// The agent's mode that does nothing, for a pod that only has to start.
pub const EXIT_MODE: &str = "exit";
/// The name of the container that runs a task, under every orchestrator.
pub const CONTAINER: &str = "main";
/// The variable that lists, with commas, the labels and annotations that tags have given a pod.
pub const METADATA_KEYS_VARIABLE: &str = "KALE_POD_METADATA";
/// The label that holds the id of an object's run.
pub const RUN_LABEL: &str = "kale-rs/run";
/// The label of the pods that share a ReadWriteOnce claim, and so must share a node.
pub const COLOCATION_LABEL: &str = "kale-rs/colocation";
/// The label whose value differs from node to node.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The variable that holds Argo's name for the pod, which ends in `(N)` for the Nth retry.
pub const ARGO_NODE_VARIABLE: &str = "KALE_ARGO_NODE";
/// The name of the task that waits for the jobs that no step has waited for.
pub const WAIT_TASK: &str = "jobs--wait";
/// The user and group id of kale-rs images, which distroless images call `nonroot`.
pub const USER: u32 = 65532;
/// The label, and annotation, that tells Istio whether to add its sidecar to a pod.
pub const ISTIO_INJECTION: &str = "sidecar.istio.io/inject";
/// The output artifact that holds a task's metrics under KFP.
pub const METRICS_ARTIFACT: &str = "metrics";
/// The output artifact that is a trained model's safetensors file. No value has this name.
pub const MODEL_ARTIFACT: &str = "model";

/// The toleration that lets a pod run on nodes reserved for GPU workloads.
pub fn gpu_toleration() -> serde_json::Value {
    serde_json::json!({"key": kale_plan::gpu::RESOURCE, "operator": "Exists", "effect": "NoSchedule"})
}
