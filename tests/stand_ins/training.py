"""A stand-in for the Training Operator 1.9: a TFJob or PyTorchJob becomes pods and services.

The real one gives a PyTorchJob's workers an init container that waits for the master. This one adds
that only where Pod Security would refuse it, since it has no security context.
"""

import json
from typing import NamedTuple

import kube
import kubeflow_jobs
from kube import Json
from kubeflow_jobs import LABEL, set_condition

SIGNALLED = 128
INIT_CONTAINER = {"name": "init-pytorch", "image": "localhost/base:test", "command": ["true"]}


class Kind(NamedTuple):
    replicas: str
    own_fields: str
    roles: str
    container: str
    port: int
    restart_policy: str


KINDS = {
    "TFJob": Kind(
        "tfReplicaSpecs",
        "successPolicy enableDynamicWorker",
        "Chief Worker PS",
        "tensorflow",
        2222,
        "Never",
    ),
    "PyTorchJob": Kind(
        "pytorchReplicaSpecs", "nprocPerNode", "Master Worker", "pytorch", 23456, "OnFailure"
    ),
}


def reconcile(job: Json) -> None:
    kubeflow_jobs.reconcile(job, lambda job, status: Job(job).advance(status))


class Job:
    def __init__(self, job: Json) -> None:
        self.job, self.spec, self.kind = job, job["spec"], KINDS[job["kind"]]
        fields = f"{self.kind.replicas} {self.kind.own_fields} runPolicy"
        kube.require_known(self.spec, fields, "it")
        known = "cleanPodPolicy ttlSecondsAfterFinished suspend"
        kube.require_known(self.spec.get("runPolicy", {}), known, "runPolicy")
        kube.require_known(self.spec[self.kind.replicas], self.kind.roles, "its roles")
        defaults = {"replicas": 1, "restartPolicy": self.kind.restart_policy}
        self.roles = {role: defaults | it for role, it in self.spec[self.kind.replicas].items()}
        self.leader = next((it for it in ("Chief", "Master") if it in self.roles), "Worker")
        self.port_name = f"{job['kind'].lower()}-port"

    def advance(self, status: Json) -> None:
        pods, services = kube.owned(self.job, "Pod"), kube.owned(self.job, "Service")
        phases: dict[str, list[str]] = {role: [] for role in self.roles}
        for role in self.roles:
            for index, name in enumerate(self.names(role)):
                # A pod that was deleted comes back, whatever the restart policy.
                pod = pods.get(name) or self.create_pod(role, index)
                if name not in services:
                    self.create_service(role, index)
                phases[role].append(self.phase_of(pod, role))
            status["replicaStatuses"][role] = kubeflow_jobs.count(phases[role])

        leading = phases[self.leader]
        awaits_all = self.spec.get("successPolicy") == "AllWorkers" or self.job["kind"] != "TFJob"
        deciding = leading if awaits_all else leading[:1]
        if set(deciding) == {"Succeeded"}:
            set_condition(self.job, status, "Succeeded", "successfully completed.")
        elif "Running" in leading:
            set_condition(self.job, status, "Running", "is running.")
        for role in self.roles:
            if failed := phases[role].count("Failed"):
                cause = f"has failed because {failed} {role} replica(s) failed."
                set_condition(self.job, status, "Failed", cause)

    def phase_of(self, pod: Json, role: str) -> str:
        states = [each["state"] for each in pod["status"].get("containerStatuses", [])]
        codes = [state["terminated"]["exitCode"] for state in states if "terminated" in state]
        if self.roles[role]["restartPolicy"] == "ExitCode" and max(codes, default=0) >= SIGNALLED:
            kube.delete(pod)
            return "Pending"
        phase = str(pod["status"]["phase"])
        is_leaving = phase == "Running" and "deletionTimestamp" in pod["metadata"]
        is_strict = self.job["kind"] == "TFJob" and not self.spec.get("enableDynamicWorker")
        return "Failed" if is_leaving and is_strict else phase

    def names(self, role: str) -> list[str]:
        stem = f"{self.job['metadata']['name']}-{role.lower()}"
        return [f"{stem}-{index}" for index in range(self.roles[role]["replicas"])]

    def labels(self, role: str, index: int) -> dict[str, str]:
        own = {f"{LABEL}replica-type": role.lower(), f"{LABEL}replica-index": str(index)}
        return kubeflow_jobs.labels(self.job, f"{self.job['kind'].lower()}-controller") | own

    def container(self, template: Json) -> Json:
        containers: list[Json] = template["spec"]["containers"]
        for container in containers:
            if container["name"] == self.kind.container:
                return container
        raise ValueError(f"must have at least one container with name {self.kind.container}")

    def port(self, role: str) -> int:
        ports = self.container(self.roles[role]["template"]).get("ports", [])
        named = (each["containerPort"] for each in ports if each.get("name") == self.port_name)
        return next(named, self.kind.port)

    def create_service(self, role: str, index: int) -> None:
        labels = self.labels(role, index)
        ports = [{"name": self.port_name, "port": self.port(role)}]
        spec = {"clusterIP": "None", "selector": labels, "ports": ports}
        kube.create("Service", {"name": self.names(role)[index], "labels": labels}, spec, self.job)

    def create_pod(self, role: str, index: int) -> Json:
        leads = {f"{LABEL}job-role": "master"} if (role, index) == (self.leader, 0) else {}
        template = kubeflow_jobs.template_of(self.roles[role], self.labels(role, index) | leads)
        variables = self.tf_config if self.job["kind"] == "TFJob" else self.torch_variables
        kubeflow_jobs.add_variables(self.container(template), variables(role, index))
        is_follower = (self.leader, role) == ("Master", "Worker")
        if is_follower and kube.is_restricted(self.job):
            template["spec"].setdefault("initContainers", []).append(INIT_CONTAINER)
        return kubeflow_jobs.create_pod(self.job, self.names(role)[index], template)

    def pod_count(self) -> int:
        return sum(each["replicas"] for each in self.roles.values())

    def tf_config(self, role: str, index: int) -> dict[str, str]:
        domain = f"{self.job['metadata']['namespace']}.svc"
        cluster = {
            each.lower(): [f"{name}.{domain}:{self.port(each)}" for name in self.names(each)]
            for each in sorted(self.roles)
        }
        task = {"type": role.lower(), "index": index}
        config: Json = {"cluster": cluster, "task": task, "environment": "cloud"}
        if self.spec.get("enableDynamicWorker"):
            own = {"worker": {str(index): cluster["worker"][index]}, "ps": []}
            config = {"cluster": own, "task": task}
        text = json.dumps(config, separators=(",", ":"))
        return {"TF_CONFIG": text} if self.pod_count() > 1 else {}

    def torch_variables(self, role: str, index: int) -> dict[str, str]:
        each, rank = self.spec.get("nprocPerNode", "auto"), str(index + (role == "Worker"))
        always = {
            "PET_NPROC_PER_NODE": each,
            "PET_NNODES": str(self.pod_count()),
            "PYTHONUNBUFFERED": "1",
        }
        if self.leader != "Master":
            return always
        master = {"MASTER_ADDR": self.names("Master")[0], "MASTER_PORT": str(self.port("Master"))}
        return {
            **master,
            **{f"PET_{name}": value for name, value in master.items()},
            "WORLD_SIZE": str(self.pod_count() * (int(each) if each.isdigit() else 1)),
            "RANK": rank,
            "PET_NODE_RANK": rank,
            **always,
        }
