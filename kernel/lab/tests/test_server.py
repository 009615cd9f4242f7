"""The server extension, without a browser."""

import json

import pytest
from lab_server import ipynb, write

NOTEBOOK = ipynb(("pipeline-parameters", 'let text = "";'), ("step:a", 'println!("{text}");'))
REQUEST = {"text": NOTEBOOK, "parameters": {}, "engine": "local", "resume": False, "run": "1"}
ROUTES = ["check", "doctor", "run", "follow", "report"]


def events_of(server, stream):
    events, seen = [], 0
    while not events or events[-1]["event"] != "exit":
        _, answer = server.post(f"streams/{stream}/events", seen=seen)
        events, seen = events + answer["events"], answer["seen"]
    return events


@pytest.mark.parametrize("route", [*ROUTES, "streams/0/events", "streams/0/cancel"])
def test_every_route_needs_jupyters_login(server, route):
    write(server.root / "login.ipynb", NOTEBOOK)
    assert server.post(route, token="wrong", path="login.ipynb", **REQUEST)[0] == 403


@pytest.mark.parametrize("route", ROUTES)
def test_only_notebooks_within_the_root_are_opened(server, route):
    outside = write(server.home / "outside/nb.ipynb", NOTEBOOK)
    folder = write(server.root / route / ".hidden/nb.ipynb", NOTEBOOK).parents[1]
    write(folder / "nb.txt", NOTEBOOK)
    (folder / "link.ipynb").symlink_to(outside)
    (folder / "away").symlink_to(outside.parent)
    within = ["link.ipynb", "away/nb.ipynb", ".hidden/nb.ipynb", "nb.txt", "none.ipynb", "\0", ""]
    for path in ["../outside/nb.ipynb", str(outside), *(f"{route}/{name}" for name in within)]:
        status, answer = server.post(route, path=path, **REQUEST)
        assert (status, answer["message"][:20]) == (404, "there is no notebook"), path


def test_a_malformed_request_is_explained(server):
    write(server.root / "bad.ipynb", NOTEBOOK)
    status, answer = server.post("check", path="bad.ipynb", text=1)
    assert (status, answer["message"]) == (400, "the request needs `text`, of the type str")
    status, answer = server.post("doctor", path="bad.ipynb", engine="100%s")
    assert status == 422 and "100%s" in answer["message"]


def test_names_and_values_stay_text(server):
    name, text = "--help $(echo a) 100%.ipynb", "--on=kfp `echo b`; $HOME 'é\""
    write(server.root / name, NOTEBOOK)
    _, answer = server.post("run", path=name, **{**REQUEST, "parameters": {"text": text}})
    told = events_of(server, answer["stream"])
    _, answer = server.post("follow", path=name)
    for events in (told, events_of(server, answer["stream"])):
        assert [event["text"] for event in events if event["event"] == "printed"] == [text + "\n"]
        assert events[-2]["run"]["status"] == "succeeded"


def test_of_a_long_log_the_end_is_kept(server):
    record = {"version": 1, "id": "1", "pipeline": "p", "notebook": "long.ipynb", "engine": "local"}
    record.update(status="failed", started="2026-01-01T00:00:00Z", steps=[], errors=[])
    record.update(parameters={}, metrics={})
    lines = [{"event": "note", "text": f"{n} " + "x" * 100_000} for n in range(50)]
    folder = write(server.root / "log/long.ipynb", NOTEBOOK).parent
    write(folder / ".kale/runs/1/run.json", json.dumps(record))
    write(folder / ".kale/runs/1/events.jsonl", "".join(json.dumps(it) + "\n" for it in lines))
    _, answer = server.post("follow", path="log/long.ipynb")
    events_of(server, answer["stream"])
    events = events_of(server, answer["stream"])
    assert events[0]["event"] == "run" and events[1:-2] == lines[30:]
