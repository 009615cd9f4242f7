"""A stand-in for Kubeflow Trainer 2.2 and JobSet: a TrainJob of a torch runtime becomes a Job.

Unlike the real ones, it makes no JobSet in between, and it does not suspend a job that has started.
"""

import copy
from typing import Any

import kube
from kube import Json
from kubeflow_jobs import add_variables, holds

LABEL = "jobset.sigs.k8s.io/"
PORT = 29500


def reconcile(job: Json) -> None:
    name, status = job["metadata"]["name"], job.get("status", {})
    if holds(status, "Complete") or holds(status, "Failed"):
        return
    kube.require_known(job["spec"], "runtimeRef trainer runtimePatches suspend managedBy", "it")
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


def start(job: Json) -> None:
    name, reference, trainer = (
        job["metadata"]["name"],
        job["spec"]["runtimeRef"],
        job["spec"]["trainer"],
    )
    kind = reference.get("kind", "ClusterTrainingRuntime")
    namespace = job["metadata"]["namespace"] if kind == "TrainingRuntime" else None
    path = f"{kube.collection(job['apiVersion'], kind, namespace)}/{reference['name']}"
    template = kube.request("GET", path)["spec"]["template"]
    for patch in job["spec"].get("runtimePatches", []):
        template = merged(template, patch["trainingRuntimeSpec"]["template"])
    [nodes] = template["spec"]["replicatedJobs"]
    spec, count = nodes["template"]["spec"], trainer.get("numNodes", 1)
    pod = spec["template"]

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


def merged(target: Any, patch: Any) -> Any:
    """As much of a strategic merge as runtimes need: lists of named things are merged by name."""
    if isinstance(target, dict) and isinstance(patch, dict):
        return target | {key: merged(target.get(key), value) for key, value in patch.items()}
    if isinstance(target, list) and all(isinstance(it, dict) and "name" in it for it in patch):
        named = {each["name"]: each for each in target}
        return list(merged(named, {each["name"]: each for each in patch}).values())
    return copy.deepcopy(patch)
