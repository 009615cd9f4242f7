"""Stand-ins for mpi-operator 0.8 (v2beta1) and for the Training Operator's MPIJob (v1)."""

import subprocess
import tempfile
from pathlib import Path

import kube
import kubeflow_jobs
from kube import Json
from kubeflow_jobs import LABEL, add_variables, set_condition

HOSTFILE = {"OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile"}
KUBEXEC = """#!/bin/sh
set -x
POD_NAME=$1
shift
/opt/kube/kubectl exec ${{POD_NAME}} --container {} -- /bin/sh -c "$*"
"""


def reconcile(job: Json) -> None:
    version = V1 if job["apiVersion"].endswith("/v1") else V2Beta1
    kubeflow_jobs.reconcile(job, lambda job, status: version(job).advance(status))


def mount(template: Json, name: str, path: str, source: Json) -> None:
    template["spec"].setdefault("volumes", []).append({"name": name} | source)
    container = template["spec"]["containers"][0]
    container.setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


class MpiJob:
    """What both versions do."""

    def __init__(self, job: Json) -> None:
        self.job, self.spec, self.name = job, job["spec"], job["metadata"]["name"]
        self.roles = self.spec["mpiReplicaSpecs"]
        self.workers = [f"{self.name}-worker-{i}" for i in range(self.roles["Worker"]["replicas"])]
        self.launcher = f"{self.name}-launcher"
        self.config = {"configMap": {"name": f"{self.name}-config", "defaultMode": 0o555}}

    def advance(self, status: Json) -> None:
        pods = kube.owned(self.job, "Pod")
        launcher = self.launcher_phase(pods)
        if launcher is None:
            self.prepare()
        if launcher not in ("Succeeded", "Failed"):
            for index, name in enumerate(self.workers):
                if name not in pods:
                    pods[name] = kubeflow_jobs.create_pod(self.job, name, self.worker(index))
        if launcher is None:
            self.launch()
        phases = [pods[name]["status"]["phase"] for name in self.workers if name in pods]
        status["replicaStatuses"] = {
            "Launcher": kubeflow_jobs.count([launcher or "Pending"]),
            "Worker": kubeflow_jobs.count(phases),
        }
        if launcher in ("Succeeded", "Failed"):
            set_condition(self.job, status, launcher, f"has {launcher.lower()}.")
        elif {launcher, *phases} == {"Running"}:
            set_condition(self.job, status, "Running", "is running.")

    def create_config(self, domain: str, more: dict[str, str]) -> None:
        slots = self.spec.get("slotsPerWorker", 1)
        hostfile = "".join(f"{name}{domain} slots={slots}\n" for name in self.workers)
        data = {"data": {"hostfile": hostfile} | more}
        kube.ensure("v1", "ConfigMap", f"{self.name}-config", data, self.job)

    def launcher_phase(self, pods: dict[str, Json]) -> str | None:
        raise NotImplementedError

    def prepare(self) -> None:
        raise NotImplementedError

    def worker(self, index: int) -> Json:
        raise NotImplementedError

    def launch(self) -> None:
        raise NotImplementedError


