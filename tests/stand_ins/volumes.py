"""A stand-in for a storage driver: each claim of the class "shared" gets a folder on the node."""

import shutil

import kube
from kube import Json

CLASS = "shared"


def provide(claim: Json) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    folder = kube.RUN / "volumes" / f"pvc-{metadata['uid']}"
    if spec.get("storageClassName") != CLASS or spec.get("volumeName"):
        return
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    volume = {
        "storageClassName": CLASS,
        "accessModes": spec["accessModes"],
        "capacity": spec["resources"]["requests"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "hostPath": {"path": str(folder)},
    }
    try:
        kube.create("PersistentVolume", {"name": folder.name}, volume)
    except kube.ApiError as error:
        if error.status != 409:
            raise


def reclaim(volume: Json) -> None:
    if volume["spec"].get("storageClassName") == CLASS and volume["status"]["phase"] == "Released":
        shutil.rmtree(kube.RUN / "volumes" / volume["metadata"]["name"], ignore_errors=True)
        kube.delete(volume)
