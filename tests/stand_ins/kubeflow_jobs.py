"""What the stand-ins for the Training Operator and for mpi-operator have in common."""

import copy
import re
from collections.abc import Callable

import kube
from kube import Json

LABEL = "training.kubeflow.org/"


def reconcile(job: Json, advance: Callable[[Json, Json], None]) -> None:
    """Lets `advance` change the status of a job that has not ended and is not suspended."""
    status = copy.deepcopy(job.get("status", {"conditions": [], "replicaStatuses": {}}))
    if holds(status, "Succeeded") or holds(status, "Failed"):
        clean_up(job, status)
        return
    try:
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", job["metadata"]["name"]):
            raise ValueError("its name is not a DNS-1035 label")
        if not status["conditions"]:
            set_condition(job, status, "Created", "is created.")
        if job["spec"].get("runPolicy", {}).get("suspend"):
            set_condition(job, status, "Suspended", "is suspended.")
            for pod in kube.owned(job, "Pod").values():
                kube.delete(pod)
        else:
            revoke(status, "Suspended")
            status.setdefault("startTime", kube.now())
            advance(job, status)
    except ValueError as error:
        # A real operator's webhook refuses such a job when it is created.
        set_condition(job, status, "Failed", f"is invalid: {error}")
    if status != job.get("status"):
        kube.request("PUT", f"{kube.path_of(job)}/status", job | {"status": status})


def labels(job: Json, operator: str) -> dict[str, str]:
    return {f"{LABEL}operator-name": operator, f"{LABEL}job-name": job["metadata"]["name"]}


def template_of(replicas: Json, more_labels: dict[str, str]) -> Json:
    template: Json = copy.deepcopy(replicas["template"])
    metadata = template.setdefault("metadata", {})
    metadata["labels"] = metadata.get("labels", {}) | more_labels
    policy = replicas.get("restartPolicy", "Never")
    template["spec"]["restartPolicy"] = "Never" if policy == "ExitCode" else policy
    return template


def add_variables(container: Json, variables: dict[str, str]) -> None:
    container.setdefault("env", []).extend({"name": k, "value": v} for k, v in variables.items())


def create_pod(job: Json, name: str, template: Json) -> Json:
    try:
        return kube.create("Pod", template["metadata"] | {"name": name}, template["spec"], job)
    except kube.ApiError as error:
        report_refusal(job, str(error))
        raise


def report_refusal(job: Json, cause: str) -> None:
    """A real operator tells of a pod that it may not create in an event, and in no condition."""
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


def count(phases: list[str]) -> dict[str, int]:
    names = {"active": "Running", "succeeded": "Succeeded", "failed": "Failed"}
    return {key: phases.count(phase) for key, phase in names.items() if phase in phases}


def holds(status: Json, kind: str) -> bool:
    conditions = status.get("conditions", [])
    return any(each["type"] == kind and each["status"] == "True" for each in conditions)


def revoke(status: Json, kind: str) -> None:
    for condition in status["conditions"]:
        if condition["type"] == kind and condition["status"] == "True":
            condition |= {"status": "False", "lastTransitionTime": kube.now()}


def set_condition(job: Json, status: Json, kind: str, message: str) -> None:
    if holds(status, kind):
        return
    if kind in ("Succeeded", "Failed"):
        status.setdefault("completionTime", kube.now())
        revoke(status, "Running")
    namespace, name = job["metadata"]["namespace"], job["metadata"]["name"]
    subject = name if kind == "Created" else f"{namespace}/{name}"
    status["conditions"] = [each for each in status["conditions"] if each["type"] != kind]
    status["conditions"].append(
        {
            "type": kind,
            "status": "True",
            "reason": f"{job['kind']}{kind}",
            "message": f"{job['kind']} {subject} {message}",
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
    # mpi-operator gives the time to live to the launcher's Job instead.
    lifetime = policy.get("ttlSecondsAfterFinished")
    is_own = lifetime is not None and job["apiVersion"].endswith("/v1")
    if is_own and kube.seconds_since(status["completionTime"]) >= lifetime:
        kube.delete(job)
