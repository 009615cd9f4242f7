#!/usr/bin/env python3
"""Runs small notebooks through kale-rs, and compares each with its right result.

usage: run.py KALE_RS [FOLDER [NAME...]]

A case is NAME.ipynb with NAME.json, or NAME.rs in percent format whose `//=` lines hold TOML.
A folder called NAME is copied beside the notebook. The keys:

  stdout       what the cells print when run top to bottom
  args         more arguments for `kale-rs run`
  fails        the run must fail, and its messages must contain each of these
  says         the run must succeed, and its messages must contain each of these
  metrics      the run's metrics
  separate     every step must run in a process of its own
  joined       the groups of steps that must share a process; no other steps may
  independent  pairs of steps of which neither may wait for the other
  ordered      pairs of steps of which the second must wait for the first
  heavy        the case builds a large crate, so it runs only with KALE_TEST_FULL=1 or by name
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

GENERATED_NAMES = ["__kale", "__Kale", "src/main.rs", "CellError"]


def expectations(notebook):
    if notebook.suffix == ".ipynb":
        return json.loads(notebook.with_suffix(".json").read_text())
    lines = notebook.read_text().splitlines()
    return tomllib.loads("\n".join(line[4:] for line in lines if line.startswith("//=")))


def waits_for(plan, step):
    needs = next(s["needs"] for s in plan["steps"] if s["name"] == step)
    return set(needs).union(*(waits_for(plan, need) for need in needs))


def faults_of_run(done, expected):
    if (done.returncode != 0) != ("fails" in expected):
        yield f"exit status {done.returncode}:\n{done.stderr}"
        return
    for words in expected.get("fails", []) + expected.get("says", []):
        if words not in done.stderr:
            yield f"the messages lack {words!r}:\n{done.stderr}"
    if any(name in done.stderr for name in GENERATED_NAMES):
        yield f"the messages show generated code:\n{done.stderr}"
    run = json.loads(done.stdout)
    steps = run.get("steps", [])
    printed = "".join(step["stdout"] for step in steps)
    if printed != expected.get("stdout", ""):
        yield f"printed {printed!r}, not {expected.get('stdout', '')!r}"
    if "metrics" in expected and run["metrics"] != expected["metrics"]:
        yield f"the metrics are {run['metrics']}"
    if expected.get("separate") or "joined" in expected:
        groups = {frozenset([s["name"], *s["joined_with"]]) for s in steps if s["joined_with"]}
        if groups != {frozenset(group) for group in expected.get("joined", [])}:
            yield f"the joined steps are {[sorted(group) for group in groups]}"


def faults_of_plan(plan, expected):
    for a, b in expected.get("independent", []):
        if a in waits_for(plan, b) or b in waits_for(plan, a):
            yield f"{a} and {b} are not independent"
    for a, b in expected.get("ordered", []):
        if a not in waits_for(plan, b):
            yield f"{b} does not wait for {a}"


def faults(kale, notebook, expected):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(notebook, folder)
        if notebook.with_suffix("").is_dir():
            shutil.copytree(notebook.with_suffix(""), folder, dirs_exist_ok=True)

        def call(verb, *args):
            command = [kale, verb, notebook.name, "--json", *args]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3600)

        yield from faults_of_run(call("run", *expected.get("args", [])), expected)
        yield from faults_of_plan(json.loads(call("check").stdout), expected)


def main(kale, folder=Path(__file__).parent, *names):
    notebooks = sorted(n for n in Path(folder).iterdir() if n.suffix in (".ipynb", ".rs"))
    kale = str(Path(shutil.which(kale) or kale).resolve())
    passed = failed = 0
    for notebook in (n for n in notebooks if not names or n.stem in names):
        expected = expectations(notebook)
        if expected.get("heavy") and not names and not os.environ.get("KALE_TEST_FULL"):
            print(f"skipped: {notebook.stem} runs only in `scripts/test full`", flush=True)
            continue
        found = list(faults(kale, notebook, expected))
        for fault in found:
            print(f"{notebook.stem}: {fault}", flush=True)
        passed, failed = passed + (not found), failed + bool(found)
    print(f"{passed} cases passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
