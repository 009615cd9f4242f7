"""A stand-in for Kubeflow Trainer and JobSet: a TrainJob of a torch runtime becomes a Job.

The installed CRD decides whether a job has 2.1's `podTemplateOverrides` or later `runtimePatches`.
Unlike the real ones, it makes no JobSet in between, and it does not suspend a job that has started.
"""

from collections.abc import Iterator

import kube
from kube import Json, merged
from kubeflow_jobs import add_variables, holds

LABEL = "jobset.sigs.k8s.io/"
PORT = 29500
FIELDS = "runtimeRef trainer podTemplateOverrides runtimePatches suspend managedBy"
RESERVED_CONTAINERS = ("dataset-initializer", "model-initializer", "node")
RESERVED_VARIABLES = {
    f"PET_{name}" for name in "NNODES NPROC_PER_NODE NODE_RANK MASTER_ADDR MASTER_PORT".split()
}


def reconcile(job: Json) -> None:
    name, status = job["metadata"]["name"], job.get("status", {})
    if holds(status, "Complete") or holds(status, "Failed"):
        return
    kube.require_known(job["spec"], FIELDS, "it")
    nodes = kube.owned(job, "Job", "batch/v1").get(f"{name}-node-0")
    if job["spec"].get("suspend"):
        holding = ["Suspended"]
    elif nodes is None:
        holding = []
        start(job)
    else:
        holding = [kind for kind in ("Complete", "Failed") if holds(nodes["status"], kind)]
    if [each["type"] for each in status.get("conditions", [])] != holding:
        now = {"status": "True", "message": "", "lastTransitionTime": kube.now()}
        status = {"conditions": [{"type": kind, "reason": kind} | now for kind in holding]}
        kube.request("PUT", f"{kube.path_of(job)}/status", job | {"status": status})


def runtime_of(job: Json) -> Json:
    reference = job["spec"]["runtimeRef"]
    kind = reference.get("kind", "ClusterTrainingRuntime")
    namespace = job["metadata"]["namespace"] if kind == "TrainingRuntime" else None
    path = f"{kube.collection(job['apiVersion'], kind, namespace)}/{reference['name']}"
    spec: Json = kube.request("GET", path)["spec"]
    return spec


def faults(job: Json) -> Iterator[str]:
    """What the webhook of Trainer 2.1 refuses in a new job."""
    try:
        runtime = runtime_of(job)
    except kube.ApiError:
        yield "spec.runtimeRef: the specified runtime must be created before the TrainJob is created"
        return
    pods = {
        each["name"]: each["template"]["spec"]["template"]["spec"]
        for each in runtime["template"]["spec"]["replicatedJobs"]
    }
    for override in job["spec"].get("podTemplateOverrides", []):
        for target in override["targetJobs"]:
            for fault in override_faults(override.get("spec", {}), target["name"], pods):
                yield f"spec.podTemplateOverrides: Invalid value: must not have {fault}"
    trainer = job["spec"].get("trainer", {})
    # The real one, too, looks at the variables only if the number of processes is given.
    if "torch" in runtime.get("mlPolicy", {}) and "numProcPerNode" in trainer:
        count = trainer["numProcPerNode"]
        if isinstance(count, str) and count not in ("auto", "cpu", "gpu"):
            yield "spec.trainer.numProcPerNode: must have an int value or [auto cpu gpu]"
        if names := RESERVED_VARIABLES & {each["name"] for each in trainer.get("env", [])}:
            yield f"spec.trainer.env: must not have reserved envs: {' '.join(sorted(names))}"


def override_faults(override: Json, target: str, pods: dict[str, Json]) -> Iterator[str]:
    if target not in pods:
        yield "targetJob that doesn't exist in the runtime job template"
        return
    lists = ("initContainers", "containers")
    names = {each["name"] for key in lists for each in pods[target].get(key, [])}
    for key in lists:
        for container in override.get(key, []):
            if container["name"] not in names:
                yield f"{key[:-1]} that doesn't exist in the runtime job {target}"
            elif container.get("env") and container["name"] in RESERVED_CONTAINERS:
                yield f"envs for the {', '.join(RESERVED_CONTAINERS)} containers"


def start(job: Json) -> None:
    name, trainer = job["metadata"]["name"], job["spec"]["trainer"]
    template = runtime_of(job)["template"]
    for patch in job["spec"].get("runtimePatches", []):
        template = merged(template, patch["trainingRuntimeSpec"]["template"])
    [nodes] = template["spec"]["replicatedJobs"]
    spec, count = nodes["template"]["spec"], trainer.get("numNodes", 1)
    pod = spec["template"]
    for override in job["spec"].get("podTemplateOverrides", []):
        if {"name": nodes["name"]} in override["targetJobs"]:
            pod = merged(pod, {key: override.get(key, {}) for key in ("metadata", "spec")})

    own = {key: trainer[key] for key in ("image", "command", "args", "env") if key in trainer}
    if "resourcesPerNode" in trainer:
        own["resources"] = trainer["resourcesPerNode"]
    container = pod["spec"]["containers"][0] = merged(pod["spec"]["containers"][0], own)
    index = {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
    variables = {
        "PET_NNODES": str(count),
        "PET_NPROC_PER_NODE": str(trainer.get("numProcPerNode", 1)),
        "PET_MASTER_ADDR": f"{name}-node-0-0.{name}",
        "PET_MASTER_PORT": str(PORT),
    }
    add_variables(container, variables)
    container["env"].append({"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": index}})

    selector = {f"{LABEL}jobset-name": name}
    labels = selector | {f"{LABEL}replicatedjob-name": nodes["name"]}
    spec["template"] = merged(pod, {"metadata": {"labels": labels}, "spec": {"subdomain": name}})
    spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")
    spec |= {"completionMode": "Indexed", "completions": count, "parallelism": count}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    kube.ensure("v1", "Service", name, {"spec": service}, job)
    kube.ensure("batch/v1", "Job", f"{name}-node-0", {"spec": spec}, job, labels)