class V2Beta1(MpiJob):
    def labels(self) -> dict[str, str]:
        return kubeflow_jobs.labels(self.job, "mpi-operator")

    def launcher_phase(self, pods: dict[str, Json]) -> str | None:
        launcher = kube.owned(self.job, "Job", "batch/v1").get(self.launcher)
        if launcher is None:
            return None
        for condition, phase in (("Complete", "Succeeded"), ("Failed", "Failed")):
            if kubeflow_jobs.holds(launcher["status"], condition):
                return phase
        return "Running" if launcher["status"].get("ready") else "Pending"

    def prepare(self) -> None:
        known = "mpiReplicaSpecs runPolicy slotsPerWorker sshAuthMountPath"
        defaulted = "launcherCreationPolicy mpiImplementation runLauncherAsWorker"
        kube.require_known(self.spec, f"{known} {defaulted}", "an MPIJob")
        service = {"spec": {"clusterIP": "None", "selector": self.labels()}}
        kube.ensure("v1", "Service", self.name, service, self.job)
        self.create_config(f".{self.name}.{self.job['metadata']['namespace']}.svc", {})
        with tempfile.TemporaryDirectory() as folder:
            keygen = kube.RUN.parent / "tools/mpi/usr/bin/ssh-keygen"
            options = ["-q", "-t", "ecdsa", "-b", "521", "-m", "PEM", "-N", "", "-f", "key"]
            subprocess.run([keygen, *options], cwd=folder, check=True)
            private, public = (Path(folder, name).read_text() for name in ("key", "key.pub"))
        keys = {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}
        kube.ensure("v1", "Secret", f"{self.name}-ssh", {"stringData": keys}, self.job)

    def template(self, role: str, hostname: str, labels: dict[str, str]) -> Json:
        labels = labels | self.labels() | {f"{LABEL}job-role": role.lower()}
        template = kubeflow_jobs.template_of(self.roles[role], labels)
        template["spec"] |= {"hostname": hostname, "subdomain": self.name}
        add_variables(template["spec"]["containers"][0], {"K_MPI_JOB_ROLE": role.lower()})
        keys = {"secret": {"secretName": f"{self.name}-ssh"}}
        mount(template, "ssh-auth", self.spec["sshAuthMountPath"], keys)
        return template

    def worker(self, index: int) -> Json:
        return self.template("Worker", self.workers[index], {f"{LABEL}replica-index": str(index)})

    def launch(self) -> None:
        template = self.template("Launcher", self.launcher, {})
        mount(template, "mpi-job-config", "/etc/mpi", self.config)
        variables = {
            "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
            "OMPI_MCA_orte_set_default_slots": str(self.spec.get("slotsPerWorker", 1)),
            "OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=10",
        }
        add_variables(template["spec"]["containers"][0], HOSTFILE | variables)
        policy = self.spec.get("runPolicy", {})
        spec = {key: policy.get(key) for key in ("backoffLimit", "ttlSecondsAfterFinished")}
        body = {"spec": spec | {"template": template}}
        kube.ensure("batch/v1", "Job", self.launcher, body, self.job)


class V1(MpiJob):
    def launcher_phase(self, pods: dict[str, Json]) -> str | None:
        return pods[self.launcher]["status"]["phase"] if self.launcher in pods else None

    def account(self) -> str:
        pod = self.roles["Launcher"]["template"]["spec"]
        return str(pod.get("serviceAccountName", self.launcher))

    def prepare(self) -> None:
        kube.require_known(
            self.spec, "mpiReplicaSpecs runPolicy slotsPerWorker mainContainer", "it"
        )
        self.create_config("", {"kubexec.sh": KUBEXEC.format(self.spec["mainContainer"])})
        rules = [
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]}
            | {"resourceNames": self.workers},
        ]
        binding = {
            "roleRef": {"kind": "Role", "name": self.launcher},
            "subjects": [{"kind": "ServiceAccount", "name": self.account()}],
        }
        rbac = "rbac.authorization.k8s.io/v1"
        kube.ensure("v1", "ServiceAccount", self.account(), {}, self.job)
        kube.ensure(rbac, "Role", self.launcher, {"rules": rules}, self.job)
        kube.ensure(rbac, "RoleBinding", self.launcher, binding, self.job)

    def template(self, role: str, labels: dict[str, str]) -> Json:
        labels = labels | kubeflow_jobs.labels(self.job, "mpijob-controller")
        labels[f"{LABEL}replica-type"] = role.lower()
        template = kubeflow_jobs.template_of(self.roles[role], labels)
        mount(template, "mpi-job-config", "/etc/mpi", self.config)
        return template

    def worker(self, index: int) -> Json:
        return self.template("Worker", {f"{LABEL}replica-index": str(index)})

    def launch(self) -> None:
        template = self.template("Launcher", {f"{LABEL}job-role": "master"})
        mount(template, "mpi-job-kubectl", "/opt/kube", {"emptyDir": {}})
        container = template["spec"]["containers"][0]
        add_variables(container, HOSTFILE | {"OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh"})
        delivery = {"name": "kubectl-delivery", "image": "localhost/operator-helper:test"}
        delivery_mounts = {"volumeMounts": container["volumeMounts"][-1:]}
        template["spec"].setdefault("initContainers", []).append(delivery | delivery_mounts)
        template["spec"]["serviceAccountName"] = self.account()
        kubeflow_jobs.create_pod(self.job, self.launcher, template)
