"""Part of the stand-in for Kubeflow Pipelines: when a recurring run starts a run."""

import time
from datetime import UTC, datetime
from typing import Any

import cron
from kfp_versions import Version

Json = dict[str, Any]

# For each recurring run, the last start that it has made.
triggered: dict[str, float] = {}


def accepted(request: Json, version: Version) -> Json:
    """The recurring run as the server stores it. An invalid request is a ValueError."""
    if not request.get("display_name"):
        raise ValueError("Recurring run's name cannot be empty")
    if not 1 <= int(request.get("max_concurrency", 0)) <= 10:
        raise ValueError("Max concurrency of a recurring run must be at least 1 and at most 10")
    if len(request.get("description", "")) > 255 and not version.has_long_descriptions:
        raise ValueError("Data too long for column 'Description'")
    cron.of_kfp(request["trigger"]["cron_schedule"]["cron"])
    return request | mode(request.get("mode") == "ENABLE")


def mode(is_enabled: bool) -> Json:
    word = "ENABLE" if is_enabled else "DISABLE"
    return {"mode": word, "status": f"{word}D"}


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def is_due(recurring: Json, active_runs: int) -> bool:
    """Whether to start a run now. A missed start is made up however late, and the zone is UTC."""
    if recurring["status"] != "ENABLED" or active_runs >= int(recurring["max_concurrency"]):
        return False
    if not recurring.get("no_catchup"):
        raise ValueError("the stand-in does not implement catching up")
    trigger, key = recurring["trigger"]["cron_schedule"], recurring["recurring_run_id"]
    after = triggered.get(key, seconds(trigger.get("start_time", recurring["created_at"])))
    until = min(time.time(), seconds(trigger.get("end_time", "9999-01-01T00:00:00Z")))
    if due := cron.of_kfp(trigger["cron"]).last_due(after, until, UTC):
        triggered[key] = due
    return bool(due)


def run_of(recurring: Json) -> Json:
    copied = """recurring_run_id experiment_id pipeline_version_reference runtime_config
        service_account display_name"""
    return {key: recurring[key] for key in copied.split() if key in recurring}
