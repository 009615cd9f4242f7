"""One server and one page serve all tests, since each takes seconds to start."""

import shutil

import pytest
from lab_page import Lab
from lab_server import Server
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("jupyter"))
    server.install()
    server.use_stand_in_kernels()
    server.start()
    yield server
    server.stop()
    # The prefix holds copies of two large programs.
    shutil.rmtree(server.home / "prefix")


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def shared_lab(browser, server):
    return Lab(browser, server)


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.close_all()
    page_errors, shared_lab.page_errors[:] = list(shared_lab.page_errors), []
    assert [error for error in page_errors if "kale-rs-lab" in error] == []
