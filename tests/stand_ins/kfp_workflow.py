"""Part of the stand-in for Kubeflow Pipelines: a run is carried out as an Argo Workflow.

The real server does the same, but resolves placeholders in driver pods and moves artifacts through
an object store. Here they are resolved beforehand, and artifacts lie on a claim. A run's own
claims are the workflow's, and go when it ends.
"""

import json
import re
from typing import Any

import kfp_pods
import kube
from argo_config import KFP_VERSION
from kfp_versions import Version
from kube import Json

ARTIFACTS = "/artifacts"
PLACEHOLDER = re.compile(r"\{\{\$\.(inputs|outputs)\.(parameters|artifacts)\['(.*?)'\][.\w]*\}\}")
STATES = {"Pending": "PENDING", "Running": "RUNNING", "Succeeded": "SUCCEEDED"}
V2_COMPONENT = {"pipelines.kubeflow.org/v2_component": "true"}
CREATE_CLAIM, DELETE_CLAIM = "argostub/createpvc", "argostub/deletepvc"


def path(namespace: str, run_id: str = "") -> str:
    workflows = kube.collection("argoproj.io/v1alpha1", "Workflow", namespace)
    return f"{workflows}/run-{run_id[:8]}" if run_id else workflows


def submit(
    version: Version, namespace: str, account: str, run: Json, documents: list[Json]
) -> None:
    compiler = Compiler(version, run["run_id"], documents)
    declared = documents[0]["root"].get("inputDefinitions", {}).get("parameters", {})
    values = {key: parameter["defaultValue"] for key, parameter in declared.items()}
    compiler.add_claim("artifacts", "shared", ["ReadWriteMany"], "1Gi")
    compiler.add_dag("root", documents[0]["root"], values | run["runtime_config"]["parameters"])
    labels = {"pipeline/runid": run["run_id"]}
    spec = compiler.spec | {
        "entrypoint": "root",
        "serviceAccountName": account,
        "podMetadata": {"labels": labels | V2_COMPONENT, "annotations": V2_COMPONENT},
        "volumeClaimGC": {"strategy": "OnWorkflowCompletion"},
    }
    if version.is_hardened:
        spec["securityContext"] = kfp_pods.SECCOMP | {"runAsNonRoot": True}
    metadata = {"name": compiler.name, "labels": labels, "annotations": {KFP_VERSION: version.name}}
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


def limits(config: Json) -> Json:
    """The workflow's share of a `pipelineConfig`. Before 2.17, none of that has any effect."""
    spec: Json = {}
    if config.get("activeDeadlineSeconds", 0) > 0:
        spec["activeDeadlineSeconds"] = config["activeDeadlineSeconds"]
    for end in ("Completion", "Success", "Failure"):
        if (seconds := config.get(f"resourceTtlOn{end}", 0)) > 0:
            spec.setdefault("ttlStrategy", {})[f"secondsAfter{end}"] = seconds
    return spec


def producers(task: Json, settings: Json) -> set[str]:
    inputs = task.get("inputs", {})
    sources = [*inputs.get("artifacts", {}).values(), *settings.get("pvcMount", [])]
    kinds = ("taskOutputArtifact", "taskOutputParameter")
    return {each[kind]["producerTask"] for each in sources for kind in kinds if kind in each}


class Compiler:
    def __init__(self, version: Version, run_id: str, documents: list[Json]) -> None:
        self.version, self.run_id, self.pipeline = version, run_id, documents[0]
        self.name, self.settings = f"run-{run_id[:8]}", version.executors(documents)
        config = version.platform(documents).get("pipelineConfig", {})
        self.spec: Json = {"templates": [], "volumeClaimTemplates": []} | limits(config)

    def add_claim(self, name: str, storage_class: str | None, modes: list[str], size: str) -> None:
        spec = {"accessModes": modes, "resources": {"requests": {"storage": size}}}
        spec |= {"storageClassName": storage_class} if storage_class else {}
        self.spec["volumeClaimTemplates"].append({"metadata": {"name": name}, "spec": spec})

    def claim_of(self, mount: Json) -> str:
        if "taskOutputParameter" in mount:
            return f"{self.name}-{mount['taskOutputParameter']['producerTask']}"
        return str(mount["constant"])

    def component_of(self, task: Json) -> Json:
        component: Json = self.pipeline["components"][task["componentRef"]["name"]]
        return component

    def container_of(self, task: Json) -> Json:
        label = self.component_of(task).get("executorLabel")
        executors: dict[str, Json] = self.pipeline["deploymentSpec"]["executors"]
        return dict(executors[label]["container"]) if label else {}

    def add_dag(self, name: str, component: Json, values: Json) -> None:
        tasks, every = [], component["dag"]["tasks"]
        images = {key: self.container_of(task).get("image") for key, task in every.items()}
        podless = {key for key, image in images.items() if image in (CREATE_CLAIM, DELETE_CLAIM)}
        # The names under which a consumer's driver can find the tasks.
        recorded = set(every)
        if not self.version.finds_producers_by_key:
            recorded = {task["taskInfo"]["name"] for task in every.values()}
        for key, task in every.items():
            if images[key] == DELETE_CLAIM:
                continue
            inputs = task.get("inputs", {}).get("parameters", {})
            given = {input: self.resolve(source, values) for input, source in inputs.items()}
            if images[key] == CREATE_CLAIM:
                storage_class = given.get("storage_class_name")
                self.add_claim(key, storage_class, given["access_modes"], given["size"])
                continue
            inner = self.component_of(task)
            settings = self.settings.get(inner.get("executorLabel", ""), {})
            if "dag" in inner:
                self.add_dag(key, inner, given)
            elif producers(task, settings) <= recorded:
                template = self.template(key, task, settings, given)
                if name == "root" or self.version.retries_nested_tasks:
                    template |= retries(task)
                self.spec["templates"].append(template)
            else:
                self.spec["templates"].append(
                    {"name": key} | kfp_pods.crashing_driver(self.version)
                )
            if "triggerPolicy" in task:
                self.spec["onExit"] = key
            else:
                needs = [each for each in task.get("dependentTasks", []) if each not in podless]
                tasks.append({"name": key, "template": key, "dependencies": needs})
        self.spec["templates"].append({"name": name, "dag": {"tasks": tasks}})

    def resolve(self, source: Json, values: Json) -> Any:
        if "componentInputParameter" in source:
            return values[source["componentInputParameter"]]
        constant = source["runtimeValue"]["constant"]
        is_id = constant == "{{$.pipeline_job_uuid}}" and self.version.knows_run_id
        return self.run_id if is_id else constant

    def template(self, key: str, task: Json, settings: Json, values: Json) -> Json:
        component, given = self.component_of(task), self.container_of(task)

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
        template = kfp_pods.template(self.version, given, settings, self.claim_of)
        container = template["container"]
        container["args"] = [executor_input if arg == "{{$}}" else arg for arg in args]
        container["volumeMounts"].append({"name": "artifacts", "mountPath": ARTIFACTS})
        patch = json.dumps(kfp_pods.patch(self.version, settings))
        return template | {"name": key, "podSpecPatch": patch}


def retries(task: Json) -> Json:
    """The strategy names no policy, so Argo's default for the cluster decides what is retried."""
    policy = task.get("retryPolicy", {})
    if not policy:
        return {}
    # Without this field the real backend allows the retries 0 s, and so makes none.
    count = policy.get("maxRetryCount", 0) if "backoffMaxDuration" in policy else 0
    return {"retryStrategy": {"limit": str(count)}}
