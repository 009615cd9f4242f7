"""Part of the stand-in for Kubeflow Pipelines: a run is carried out as an Argo Workflow.

The real server does the same, but resolves placeholders in driver pods and moves artifacts through
an object store. Here they are resolved beforehand, and artifacts lie on a claim.
"""

import json
import re
from typing import Any

import kube
from kube import Json

ARTIFACTS = "/artifacts"
PLACEHOLDER = re.compile(r"\{\{\$\.(inputs|outputs)\.(parameters|artifacts)\['(.*?)'\][.\w]*\}\}")
STATES = {"Pending": "PENDING", "Running": "RUNNING", "Succeeded": "SUCCEEDED"}


def path(namespace: str, run_id: str = "") -> str:
    workflows = kube.collection("argoproj.io/v1alpha1", "Workflow", namespace)
    return f"{workflows}/run-{run_id[:8]}" if run_id else workflows


def submit(namespace: str, run: Json, documents: list[Json]) -> None:
    compiler = Compiler(run["run_id"], documents)
    declared = documents[0]["root"].get("inputDefinitions", {}).get("parameters", {})
    values = {key: parameter["defaultValue"] for key, parameter in declared.items()}
    compiler.add_dag("root", documents[0]["root"], values | run["runtime_config"]["parameters"])
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    labels = {"pipeline/runid": run["run_id"]}
    spec = compiler.spec | {
        "entrypoint": "root",
        "serviceAccountName": run.get("service_account", "pipeline-runner"),
        "podMetadata": {"labels": labels},
        "volumeClaimTemplates": [{"metadata": {"name": "artifacts"}, "spec": claim}],
        "volumeClaimGC": {"strategy": "OnWorkflowCompletion"},
    }
    metadata = {"name": f"run-{run['run_id'][:8]}", "labels": labels}
    workflow = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": metadata}
    kube.request("POST", f"{path(namespace)}?fieldValidation=Strict", workflow | {"spec": spec})


def state(namespace: str, run_id: str) -> str | None:
    try:
        workflow = kube.request("GET", path(namespace, run_id))
    except kube.ApiError:
        return None
    return STATES.get(workflow.get("status", {}).get("phase", "Pending"), "FAILED")


def terminate(namespace: str, run_id: str) -> None:
    """No exit handler runs, as can happen on the real server."""
    kube.request("PATCH", path(namespace, run_id), {"spec": {"shutdown": "Terminate"}})


class Compiler:
    def __init__(self, run_id: str, documents: list[Json]) -> None:
        self.run_id, self.pipeline = run_id, documents[0]
        platform = documents[1]["platforms"]["kubernetes"] if documents[1:] else {}
        self.pods = platform.get("deploymentSpec", {}).get("executors", {})
        self.spec: Json = {"templates": []} | platform.get("pipelineConfig", {})

    def add_dag(self, name: str, component: Json, values: Json) -> None:
        tasks = []
        for key, task in component["dag"]["tasks"].items():
            inputs = task.get("inputs", {}).get("parameters", {})
            given = {input: self.resolve(source, values) for input, source in inputs.items()}
            inner = self.pipeline["components"][task["componentRef"]["name"]]
            if "dag" in inner:
                self.add_dag(key, inner, given)
            else:
                self.add_container(key, task, inner, given)
            if "triggerPolicy" in task:
                self.spec["onExit"] = key
            else:
                needs = task.get("dependentTasks", [])
                tasks.append({"name": key, "template": key, "dependencies": needs})
        self.spec["templates"].append({"name": name, "dag": {"tasks": tasks}})

    def resolve(self, source: Json, values: Json) -> Any:
        if "componentInputParameter" in source:
            return values[source["componentInputParameter"]]
        constant = source["runtimeValue"]["constant"]
        return self.run_id if constant == "{{$.pipeline_job_uuid}}" else constant

    def add_container(self, key: str, task: Json, component: Json, values: Json) -> None:
        label = component["executorLabel"]
        given = self.pipeline["deploymentSpec"]["executors"][label]["container"]
        pod = self.pods.get(label, {})
        kube.require_known(pod, "podMetadata secretAsEnv pvcMount", "a task's Kubernetes settings")

        def substitute(found: re.Match[str]) -> str:
            side, kind, name = found.groups()
            if kind == "parameters":
                return values[name] if isinstance(values[name], str) else json.dumps(values[name])
            if side == "outputs":
                return f"{ARTIFACTS}/{key}/{name}"
            source = task["inputs"]["artifacts"][name]["taskOutputArtifact"]
            return f"{ARTIFACTS}/{source['producerTask']}/{source['outputArtifactKey']}"

        artifacts = {
            name: {"artifacts": [{"uri": f"{ARTIFACTS}/{key}/{name}"}]}
            for name in component.get("outputDefinitions", {}).get("artifacts", {})
        }
        outputs = {"artifacts": artifacts, "outputFile": f"{ARTIFACTS}/{key}/output.json"}
        executor_input = json.dumps({"outputs": outputs})
        args = [PLACEHOLDER.sub(substitute, arg) for arg in given["args"]]
        pod_name = {"fieldRef": {"fieldPath": "metadata.name"}}
        variables = [*given.get("env", []), {"name": "KFP_POD_NAME", "valueFrom": pod_name}]
        for secret in pod.get("secretAsEnv", []):
            for entry in secret["keyToEnv"]:
                reference = {"name": secret["secretName"], "key": entry["secretKey"]}
                variables += [{"name": entry["envVar"], "valueFrom": {"secretKeyRef": reference}}]
        mounts, volumes = [{"name": "artifacts", "mountPath": ARTIFACTS}], []
        for mount in pod.get("pvcMount", []):
            claim = mount["constant"]
            mounts.append({"name": claim, "mountPath": mount["mountPath"]})
            volumes.append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
        resources: Json = {"limits": {}, "requests": {}}
        for field, amount in given.get("resources", {}).items():
            if found := re.fullmatch("resource(Cpu|Memory)(Limit|Request)", field):
                resources[f"{found[2].lower()}s"][found[1].lower()] = amount
        container = {
            "image": given["image"],
            "command": given["command"],
            "args": [executor_input if arg == "{{$}}" else arg for arg in args],
            "env": variables,
            "volumeMounts": mounts,
            "resources": resources,
        }
        template = {"name": key, "container": container, "volumes": volumes}
        template["metadata"] = pod.get("podMetadata", {})
        # Without this field the real backend allows the retries 0 s, and so makes none.
        if "backoffMaxDuration" in task.get("retryPolicy", {}):
            template["retryStrategy"] = {"limit": str(task["retryPolicy"]["maxRetryCount"])}
        self.spec["templates"].append(template)
