"""The server extension, without a browser."""

import json

import pytest
from lab_server import KALE, REPOSITORY, ipynb, write

NOTEBOOK = ipynb(("pipeline-parameters", 'let text = "";'), ("step:a", 'println!("{text}");'))
REQUEST = {"text": NOTEBOOK, "parameters": {}, "engine": "local", "resume": False, "run": "1"}
REQUEST.update(settings={}, create=False)
ROUTES = ["check", "engines", "doctor", "run", "follow", "report", "cells"]
ROUTES += ["runs", "details", "output", "init", "settings-file"]


def events_of(server, stream):
    events, seen = [], 0
    while not events or events[-1]["event"] != "exit":
        _, answer = server.post(f"streams/{stream}/events", seen=seen)
        events, seen = events + answer["events"], answer["seen"]
    return events


@pytest.mark.parametrize("route", [*ROUTES, "streams/0/events", "streams/0/cancel", "downloads/0"])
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


def test_a_link_is_no_id_of_a_run(server):
    notebook = write(server.root / "linked/nb.ipynb", NOTEBOOK)
    notebook.with_name("away").symlink_to(server.home)
    status, answer = server.post("report", path="linked/nb.ipynb", run="away")
    assert (status, answer["message"]) == (400, "away is no id of a run")


def test_a_slow_search_for_the_last_run_gives_way_to_a_new_one(server):
    stand_in = f'#!/bin/sh\n[ "$1" = logs ] && exec sleep 600\nexec "{KALE}" "$@"\n'
    command = write(server.home / "stand-in", stand_in)
    command.chmod(0o755)
    kernel = server.kernels / "kale-rs/kernel.json"
    real = kernel.read_text()
    metadata = {"kale_rs": {"command": str(command)}}
    kernel.write_text(json.dumps({**json.loads(real), "metadata": metadata}))
    write(server.root / "search.ipynb", ipynb(("step:a", "let x = unknown;")))
    try:
        _, search = server.post("follow", path="search.ipynb")
        status, run = server.post("run", path="search.ipynb", **REQUEST)
    finally:
        kernel.write_text(real)
    assert status == 200 and run != search
    assert "`unknown`" in events_of(server, run["stream"])[-2]["run"]["diagnostics"][0]["message"]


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


def test_an_output_is_sent_once_and_only_with_jupyters_login(server):
    record = json.loads((REPOSITORY / "tests/support/failed_run.json").read_text())
    name, content = 'plots/"é"; 100%.html', "<script>" * 400_000
    file = {"name": name, "step": "train", "is_model": False, "bytes": 1, "key": "runs/1/file"}
    record.update(notebook="nb.ipynb", engine="local", remote=None, files=[file])
    folder = write(server.root / "sent/nb.ipynb", NOTEBOOK).parent / ".kale/runs/1"
    write(folder / "run.json", json.dumps(record))
    write(folder / "file", content)

    def fetch(output):
        _, started = server.post("output", path="sent/nb.ipynb", run="1", output=output)
        route = f"downloads/{started['ticket']}"
        while (answer := server.post(route)) == (200, {"ready": False}):
            pass
        return route, answer

    _, (status, answer) = fetch("--raw")
    assert status == 422 and "has no output `--raw`" in answer["message"]
    route, _ = fetch(f"train:{name}")
    assert server.get(route, token="wrong").status == 403
    with server.get(route) as sent:
        assert sent.read().decode() == content
        assert sent.headers["Content-Type"] == "application/octet-stream"
        assert sent.headers.get_filename() == '"é"; 100%.html'
        assert sent.headers.get_content_disposition() == "attachment"
    assert server.get(route).status == 410


def test_the_list_of_runs_is_sent_only_when_it_may_have_changed(server):
    record = json.loads((REPOSITORY / "tests/support/failed_run.json").read_text())
    record.update(notebook="nb.ipynb", status="running")
    runs = write(server.root / "listed/nb.ipynb", NOTEBOOK).parent / ".kale/runs"

    def ask(stamp):
        return server.post("runs", path="listed/nb.ipynb", stamp=stamp, limit=1, refresh=False)[1]

    empty = ask("")
    assert (empty["runs"], ask(empty["stamp"])) == ([], {"stamp": empty["stamp"]})
    for run in "12":
        write(runs / run / "run.json", json.dumps(record))
    listed = ask(empty["stamp"])
    assert (listed["total"], [run["status"] for run in listed["runs"]]) == (2, ["running"])


def test_the_settings_file_is_the_one_that_runs_read(server):
    write(server.root / "configured/deep/nb.ipynb", NOTEBOOK)
    above = write(server.root / "configured/kale.toml", "# mine")
    answer = server.post("settings-file", path="configured/deep/nb.ipynb")
    assert (answer, above.read_text()) == ((200, {"path": "configured/kale.toml"}), "# mine")
    above.unlink()
    above.symlink_to(write(server.home / "outside/kale.toml", ""))
    assert server.post("settings-file", path="configured/deep/nb.ipynb")[0] == 403
    settings = {"settings": {"yes": "1"}, "create": False}
    assert server.post("init", path="configured/deep/nb.ipynb", **settings)[0] == 400


def test_of_a_long_log_the_end_is_kept(server):
    record = {"version": 2, "id": "1", "pipeline": "p", "notebook": "long.ipynb", "engine": "local"}
    record.update(status="failed", started="2026-01-01T00:00:00Z", steps=[], errors=[])
    record.update(parameters={}, metrics={}, given=[], resumed=[], uses_jobs=False, reads_runs=False)
    lines = [{"event": "note", "text": f"{n} " + "x" * 100_000} for n in range(50)]
    folder = write(server.root / "log/long.ipynb", NOTEBOOK).parent
    write(folder / ".kale/runs/1/run.json", json.dumps(record))
    write(folder / ".kale/runs/1/events.jsonl", "".join(json.dumps(it) + "\n" for it in lines))
    _, answer = server.post("follow", path="log/long.ipynb")
    events_of(server, answer["stream"])
    events = events_of(server, answer["stream"])
    assert events[0]["event"] == "run" and events[1:-2] == lines[30:]
