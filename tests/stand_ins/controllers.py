"""Runs stand-ins for the cluster's controllers: those that its file `stand-ins` names."""

import time
import traceback
from collections.abc import Callable

import admission
import cronworkflows
import kube
import mpijobs
import training
import trainjobs
import volumes
import workflows

CONTROLLERS: dict[str, list[tuple[str, str, Callable[[kube.Json], None]]]] = {
    "volumes": [
        ("v1", "PersistentVolumeClaim", volumes.provide),
        ("v1", "PersistentVolume", volumes.reclaim),
    ],
    "tfjobs": [("kubeflow.org/v1", "TFJob", training.reconcile)],
    "pytorchjobs": [("kubeflow.org/v1", "PyTorchJob", training.reconcile)],
    "mpijobs": [("kubeflow.org/v2beta1", "MPIJob", mpijobs.reconcile)],
    "mpijobs-v1": [("kubeflow.org/v1", "MPIJob", mpijobs.reconcile)],
    "trainjobs": [("trainer.kubeflow.org/v1alpha1", "TrainJob", trainjobs.reconcile)],
    "workflows": [
        ("argoproj.io/v1alpha1", "Workflow", workflows.reconcile),
        ("argoproj.io/v1alpha1", "CronWorkflow", cronworkflows.reconcile),
    ],
}


def main() -> None:
    admission.serve(trainjobs.faults)
    while True:
        time.sleep(0.5)
        names = (kube.RUN / "stand-ins").read_text().split()
        for api_version, kind, reconcile in (each for name in names for each in CONTROLLERS[name]):
            try:
                found = kube.items(api_version, kind)
            except (kube.ApiError, ConnectionError) as error:
                # Which kinds are served depends on the release.
                if getattr(error, "status", None) != 404:
                    print(f"cannot list each {kind}: {error}")
                continue
            for item in found:
                try:
                    if "deletionTimestamp" not in item["metadata"]:
                        reconcile(item)
                except Exception:  # One bad object must not stop the others.
                    print(kube.path_of(item), traceback.format_exc())


if __name__ == "__main__":
    main()
