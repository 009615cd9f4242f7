//! The names and defaults shared by manifests, pods and the engines that monitor the pods.

/// The name of the container that runs a task, under every orchestrator.
pub const CONTAINER: &str = "main";
/// The variable that holds the name of the process's pod.
pub const POD_NAME_VARIABLE: &str = "KALE_POD_NAME";
/// The variable that lists, with commas, the labels and annotations that tags have given a pod.
pub const METADATA_KEYS_VARIABLE: &str = "KALE_POD_METADATA";
/// The name of the volume behind a `/dev/shm` that a compute profile asks for.
pub const SHARED_MEMORY_VOLUME: &str = "kale-shared-memory";
/// The default size of the `/dev/shm` volume in a pod with GPUs. NCCL needs more than 64 MB.
pub const GPU_SHARED_MEMORY: &str = "2Gi";
/// The variable that holds the compute profiles.
pub const PROFILES_VARIABLE: &str = "KALE_COMPUTE_PROFILES";
/// The variable that holds the setting `job_kind`.
pub const JOB_KIND_VARIABLE: &str = "KALE_JOB_KIND";
/// The variable that holds the name in a step's `compute:` tag.
pub const PROFILE_VARIABLE: &str = "KALE_COMPUTE_PROFILE";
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
/// The program mode that makes the volumes at the given paths writable.
pub const VOLUMES_MODE: &str = "volumes";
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
    serde_json::json!({"key": kale_core::gpu::RESOURCE, "operator": "Exists", "effect": "NoSchedule"})
}
