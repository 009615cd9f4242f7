"""A stand-in for two storage drivers. Each claim gets a folder of this machine.

The class "shared" is like NFS: every node can mount a volume, and everybody can write to it.
The class "local" is like a cloud's disk: a volume is made for the node of its first pod, takes one
node at a time, and belongs to root unless the pod has an `fsGroup`. Unlike such a disk, it cannot
move to another node, so the scheduler sends each later pod to the same one.
"""

import shutil
from pathlib import Path

import kube
from kube import Json

CLASSES = ("shared", "local")
SELECTED_NODE = "volume.kubernetes.io/selected-node"
MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}


def provide(claim: Json) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    folder = kube.RUN / "volumes" / f"pvc-{metadata['uid']}"
    node = metadata.get("annotations", {}).get(SELECTED_NODE)
    if spec.get("storageClassName") not in CLASSES or spec.get("volumeName"):
        return
    if spec["storageClassName"] == "shared":
        create(claim, folder, 0o777, {"hostPath": {"path": str(folder)}})
    elif node and MANY_NODES & set(spec["accessModes"]):
        refuse(claim)
    elif node:
        on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}}
        # The kubelet applies `fsGroup` to a `local` volume, and not to a `hostPath`.
        create(claim, folder, 0o755, {"local": {"path": str(folder)}, "nodeAffinity": affinity})


def create(claim: Json, folder: Path, mode: int, source: Json) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    if not folder.exists():
        folder.mkdir()
        folder.chmod(mode)
    volume = {
        "storageClassName": spec["storageClassName"],
        "accessModes": spec["accessModes"],
        "capacity": spec["resources"]["requests"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
    }
    try:
        kube.create("PersistentVolume", {"name": folder.name}, volume | source)
    except kube.ApiError as error:
        if error.status != 409:
            raise


def refuse(claim: Json) -> None:
    metadata = claim["metadata"]
    subject = {key: metadata[key] for key in ("namespace", "name", "uid")}
    event = {
        "involvedObject": subject | {"apiVersion": "v1", "kind": "PersistentVolumeClaim"},
        "type": "Warning",
        "reason": "ProvisioningFailed",
        "message": 'failed to provision volume with StorageClass "local": rpc error: '
        "code = InvalidArgument desc = Volume capabilities not supported",
        "source": {"component": "kale.test/stand-in"},
        "count": 1,
        "firstTimestamp": kube.now(),
        "lastTimestamp": kube.now(),
    }
    kube.ensure("v1", "Event", f"{metadata['name']}.{metadata['uid'][:8]}", event, claim)


def reclaim(volume: Json) -> None:
    is_ours = volume["spec"].get("storageClassName") in CLASSES
    if is_ours and volume["status"]["phase"] == "Released":
        shutil.rmtree(kube.RUN / "volumes" / volume["metadata"]["name"], ignore_errors=True)
        kube.delete(volume)
