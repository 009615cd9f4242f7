"""The little of a Kubernetes client that the stand-ins need, for the test cluster only."""

import copy
import http.client
import json
import os
import ssl
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

RUN = Path(os.environ["KALE_CLUSTER_DIR"], "run")
API_SERVER = "10.244.0.1:6443"

_tls = ssl.create_default_context(cafile=RUN / "ca.crt")
_tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
_tls.load_cert_chain(RUN / "admin.crt", RUN / "admin.key")
_thread = threading.local()

# The lists that a strategic merge joins, each with the field that identifies an item.
MERGE_KEYS = dict.fromkeys(
    "containers initContainers volumes env imagePullSecrets schedulingGates replicatedJobs".split(),
    "name",
) | {"volumeMounts": "mountPath", "topologySpreadConstraints": "topologyKey"}


class ApiError(Exception):
    """A request that the API server refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def request(method: str, path: str, body: Json | None = None) -> Json:
    if getattr(_thread, "connection", None) is None:
        _thread.connection = http.client.HTTPSConnection(API_SERVER, context=_tls, timeout=60)
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    try:
        _thread.connection.request(method, path, body and json.dumps(body), {"Content-Type": kind})
        response = _thread.connection.getresponse()
        text = response.read()
        # A group that is not served answers in plain text.
        answer: Json = json.loads(text) if response.status != 404 else {"message": text.decode()}
    except (OSError, ValueError, http.client.HTTPException) as error:
        _thread.connection = None
        raise ConnectionError(error) from error
    if response.status >= 400:
        raise ApiError(response.status, answer.get("message", ""))
    return answer


def collection(api_version: str, kind: str, namespace: str | None = None) -> str:
    root = "/apis" if "/" in api_version else "/api"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}/{api_version}{scope}/{kind.lower()}s"


def path_of(item: Json) -> str:
    metadata = item["metadata"]
    parent = collection(item["apiVersion"], item["kind"], metadata.get("namespace"))
    return f"{parent}/{metadata['name']}"


def items(
    api_version: str, kind: str, namespace: str | None = None, labels: str = ""
) -> list[Json]:
    found = request("GET", f"{collection(api_version, kind, namespace)}?labelSelector={labels}")
    return [{"apiVersion": api_version, "kind": kind, **item} for item in found["items"]]


def owned(owner: Json, kind: str, api_version: str = "v1") -> dict[str, Json]:
    """The objects of one kind that `owner` owns, by name."""
    return {
        item["metadata"]["name"]: item
        for item in items(api_version, kind, owner["metadata"]["namespace"])
        if any(
            reference["uid"] == owner["metadata"]["uid"]
            for reference in item["metadata"].get("ownerReferences", [])
        )
    }


def namespace_of(item: Json) -> Json:
    return request("GET", f"/api/v1/namespaces/{item['metadata']['namespace']}")


def is_restricted(item: Json) -> bool:
    """Whether the namespace of `item` enforces Pod Security `restricted`."""
    labels: dict[str, str] = namespace_of(item)["metadata"]["labels"]
    return labels.get("pod-security.kubernetes.io/enforce") == "restricted"


def create(
    kind: str, metadata: Json, spec: Json, owner: Json | None = None, dry_run: bool = False
) -> Json:
    """Creates a core object, in the namespace of its owner if it has one."""
    return _post("v1", kind, metadata, {"spec": spec}, owner, "&dryRun=All" if dry_run else "")


def ensure(
    api_version: str, kind: str, name: str, body: Json, owner: Json, labels: Json | None = None
) -> None:
    """Creates an object for `owner`, unless there is one."""
    try:
        _post(api_version, kind, {"name": name, "labels": labels}, body, owner)
    except ApiError as error:
        if error.status != 409:
            raise


def _post(
    api_version: str, kind: str, metadata: Json, body: Json, owner: Json | None, query: str = ""
) -> Json:
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata = metadata | {
            "namespace": owner["metadata"]["namespace"],
            "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
        }
    item = {"apiVersion": api_version, "kind": kind, "metadata": metadata} | body
    path = collection(api_version, kind, metadata.get("namespace"))
    return request("POST", f"{path}?fieldValidation=Strict{query}", item)


def review(api_version: str, kind: str, spec: Json) -> Json:
    """The API server's verdict on a token or an access."""
    status: Json = _post(api_version, kind, {}, {"spec": spec}, None)["status"]
    return status


def delete(item: Json) -> None:
    try:
        request("DELETE", path_of(item))
    except ApiError as error:
        if error.status != 404:
            raise


def stop(pod: Json) -> None:
    """Makes the kubelet end a pod's containers, and keeps the pod."""
    if pod["status"].get("startTime"):
        request("PATCH", path_of(pod), {"spec": {"activeDeadlineSeconds": 1}})
    else:
        delete(pod)


def merged(target: Any, patch: Any, field: str = "") -> Any:
    """A strategic merge without its directives."""
    if isinstance(patch, dict):
        target = target if isinstance(target, dict) else {}
        joined = target | {key: merged(target.get(key), it, key) for key, it in patch.items()}
        return {key: value for key, value in joined.items() if value is not None}
    if isinstance(target, list) and isinstance(patch, list) and field in MERGE_KEYS:
        old, new = ({it[MERGE_KEYS[field]]: it for it in each} for each in (target, patch))
        return list(merged(old, new).values())
    return copy.deepcopy(patch)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_since(time: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()


def require_known(item: Json, known: str, what: str) -> None:
    """A stand-in that ignored a field would pass a test that the real thing might fail."""
    if unknown := sorted(set(item) - set(known.split())):
        raise ValueError(f"the stand-in does not implement {', '.join(unknown)} of {what}")
