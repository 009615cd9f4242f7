"""A stand-in for Argo's cron controller.

The namespace's annotation `kale.test/argo-version` selects 3.5, 3.7 or, by default, 4. Like the real
controller, this one says nothing about a CronWorkflow that it cannot use.
"""

import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import cron
import kube
from kube import Json
from workflows import ENDED, LABEL, SPEC_FIELDS

LAST_USED = "cronworkflows.argoproj.io/last-used-schedule"
READ_FIELDS = {"3.5": ["schedule"], "3.7": ["schedule", "schedules"], "4": ["schedules"]}
FIELDS = """workflowSpec workflowMetadata schedule schedules timezone suspend concurrencyPolicy
    startingDeadlineSeconds successfulJobsHistoryLimit failedJobsHistoryLimit"""
LONGEST_NAME = 52

# When each CronWorkflow was last looked at.
checked: dict[str, float] = {}


def expression_of(item: Json) -> str:
    spec, annotations = item["spec"], kube.namespace_of(item)["metadata"].get("annotations", {})
    fields = READ_FIELDS[annotations.get("kale.test/argo-version", "4")]
    # No expression is an error, and so are both fields. The stand-in implements only one entry.
    [given] = [spec[field] for field in fields if field in spec]
    [text] = given if isinstance(given, list) else [given]
    return str(text)


def reconcile(item: Json) -> None:
    spec, metadata, now = item["spec"], item["metadata"], time.time()
    since, checked[metadata["uid"]] = checked.get(metadata["uid"], now), now
    kube.require_known(spec, FIELDS, "a CronWorkflow")
    kube.require_known(spec["workflowSpec"], SPEC_FIELDS, "a Workflow")
    try:
        text = expression_of(item)
        times, zone = cron.of_argo(text), ZoneInfo(spec.get("timezone", "UTC"))
    except (ValueError, KeyError):
        return
    if len(metadata["name"]) > LONGEST_NAME:
        return
    owned = list(kube.owned(item, "Workflow", item["apiVersion"]).values())
    enforce_history_limits(spec, owned)

    used, due = f"CRON_TZ={zone} {text}", times.last_due(since, now, zone)
    last = item.get("status", {}).get("lastScheduledTime")
    if metadata.get("annotations", {}).get(LAST_USED) != used:
        if due:
            annotated = {"metadata": {"annotations": {LAST_USED: used}}}
            kube.request("PATCH", kube.path_of(item), annotated)
    elif last and not due:
        earliest = now - spec.get("startingDeadlineSeconds", 0)
        due = times.last_due(max(datetime.fromisoformat(last).timestamp(), earliest), now, zone)
    is_active = any(it.get("status", {}).get("phase") not in ENDED for it in owned)
    is_blocked = {"Allow": False, "Forbid": is_active}[spec.get("concurrencyPolicy", "Allow")]
    if due and not spec.get("suspend") and not is_blocked:
        submit(item, due)


def submit(item: Json, due: int) -> None:
    spec, name = item["spec"], item["metadata"]["name"]
    labels = {f"{LABEL}cron-workflow": name} | spec.get("workflowMetadata", {}).get("labels", {})
    body = {"spec": spec["workflowSpec"]}
    kube.ensure(item["apiVersion"], "Workflow", f"{name}-{due}", body, item, labels)
    status = {"lastScheduledTime": datetime.fromtimestamp(due, UTC).isoformat()}
    kube.request("PATCH", kube.path_of(item), {"status": status})


def enforce_history_limits(spec: Json, owned: list[Json]) -> None:
    for field, default, phases in [
        ("successfulJobsHistoryLimit", 3, ["Succeeded"]),
        ("failedJobsHistoryLimit", 1, ["Failed", "Error"]),
    ]:
        ended = [it for it in owned if it.get("status", {}).get("phase") in phases]
        ended.sort(key=lambda it: it["status"]["finishedAt"], reverse=True)
        for workflow in ended[spec.get(field, default) :]:
            kube.delete(workflow)
