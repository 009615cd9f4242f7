"""Part of the stand-in for Kubeflow Pipelines: what its compiler and its driver put in a pod."""

import re
from collections.abc import Callable

import kube
from argo_config import HARDENED, NON_ROOT
from argo_pods import HELPER
from kfp_versions import TERM, Version
from kube import Json

IMPLEMENTED = """podMetadata secretAsEnv secretAsVolume configMapAsEnv configMapAsVolume pvcMount
    imagePullSecret imagePullPolicy activeDeadlineSeconds nodeSelector tolerations fieldPathAsEnv
    emptyDirMounts nodeAffinity securityContext"""
SCRATCH = {"kfp-launcher": "/kfp-launcher"} | {
    f"{folder.replace('.', 'dot-')}-scratch": f"/{folder}"
    for folder in ("gcs", "s3", "minio", ".local", ".cache", ".config")
}
SECCOMP = {"seccompProfile": HARDENED["seccompProfile"]}


def own_container(version: Version, memory: str) -> Json:
    """One of KFP's own image, whose user is not root."""
    context = HARDENED | NON_ROOT if version.is_hardened else {}
    # The real request of 100m would fill the test cluster's small nodes.
    resources = {"requests": {"cpu": "10m"}, "limits": {"cpu": "500m", "memory": memory}}
    return HELPER | {"resources": resources, "securityContext": context}


def crashing_driver(version: Version) -> Json:
    panic = "panic: runtime error: invalid memory address or nil pointer dereference"
    command = ["sh", "-c", f"echo '{panic}' >&2; exit 2"]
    return {"container": own_container(version, "512Mi") | {"command": command}}


def template(
    version: Version, given: Json, settings: Json, claim_of: Callable[[Json], str]
) -> Json:
    """The Argo template of a task whose container is `given`, less its name and arguments."""
    settings = version.applied(settings)
    kube.require_known(settings, IMPLEMENTED, "a task's Kubernetes settings")
    mounted = volumes(settings, claim_of)
    container = {
        "image": given["image"],
        "command": given["command"],
        "env": [*given.get("env", []), *variables(settings)],
        "volumeMounts": [mount for mount, _ in mounted],
        "resources": resources(given.get("resources", {})),
    }
    if "imagePullPolicy" in settings:
        container["imagePullPolicy"] = settings["imagePullPolicy"]
    metadata = {"annotations": {"sidecar.istio.io/inject": "false"}}
    result = {
        "container": container,
        "initContainers": [own_container(version, "128Mi") | {"name": "kfp-launcher"}],
        "volumes": list({it["name"]: {"name": it["name"]} | of for it, of in mounted}.values()),
        "metadata": kube.merged(metadata, settings.get("podMetadata", {})),
    }
    if version.is_hardened:
        # This hides the workflow's `runAsNonRoot`, so only the task's own setting gives one.
        result["securityContext"] = SECCOMP
        container["securityContext"] = HARDENED | {
            key: value if isinstance(value, bool) else int(value)
            for key, value in settings.get("securityContext", {}).items()
        }
    return result


def patch(version: Version, settings: Json) -> Json:
    """The part of the driver's `podSpecPatch` that is not about the container."""
    settings = version.applied(settings)
    spec: Json = {}
    if selector := settings.get("nodeSelector"):
        kube.require_known(selector, "labels", "nodeSelector")
        spec["nodeSelector"] = selector["labels"]
    if secrets := settings.get("imagePullSecret"):
        spec["imagePullSecrets"] = [{"name": each["secretName"]} for each in secrets]
    if seconds := int(settings.get("activeDeadlineSeconds", 0)):
        spec["activeDeadlineSeconds"] = seconds
    for toleration in settings.get("tolerations", []):
        kube.require_known(toleration, "key operator value effect tolerationSeconds", "tolerations")
        seconds_of = {key: int(it) for key, it in toleration.items() if key.endswith("Seconds")}
        spec.setdefault("tolerations", []).append(toleration | seconds_of)
    if terms := settings.get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": node_affinity(terms)}
    return spec


def node_affinity(terms: list[Json]) -> Json:
    required, preferred = [], []
    for term in terms:
        kube.require_known(term, TERM, "nodeAffinity")
        matches = {key: value for key, value in term.items() if key != "weight"}
        if "weight" in term:
            preferred.append({"weight": term["weight"], "preference": matches})
        else:
            required.append(matches)
    affinity: Json = {}
    if required:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": required}
    if preferred:
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = preferred
    return affinity


def resources(given: Json) -> Json:
    """A task gets none that it does not ask for."""
    result: Json = {"limits": {}, "requests": {}}
    for field, amount in given.items():
        if found := re.fullmatch("resource(Cpu|Memory)(Limit|Request)", field):
            result[f"{found[2].lower()}s"][found[1].lower()] = amount
    return result


def variables(settings: Json) -> list[Json]:
    fields = {"KFP_POD_NAME": "metadata.name", "KFP_POD_UID": "metadata.uid"}
    fields |= {each["name"]: each["fieldPath"] for each in settings.get("fieldPathAsEnv", [])}
    sources: Json = {name: {"fieldRef": {"fieldPath": path}} for name, path in fields.items()}
    for kind in ("secret", "configMap"):
        for source in settings.get(f"{kind}AsEnv", []):
            optional = {"optional": True} if source.get("optional") else {}
            for entry in source["keyToEnv"]:
                reference = {"name": source[f"{kind}Name"], "key": entry[f"{kind}Key"]}
                sources[entry["envVar"]] = {f"{kind}KeyRef": reference | optional}
    return [{"name": name, "valueFrom": source} for name, source in sources.items()]


def volumes(settings: Json, claim_of: Callable[[Json], str]) -> list[tuple[Json, Json]]:
    """Each mount with its volume's source. KFP has no way to give them an `fsGroup`."""

    def only(item: Json, *keys: str) -> Json:
        return {key: item[key] for key in keys if key in item}

    found: list[tuple[Json, Json]] = [
        ({"name": name, "mountPath": path}, {"emptyDir": {}}) for name, path in SCRATCH.items()
    ]
    for each in settings.get("pvcMount", []):
        mount = {"name": claim_of(each)} | only(each, "mountPath", "subPath")
        found.append((mount, {"persistentVolumeClaim": {"claimName": mount["name"]}}))
    for each in settings.get("emptyDirMounts", []):
        mount = {"name": each["volumeName"]} | only(each, "mountPath")
        found.append((mount, {"emptyDir": only(each, "medium", "sizeLimit")}))
    for kind, key in (("secret", "secretName"), ("configMap", "name")):
        for each in settings.get(f"{kind}AsVolume", []):
            mount = {"name": each[f"{kind}Name"]} | only(each, "mountPath")
            found.append((mount, {kind: {key: mount["name"]} | only(each, "optional")}))
    return found
