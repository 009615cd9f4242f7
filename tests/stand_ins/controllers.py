"""Runs stand-ins for the cluster's controllers: controllers.py [volumes] [tfjobs] [workflows]."""

import sys
import time
import traceback
from collections.abc import Callable

import kube
import tfjobs
import volumes
import workflows

CONTROLLERS: dict[str, list[tuple[str, str, Callable[[kube.Json], None]]]] = {
    "volumes": [
        ("v1", "PersistentVolumeClaim", volumes.provide),
        ("v1", "PersistentVolume", volumes.reclaim),
    ],
    "tfjobs": [("kubeflow.org/v1", "TFJob", tfjobs.reconcile)],
    "workflows": [("argoproj.io/v1alpha1", "Workflow", workflows.reconcile)],
}


def main(names: list[str]) -> None:
    while True:
        time.sleep(0.5)
        for api_version, kind, reconcile in (each for name in names for each in CONTROLLERS[name]):
            try:
                found = kube.items(api_version, kind)
            except (kube.ApiError, ConnectionError) as error:
                print(f"cannot list each {kind}: {error}")
                continue
            for item in found:
                try:
                    if "deletionTimestamp" not in item["metadata"]:
                        reconcile(item)
                except Exception:  # One bad object must not stop the others.
                    print(kube.path_of(item), traceback.format_exc())


if __name__ == "__main__":
    main(sys.argv[1:])
