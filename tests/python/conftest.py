"""Runs Python notebooks through kale-rs and through ipykernel. KALE_TEST_COMMAND names kale-rs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

IS_FULL = bool(os.environ.get("KALE_TEST_FULL"))
full = pytest.mark.skipif(not IS_FULL, reason="runs only under `scripts/test full`")
# In the order in which kale-rs prefers them.
FORMS = ("image/png", "image/jpeg", "image/svg+xml", "text/html", "text/markdown", "text/latex")


def cells_of(text):
    """Each line `--- TAG TAG` starts a cell."""
    parts = [part.partition("\n") for part in ("\n" + text).split("\n---")[1:]]
    return [(tags.split(), source) for tags, _, source in parts]


class Kernel:
    def __init__(self, folder):
        variables = os.environ | {"PYTHONHASHSEED": "0"}
        self.manager, self.client = start_new_kernel(cwd=folder, env=variables)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, cells):
        """What the cells print, and what they display."""
        printed, shown = [], []

        def collect(message):
            content = message["content"]
            if content.get("name") == "stdout":
                printed.append(content["text"])
            elif "data" in content:
                mime = next((it for it in FORMS if it in content["data"]), "text/plain")
                shown.append((mime, content["data"][mime].strip()))

        for tags, source in cells:
            if "skip" not in tags:
                reply = self.client.execute_interactive(source, output_hook=collect, timeout=600)
                assert reply["content"]["status"] == "ok", (source, reply["content"]["evalue"])
        return "".join(printed), shown


class Project:
    def __init__(self, folder):
        self.folder, self.variables = folder, {}
        self.command = os.environ["KALE_TEST_COMMAND"]
        folder.mkdir(exist_ok=True)

    def write(self, cells, **metadata):
        cells = cells_of(cells) if isinstance(cells, str) else cells
        code = [{"cell_type": "code", "metadata": {"tags": t}, "source": s} for t, s in cells]
        metadata.setdefault("kernelspec", {"name": "python3", "language": "python"})
        notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": metadata, "cells": code}
        (self.folder / "nb.ipynb").write_text(json.dumps(notebook))
        return self

    def kale(self, *arguments, status=0):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "KUBECONFIG": os.devnull} | self.variables
        command = [self.command, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == status, done.stderr
        self.messages = done.stderr
        return done.stdout

    def run(self, *arguments, notebook="nb.ipynb", status=0):
        self.record = json.loads(self.kale("run", notebook, "--json", *arguments, status=status))
        return self.record

    def results(self):
        """What the last run has printed and displayed, as `Kernel.run` gives it."""
        steps = self.record["steps"]
        outputs = sorted(
            (it for step in steps for it in step["outputs"]), key=lambda it: it["cell"]
        )
        return "".join(it["stdout"] for it in steps), [
            (it["mime"], it["data"].strip()) for it in outputs
        ]

    def printed(self, *arguments, **options):
        self.run(*arguments, **options)
        return self.results()[0]

    def cached(self, *arguments, **options):
        steps = self.run(*arguments, **options)["steps"]
        return [it["name"] for it in steps if it["status"] == "cached"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "it's my project")
