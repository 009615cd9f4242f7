"""Generated notebooks must print what they do in ipykernel. KALE_TEST_SEEDS=FIRST-LAST chooses them."""

import os
import subprocess
import sys
import tempfile

import forking_python
import generate
import pytest
from conftest import IS_FULL, Kernel

FIRST, LAST = map(int, os.environ.get("KALE_TEST_SEEDS", "1-1000" if IS_FULL else "1-3").split("-"))

# The first seeds start a real interpreter for each task.
LAST_WITHOUT_FORKS = 20


@pytest.fixture(scope="module")
def forking_kernel():
    """A directory for JUPYTER_PATH. A socket's path must be short."""
    variables = os.environ | {"PYTHONHASHSEED": "0"}
    with tempfile.TemporaryDirectory() as folder:
        command, pipe = [sys.executable, forking_python.__file__, folder], subprocess.PIPE
        with subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe) as server:
            assert server.stdout.readline() == b"ready\n"
            yield folder


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_generated_notebook_gives_the_results_of_a_kernel(request, project, kernel, seed):
    if seed > LAST_WITHOUT_FORKS:
        project.variables["JUPYTER_PATH"] = request.getfixturevalue("forking_kernel")
    cells = generate.notebook(seed)
    forget = "[globals().pop(name, None) for name in [*'abcdefv', 'put', 'Box']];"
    expected, _ = kernel.run([([], forget), *cells])
    assert project.write(cells).printed() == expected, "\n".join(f"--- {t}\n{s}" for t, s in cells)
