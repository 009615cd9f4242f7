"""A stand-in for a team's gateway, in front of MLflow's real application and tracking store.

The first argument is JSON with `folder`, `address` and optionally `file_store`, and `tls`, the
paths of a certificate and its key. The script prints its URL. Each line of standard input is JSON
that changes options, and is answered with all runs. The server ends with its standard input.

- `authorization`: the header that the gateway requires.
- `host`: the host name that the gateway passes on.
- `mode`: `up`; `closed`, which refuses connections; `silent`; `limited`, which answers every
  fourth request with 429; `lossy`, which loses the first answer to each change; or `racing`, which
  holds a request to create a run until a second one arrives.
- `call`: the name and the arguments of a method of the tracking store.
"""

import contextlib
import hashlib
import io
import itertools
import json
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

OPTIONS: dict[str, Any] = json.loads(sys.argv[1])
FOLDER = Path(OPTIONS["folder"])
BACKEND = FOLDER.joinpath("runs").as_uri()
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    # `mlflow server` passes its options to its workers in these variables.
    "_MLFLOW_SERVER_FILE_STORE": BACKEND if OPTIONS.get("file_store") else f"sqlite:///{FOLDER}/db",
    "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
    "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(FOLDER / "artifacts"),
    "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
}

logging.disable(logging.WARNING)
warnings.showwarning = lambda *_, **__: None

from mlflow.entities import ViewType  # noqa: E402
from mlflow.server import app, handlers  # noqa: E402
from werkzeug.serving import make_server  # noqa: E402

STORE = handlers._get_tracking_store()
REQUESTS, CREATIONS = itertools.count(), threading.Barrier(2)
CHANGES: set[tuple[str, bytes]] = set()
Respond = Callable[..., object]


def gateway(request: dict[str, Any], respond: Respond) -> Iterable[bytes]:
    def refuse(status: str) -> list[bytes]:
        respond(status, [("Retry-After", "0")])
        return [b"from the gateway"]

    mode, path = OPTIONS.get("mode"), request["PATH_INFO"]
    body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
    request["wsgi.input"] = io.BytesIO(body)
    request["HTTP_HOST"] = OPTIONS.get("host", request["HTTP_HOST"])
    if mode == "silent":
        threading.Event().wait()
    if OPTIONS.get("authorization") != request.get("HTTP_AUTHORIZATION"):
        return refuse("401 Unauthorized")
    if mode == "limited" and next(REQUESTS) % 4 == 0:
        return refuse("429 Too Many Requests")
    if mode == "racing" and path.endswith("/runs/create"):
        with contextlib.suppress(threading.BrokenBarrierError):
            CREATIONS.wait(timeout=20)
            CREATIONS.abort()
    is_change = request["REQUEST_METHOD"] != "GET" and not path.endswith("/search")
    if mode == "lossy" and is_change and (path, body) not in CHANGES:
        CHANGES.add((path, body))
        list(app(request, lambda *_: None))
        return refuse("502 Bad Gateway")
    answer: Iterable[bytes] = app(request, respond)
    return answer


def described(run: Any, experiment: str) -> dict[str, Any]:
    info = run.info
    root = FOLDER / info.artifact_uri.replace("mlflow-artifacts:", "artifacts")
    files = [file for file in root.rglob("*") if file.is_file()]
    return {
        "experiment": experiment,
        "id": info.run_id,
        "name": info.run_name,
        "status": info.status,
        "has_ended": (info.end_time or 0) >= info.start_time,
        "params": run.data.params,
        "tags": run.data.tags,
        "metrics": {key: history(info.run_id, key) for key in run.data.metrics},
        "artifacts": {
            str(file.relative_to(root)): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in files
        },
    }


def history(run_id: str, key: str) -> list[tuple[int, float | None]]:
    points = sorted(STORE.get_metric_history(run_id, key), key=lambda point: point.step)
    return [(point.step, point.value if point.value == point.value else None) for point in points]


def all_runs() -> list[dict[str, Any]]:
    return [
        described(run, experiment.name)
        for experiment in STORE.search_experiments()
        for run in STORE.search_runs([experiment.experiment_id], "", ViewType.ACTIVE_ONLY)
    ]


def listen(port: int) -> Any:
    tls = tuple(OPTIONS["tls"]) if "tls" in OPTIONS else None
    server = make_server(OPTIONS["address"], port, gateway, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    server = listen(0)
    port = server.port
    print(f"http{'s' if 'tls' in OPTIONS else ''}://{OPTIONS['address']}:{port}", flush=True)
    for line in sys.stdin:
        OPTIONS.update(json.loads(line))
        if call := OPTIONS.pop("call", None):
            getattr(STORE, call[0])(*call[1:])
        if server and OPTIONS.get("mode") == "closed":
            server.shutdown()
            server.server_close()
            server = None
        elif not server and OPTIONS.get("mode") != "closed":
            server = listen(port)
        print(json.dumps(all_runs()), flush=True)


main()
