"""Runs in a notebook's pod: one click on the panel's Run button trains the notebook."""

import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "kernel/lab/tests"))

from lab_page import Lab
from lab_server import REPOSITORY, Server
from playwright.sync_api import expect, sync_playwright


def start_server():
    """JupyterLab with the pod's own variables, and none of those that isolate other tests."""
    server = Server(Path.home())
    of_jupyter = {name: it for name, it in server.environment.items() if name.startswith("JUPYTER")}
    server.environment = {**os.environ, **of_jupyter}
    server.install()
    server.use_stand_in_kernels()
    server.start()
    return server


def train(lab):
    notebook = "fashion_mnist.ipynb"
    lab.open(notebook, (REPOSITORY / "notebooks" / notebook).read_text())
    expect(lab.panel.get_by_label("Where to run")).to_have_value("argo")
    expect(lab.panel.locator(".kale-Reach b")).to_have_text("Ready")
    lab.button("Run").click()
    lab.expect_outcome("Succeeded")
    name, path = lab.download("trained")
    assert name.endswith(".safetensors") and path.stat().st_size > 100_000


server = start_server()
try:
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        train(Lab(browser, server))
finally:
    server.stop()
