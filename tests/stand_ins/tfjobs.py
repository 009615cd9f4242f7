"""A stand-in for the Training Operator 1.9: a TFJob of workers becomes pods and services."""

import copy
import json
import re

import kube
from kube import Json

LABEL = "training.kubeflow.org/"


def reconcile(job: Json) -> None:
    status = copy.deepcopy(job.get("status", {"conditions": [], "replicaStatuses": {}}))
    if holds(status, "Succeeded") or holds(status, "Failed"):
        clean_up(job, status)
        return
    try:
        validate(job)
    except ValueError as error:
        # The real operator's webhook refuses such a job when it is created.
        set_condition(job, status, "Failed", f"is invalid: {error}")
    else:
        advance(job, status)
    if status != job.get("status"):
        kube.request("PUT", f"{kube.path_of(job)}/status", job | {"status": status})


def validate(job: Json) -> None:
    spec = job["spec"]
    kube.require_known(spec, "tfReplicaSpecs runPolicy successPolicy", "a TFJob")
    kube.require_known(spec["tfReplicaSpecs"], "Worker", "tfReplicaSpecs")
    known = "cleanPodPolicy ttlSecondsAfterFinished activeDeadlineSeconds suspend"
    kube.require_known(spec.get("runPolicy", {}), known, "runPolicy")
    workers = spec["tfReplicaSpecs"]["Worker"]
    if workers.get("restartPolicy", "Never") != "Never" or spec.get("runPolicy", {}).get("suspend"):
        raise ValueError("the stand-in neither restarts nor suspends workers")
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", job["metadata"]["name"]):
        raise ValueError("its name is not a DNS-1035 label")
    if not any(each["name"] == "tensorflow" for each in workers["template"]["spec"]["containers"]):
        raise ValueError("must have at least one container with name tensorflow")


def advance(job: Json, status: Json) -> None:
    if not status["conditions"]:
        set_condition(job, status, "Created", "is created.")
        status["startTime"] = kube.now()
    deadline = job["spec"].get("runPolicy", {}).get("activeDeadlineSeconds")
    pods, services = kube.owned(job, "Pod"), kube.owned(job, "Service")
    if deadline is not None and kube.seconds_since(status["startTime"]) >= deadline:
        for item in [*pods.values(), *services.values()]:
            kube.delete(item)
        cause = "it was active longer than specified deadline"
        set_condition(job, status, "Failed", f"has failed because {cause}")
        return

    names = worker_names(job)
    for index, name in enumerate(names):
        # A pod that was deleted comes back, whatever the restart policy.
        if name not in pods:
            pods[name] = create_pod(job, index)
        if name not in services:
            ports = [{"name": "tfjob-port", "port": port(job)}]
            spec = {"clusterIP": "None", "selector": labels(job, index), "ports": ports}
            kube.create("Service", {"name": name, "labels": labels(job, index)}, spec, job)

    phases = [pods[name]["status"]["phase"] for name in names]
    counts = {"active": "Running", "succeeded": "Succeeded", "failed": "Failed"}
    status["replicaStatuses"]["Worker"] = {
        key: phases.count(phase) for key, phase in counts.items() if phase in phases
    }
    deciding = phases if job["spec"].get("successPolicy") == "AllWorkers" else phases[:1]
    if set(deciding) == {"Succeeded"}:
        set_condition(job, status, "Succeeded", "successfully completed.")
    elif "Running" in phases:
        set_condition(job, status, "Running", "is running.")
    if failed := phases.count("Failed"):
        set_condition(
            job, status, "Failed", f"has failed because {failed} Worker replica(s) failed."
        )


def worker_names(job: Json) -> list[str]:
    replicas = job["spec"]["tfReplicaSpecs"]["Worker"].get("replicas", 1)
    return [f"{job['metadata']['name']}-worker-{index}" for index in range(replicas)]


