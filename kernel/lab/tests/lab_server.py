"""A real Jupyter server with the panel, under a base URL, isolated from the user's settings."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[3]
KALE = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")) / "debug/kale-rs"
BASE_URL = "/notebook/team/rust/"
# A timeout in seconds, long enough for a first build on a busy machine.
TIMEOUT = 1800
full = pytest.mark.skipif(
    not os.environ.get("KALE_TEST_FULL"), reason="a long test of the panel: `scripts/test full`"
)


def ipynb(*cells, kernel="kale-rs", language="rust"):
    """A notebook's text. Each cell comes with its tags, separated by spaces."""
    code = {"cell_type": "code", "outputs": [], "execution_count": None}
    made = [
        {**code, "id": f"c{at}", "source": source, "metadata": {"tags": tags.split()}}
        for at, (tags, source) in enumerate(cells)
    ]
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel, "language": language}}
    return json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": made})


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, home):
        self.home, self.root, self.token = home, home / "my notebooks", secrets.token_hex()
        self.root.mkdir()
        kept = ("KALE_CACHE_DIR", "KALE_DATA_DIR")
        foreign = ("KALE_", "KF_PIPELINES_", "KUBERNETES_", "AWS_", "JUPYTER")
        self.environment = {
            **{k: v for k, v in os.environ.items() if k in kept or not k.startswith(foreign)},
            "KUBECONFIG": str(write(home / "kubeconfig", "")),
            "DOCKER_CONFIG": str(home),
            "KALE_S3_ACCESS_KEY_ID": "test-id",
            "KALE_S3_SECRET_ACCESS_KEY": "test-key",
            "JUPYTER_CONFIG_DIR": str(home / "config"),
            "JUPYTER_DATA_DIR": str(home / "data"),
            "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
            "JUPYTER_TOKEN": self.token,
            "JUPYTER_PREFER_ENV_PATH": "0",
            **json.loads(os.environ.get("KALE_TEST_SETTINGS", "{}")),
        }

    def install(self):
        """`kale-rs install`, under a prefix that this server then treats as its environment."""
        prefix = self.home / "prefix"
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        done = self.kale("install", "--prefix", str(prefix))
        assert "the panel in" in done.stderr, done.stderr
        [package] = prefix.glob("lib/*/*/kale_rs_lab")
        self.kernels = prefix / "share/jupyter/kernels"
        self.environment["JUPYTER_PATH"] = str(self.kernels.parent)
        self.environment["JUPYTER_CONFIG_PATH"] = str(prefix / "etc/jupyter")
        self.environment["PYTHONPATH"] = str(package.parent)

    def use_stand_in_kernels(self):
        """Stub kernels never respond. They are cheap, and show that the panel needs no kernel."""
        real = json.loads((self.kernels / "kale-rs/kernel.json").read_text())
        for name, language in [("kale-rs", "rust"), ("rust", "rust"), ("other", "python")]:
            spec = {**real, "argv": ["sleep", "3600"], "display_name": name, "language": language}
            write(self.kernels / name / "kernel.json", json.dumps(spec))

    def start(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}{BASE_URL}"
        settings = self.home / "config/lab/user-settings/@jupyterlab/apputils-extension"
        write(settings / "notification.jupyterlab-settings", '{"fetchNews": "false"}')
        options = [
            *("--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1"),
            *(f"--port={port}", f"--ServerApp.base_url={BASE_URL}", f"--notebook-dir={self.root}"),
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
            "--ServerApp.jpserver_extensions=jupyter_lsp=False",
            "--KernelManager.shutdown_wait_time=0.1",
        ]
        self.log = self.home / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options],
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + TIMEOUT
        while not is_listening(port):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.2)

    def stop(self):
        self.process.terminate()
        self.process.wait(TIMEOUT)

    def post(self, route, token=None, **body):
        """Returns the status and the JSON body of the server extension's response."""
        with self.open(route, json.dumps(body).encode(), token) as answer:
            return answer.status, json.load(answer)

    def get(self, route, token=None):
        """Returns the response, whatever its status."""
        return self.open(route, None, token)

    def open(self, route, body, token):
        headers = {"Authorization": f"token {token or self.token}"}
        request = urllib.request.Request(f"{self.url}kale-rs/{route}", body, headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(request, timeout=TIMEOUT)
        except urllib.error.HTTPError as refusal:
            return refusal

    def kale(self, *arguments):
        """Runs `kale-rs` as a user would in a terminal."""
        return subprocess.run(
            [KALE, *arguments], cwd=self.root, env=self.environment, capture_output=True, text=True
        )
