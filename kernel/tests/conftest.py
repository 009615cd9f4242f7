"""The kernel, installed as a user would install it, in an isolated Jupyter."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from driver import KALE, Kernel


@pytest.fixture(scope="session", autouse=True)
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("jupyter")
    subprocess.run([KALE, "install", "--prefix", prefix], check=True)
    for name in [name for name in os.environ if name.startswith(("JUPYTER_", "JPY_"))]:
        del os.environ[name]
    os.environ.update(
        JUPYTER_PATH=str(prefix / "share/jupyter"),
        JUPYTER_DATA_DIR=str(prefix / "data"),
        JUPYTER_CONFIG_DIR=str(prefix / "config"),
        EVCXR_CONFIG_DIR=str(prefix / "evcxr"),
    )
    os.environ.setdefault("KUBECONFIG", str(prefix / "no-kubeconfig"))
    yield Path(prefix)
    shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def kernel(installed, tmp_path_factory):
    """One kernel for all the tests of a file, since it takes seconds to start."""
    with Kernel(tmp_path_factory.mktemp("notebooks")) as started:
        yield started
