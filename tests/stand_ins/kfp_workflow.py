"""Part of the stand-in for Kubeflow Pipelines: a run is carried out as an Argo Workflow.

The real server does the same, but resolves placeholders in driver pods and moves artifacts through
an object store. Here they are resolved beforehand, and artifacts lie on a claim. A run's own
claims are the workflow's, and go when it ends.
"""

import contextlib
import json
import re

import kfp_pods
import kube
from argo_config import KFP_VERSION
from kfp_scope import Scope, Tag, condition, text_of
from kfp_versions import Version
from kube import Json

ARTIFACTS = "/artifacts"
OUTPUT_PARAMETERS = "/tmp/kfp/outputs"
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
    scope = Scope(values | run["runtime_config"]["parameters"], {}, is_in_loop=False)
    compiler.add_dag("root", documents[0]["root"], scope)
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


def delete(namespace: str, run_id: str) -> None:
    with contextlib.suppress(kube.ApiError):
        kube.request("DELETE", path(namespace, run_id))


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
    sources = [*inputs.get("artifacts", {}).values(), *inputs.get("parameters", {}).values()]
    sources += settings.get("pvcMount", [])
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

    def claim_of(self, mount: Json, scope: Scope) -> str:
        if "componentInputParameter" in mount:
            return str(scope.parameters[mount["componentInputParameter"]])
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

    def add_dag(self, name: str, component: Json, scope: Scope) -> None:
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
            given, inner = self.inputs_of(task, scope, images), self.component_of(task)
            if images[key] == CREATE_CLAIM:
                claim = given.parameters
                storage_class = claim.get("storage_class_name")
                self.add_claim(key, storage_class, claim["access_modes"], claim["size"])
                continue
            settings = self.settings.get(inner.get("executorLabel", ""), {})
            entry = {"name": key, "template": key} | given.arguments()
            if not producers(task, settings) <= recorded:
                crash = kfp_pods.crashing_driver(self.version)
                self.spec["templates"].append({"name": key} | crash)
            elif "parameterIterator" in task:
                entry["template"] = self.add_loop(key, task, given.inside())
            elif "dag" in inner:
                self.add_dag(key, inner, given.inside())
            else:
                template = self.template(key, task, settings, given.inside())
                if name == "root" or self.version.retries_nested_tasks:
                    template |= retries(task)
                self.spec["templates"].append(template)
            policy = task.get("triggerPolicy", {})
            if "strategy" in policy:
                self.spec["onExit"] = key
                continue
            if "condition" in policy:
                entry["when"] = condition(policy["condition"], inner, given)
            # A task that is skipped has not succeeded, so the tasks after it are omitted.
            needs = [each for each in task.get("dependentTasks", []) if each not in podless]
            tasks.append(entry | {"depends": " && ".join(f"{it}.Succeeded" for it in needs)})
        self.spec["templates"].append({"name": name, "dag": {"tasks": tasks}} | scope.inputs())

    def add_loop(self, key: str, task: Json, scope: Scope) -> str:
        iterator, component = task["parameterIterator"], self.component_of(task)
        if "dag" not in component:
            raise ValueError(f"the stand-in implements a loop only over a DAG, unlike {key}")
        items = scope.parameters[iterator["items"]["inputParameter"]]
        parameters = scope.parameters | {iterator["itemInput"]: Tag("{{item}}")}
        element = Scope(parameters, scope.artifacts, is_in_loop=True)
        self.add_dag(key, component, element.inside())
        each = {"name": key, "template": key, "withParam": text_of(items)} | element.arguments()
        template = {"name": f"{key}-loop", "dag": {"tasks": [each]}} | scope.inputs()
        if limit := task.get("iteratorPolicy", {}).get("parallelismLimit"):
            template["parallelism"] = limit
        self.spec["templates"].append(template)
        return f"{key}-loop"

    def inputs_of(self, task: Json, scope: Scope, images: Json) -> Scope:
        """`images` has the tasks of the same DAG, which alone can be named as producers."""
        inputs, given = task.get("inputs", {}), Scope({}, {}, scope.is_in_loop)
        for name, source in inputs.get("parameters", {}).items():
            if "componentInputParameter" in source:
                given.parameters[name] = scope.parameters[source["componentInputParameter"]]
            elif output := source.get("taskOutputParameter"):
                producer, key = output["producerTask"], output["outputParameterKey"]
                tag = Tag(f"{{{{tasks.{producer}.outputs.parameters.{key}}}}}")
                is_claim = images[producer] == CREATE_CLAIM
                given.parameters[name] = f"{self.name}-{producer}" if is_claim else tag
            else:
                constant = source["runtimeValue"]["constant"]
                is_id = constant == "{{$.pipeline_job_uuid}}" and self.version.knows_run_id
                # Only the driver of a container replaces it.
                is_id = is_id and bool(self.container_of(task))
                given.parameters[name] = self.run_id if is_id else constant
        for name, source in inputs.get("artifacts", {}).items():
            if "componentInputArtifact" in source:
                given.artifacts[name] = scope.artifacts[source["componentInputArtifact"]]
                continue
            output = source["taskOutputArtifact"]
            producer, key = output["producerTask"], output["outputArtifactKey"]
            if not images[producer] or scope.is_in_loop:
                raise ValueError(f"the stand-in passes no artifact from {producer}")
            given.artifacts[name] = f"{ARTIFACTS}/{producer}/{key}"
        return given

    def template(self, key: str, task: Json, settings: Json, scope: Scope) -> Json:
        component, given = self.component_of(task), self.container_of(task)
        declared = component.get("outputDefinitions", {})
        folder = f"{ARTIFACTS}/{key}" + ("/{{pod.name}}" if scope.is_in_loop else "")
        files = {name: f"{OUTPUT_PARAMETERS}/{name}" for name in declared.get("parameters", {})}

        def substitute(found: re.Match[str]) -> str:
            side, kind, name = found.groups()
            if kind == "parameters":
                return files[name] if side == "outputs" else text_of(scope.parameters[name])
            return f"{folder}/{name}" if side == "outputs" else scope.artifacts[name]

        artifacts = {
            name: {"artifacts": [{"uri": f"{folder}/{name}"}]}
            for name in declared.get("artifacts", {})
        }
        outputs = {"artifacts": artifacts, "outputFile": f"{folder}/output.json"}
        executor_input = json.dumps({"outputs": outputs})
        args = [PLACEHOLDER.sub(substitute, arg) for arg in given["args"]]
        template = kfp_pods.template(
            self.version, given, settings, lambda mount: self.claim_of(mount, scope)
        )
        container = template["container"]
        container["args"] = [executor_input if arg == "{{$}}" else arg for arg in args]
        container["volumeMounts"].append({"name": "artifacts", "mountPath": ARTIFACTS})
        if files:
            parameters = [{"name": name, "valueFrom": {"path": it}} for name, it in files.items()]
            template["outputs"] = {"parameters": parameters}
        patch = json.dumps(kfp_pods.patch(self.version, settings))
        return template | {"name": key, "podSpecPatch": patch} | scope.inputs()


def retries(task: Json) -> Json:
    """The strategy names no policy, so Argo's default for the cluster decides what is retried."""
    policy = task.get("retryPolicy", {})
    if not policy:
        return {}
    # Without this field the real backend allows the retries 0 s, and so makes none.
    count = policy.get("maxRetryCount", 0) if "backoffMaxDuration" in policy else 0
    return {"retryStrategy": {"limit": str(count)}}
