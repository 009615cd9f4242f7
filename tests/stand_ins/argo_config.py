"""The configuration of the stand-in for Argo's controller, which may differ by namespace.

There is none unless annotations give one. `kale.test/kfp-version`, on a workflow or its namespace,
selects what that version of KFP installs. `kale.test/argo-config`, on the namespace, holds JSON
that is merged over that.
"""

import json

import kube
from kfp_versions import Version
from kube import Json

KFP_VERSION, OWN = "kale.test/kfp-version", "kale.test/argo-config"
HARDENED: Json = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
NON_ROOT: Json = {"runAsNonRoot": True, "runAsUser": 65532}


def of_kfp(version: Version) -> Json:
    """No version gives the executor resources."""
    config: Json = {}
    if version.is_hardened:
        config["executor"] = {"securityContext": HARDENED | NON_ROOT}
    if version.has_workflow_defaults:
        lifetimes = {f"secondsAfter{end}": 3600 for end in ("Completion", "Success", "Failure")}
        template = {"retryStrategy": {"limit": "2", "retryPolicy": "OnError"}}
        spec = {"ttlStrategy": lifetimes, "templateDefaults": template}
        config["workflowDefaults"] = {"spec": spec}
    return config


def config_of(workflow: Json) -> Json:
    annotations = kube.namespace_of(workflow)["metadata"].get("annotations", {})
    version = (annotations | workflow["metadata"].get("annotations", {})).get(KFP_VERSION)
    own = json.loads(annotations.get(OWN, "{}"))
    kube.require_known(own, "executor mainContainer workflowDefaults", "Argo's configuration")
    config: Json = kube.merged(of_kfp(Version(version)) if version else {}, own)
    return config
