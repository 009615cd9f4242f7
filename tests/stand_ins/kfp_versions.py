"""How the versions of KFP differ, going by their sources."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

VERSIONS = ("2.4.1", "2.5.0", "2.15.0", "2.16.0", "2.17.0")
DEFAULT = "2.16.0"

TERM = "matchExpressions matchFields weight"
# The fields of each of a task's Kubernetes settings. `NAME>N` came with the version 2.N.
SETTINGS = {
    "podMetadata": "labels annotations",
    "secretAsEnv": "secretName keyToEnv secretNameParameter>5 optional>15",
    "secretAsVolume": "secretName mountPath optional secretNameParameter>5",
    "configMapAsEnv": "configMapName keyToEnv configMapNameParameter>5 optional>15",
    "configMapAsVolume": "configMapName mountPath optional configMapNameParameter>5",
    "pvcMount": """constant taskOutputParameter componentInputParameter mountPath
        pvcNameParameter>5 subPath>16""",
    "imagePullSecret": "secretName secretNameParameter>5",
    "imagePullPolicy": "",
    "activeDeadlineSeconds": "",
    "nodeSelector": "labels nodeSelectorJson>5",
    "tolerations": "key operator value effect tolerationSeconds tolerationJson>5",
    "fieldPathAsEnv": "name fieldPath",
    "emptyDirMounts": "volumeName mountPath medium sizeLimit",
    "enabledSharedMemory": "volumeName size",
    "genericEphemeralVolume": """volumeName mountPath accessModes size defaultStorageClass
        storageClassName metadata""",
    "nodeAffinity": f"{TERM} nodeAffinityJson>15",
    "podAffinity": """matchPodExpressions matchPodLabels topologyKey namespaces weight anti
        matchNamespaceExpressions matchNamespaceLabels""",
    "securityContext>16": "runAsUser runAsGroup runAsNonRoot",
}
PIPELINE_CONFIG = {
    4: "",
    5: "semaphoreKey mutexName resourceTtl",
    15: "resourceTtl workspace",
    16: "resourceTtl workspace",
    17: """resourceTtlOnCompletion resourceTtlOnSuccess resourceTtlOnFailure workspace
        activeDeadlineSeconds""",
}


class Version:
    def __init__(self, name: str) -> None:
        if name not in VERSIONS:
            raise ValueError(f"the stand-in imitates only the versions {', '.join(VERSIONS)}")
        self.name, self.minor = name, int(name.split(".")[1])
        self.knows_run_id = self.minor >= 5
        self.finds_producers_by_key = self.minor >= 14
        self.retries_nested_tasks = self.minor >= 15
        self.applies_node_affinity = self.minor >= 15
        self.refuses_unknown_settings = self.minor >= 15
        self.has_long_descriptions = self.minor >= 15
        self.can_orphan_workflows = self.minor >= 16
        self.is_hardened = self.minor >= 16
        self.has_workflow_defaults = self.minor >= 17

    def health(self) -> Json:
        """Earlier releases' images were built without their tag and commit."""
        tag, commit = (self.name, "0" * 40) if self.minor >= 16 else ("unknown", "unknown")
        store = {"pipeline_store": "database"} if self.minor >= 15 else {}
        return {"commit_sha": commit, "tag_name": tag} | store

    def platform(self, documents: list[Json]) -> Json:
        """A document with a field that the server does not know is dropped whole, in silence."""
        platform: Json = documents[1]["platforms"]["kubernetes"] if documents[1:] else {}
        is_known = set(platform) <= {"deploymentSpec", "platform", "config", "pipelineConfig"}
        config = set(platform.get("pipelineConfig", {}))
        return platform if is_known and config <= set(PIPELINE_CONFIG[self.minor].split()) else {}

    def executors(self, documents: list[Json]) -> dict[str, Json]:
        deployment = self.platform(documents).get("deploymentSpec", {})
        executors: dict[str, Json] = deployment.get("executors", {})
        return executors

    def unknown_fields(self, settings: Json) -> Iterator[str]:
        known = {name: fields for key, fields in SETTINGS.items() for name in self.names(key)}
        for key, value in settings.items():
            if key not in known:
                yield key
                continue
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    yield from sorted(set(item) - self.names(known[key]))

    def applied(self, settings: Json) -> Json:
        """What reaches the pod. No version applies `podAffinity` or `enabledSharedMemory`."""
        ignored = {"podAffinity", "enabledSharedMemory"}
        if not self.applies_node_affinity:
            ignored.add("nodeAffinity")
        # The driver skips an unknown field, but the compiler, which adds the metadata, gives up.
        if unknown := set(self.unknown_fields(settings)):
            ignored |= unknown | {"podMetadata"}

        def known(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: it for key, it in value.items() if key not in unknown}
            return [known(item) for item in value] if isinstance(value, list) else value

        return {key: known(value) for key, value in settings.items() if key not in ignored}

    def names(self, fields: str) -> set[str]:
        parts = (field.partition(">") for field in fields.split())
        return {name for name, _, since in parts if self.minor >= int(since or 0)}