def labels(job: Json, index: int) -> dict[str, str]:
    return {
        f"{LABEL}operator-name": "tfjob-controller",
        f"{LABEL}job-name": job["metadata"]["name"],
        f"{LABEL}replica-type": "worker",
        f"{LABEL}replica-index": str(index),
    }


def main_container(template: Json) -> Json:
    containers: list[Json] = template["spec"]["containers"]
    return next(each for each in containers if each["name"] == "tensorflow")


def port(job: Json) -> int:
    ports = main_container(job["spec"]["tfReplicaSpecs"]["Worker"]["template"]).get("ports", [])
    return next((each["containerPort"] for each in ports if each.get("name") == "tfjob-port"), 2222)


def create_pod(job: Json, index: int) -> Json:
    template = copy.deepcopy(job["spec"]["tfReplicaSpecs"]["Worker"]["template"])
    names, namespace = worker_names(job), job["metadata"]["namespace"]
    if len(names) > 1:
        config = {
            "cluster": {"worker": [f"{name}.{namespace}.svc:{port(job)}" for name in names]},
            "task": {"type": "worker", "index": index},
            "environment": "cloud",
        }
        variable = {"name": "TF_CONFIG", "value": json.dumps(config, separators=(",", ":"))}
        main_container(template).setdefault("env", []).append(variable)
    metadata = template.get("metadata", {})
    leader = {f"{LABEL}job-role": "master"} if index == 0 else {}
    metadata["labels"] = metadata.get("labels", {}) | labels(job, index) | leader
    spec = template["spec"] | {"restartPolicy": "Never"}
    try:
        return kube.create("Pod", metadata | {"name": names[index]}, spec, job)
    except kube.ApiError as error:
        report_refusal(job, str(error))
        raise


def report_refusal(job: Json, cause: str) -> None:
    """The real operator tells of a pod that it may not create in an event, and in no condition."""
    about = {key: job[key] for key in ("apiVersion", "kind")}
    about |= {key: job["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {
        "metadata": {"name": f"{about['name']}.{about['uid']}"},
        "involvedObject": about,
        "type": "Warning",
        "reason": "FailedCreatePod",
        "message": f"Error creating: {cause}",
        "lastTimestamp": kube.now(),
    }
    kube.request("POST", kube.collection("v1", "Event", about["namespace"]), event)


def holds(status: Json, kind: str) -> bool:
    return any(each["type"] == kind and each["status"] == "True" for each in status["conditions"])


def set_condition(job: Json, status: Json, kind: str, message: str) -> None:
    if holds(status, kind):
        return
    if kind in ("Succeeded", "Failed"):
        status.setdefault("completionTime", kube.now())
        for condition in status["conditions"]:
            if condition["type"] == "Running":
                condition["status"] = "False"
    namespace, name = job["metadata"]["namespace"], job["metadata"]["name"]
    subject = name if kind == "Created" else f"{namespace}/{name}"
    status["conditions"].append(
        {
            "type": kind,
            "status": "True",
            "reason": f"TFJob{kind}",
            "message": f"TFJob {subject} {message}",
            "lastUpdateTime": kube.now(),
            "lastTransitionTime": kube.now(),
        }
    )


def clean_up(job: Json, status: Json) -> None:
    policy = job["spec"].get("runPolicy", {})
    doomed = {
        "All": ("Pending", "Running", "Succeeded", "Failed"),
        "Running": ("Pending", "Running"),
    }
    if phases := doomed.get(policy.get("cleanPodPolicy", "None")):
        services = kube.owned(job, "Service")
        for name, pod in kube.owned(job, "Pod").items():
            if pod["status"]["phase"] in phases:
                kube.delete(pod)
                if name in services:
                    kube.delete(services[name])
    lifetime = policy.get("ttlSecondsAfterFinished")
    if lifetime is not None and kube.seconds_since(status["completionTime"]) >= lifetime:
        kube.delete(job)
