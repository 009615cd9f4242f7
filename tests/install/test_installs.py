"""Each way to install, from a local git URL, with the sources gone before anything is run.

All builds share CARGO_TARGET_DIR, so the dependencies are compiled once.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lab_server import REPOSITORY, Server, ipynb, write

# Cargo names its own copies of a repository after it.
NAME = "kale-rs-install-test"
CARGO_HOME = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout[-5000:]}\n{done.stderr[-5000:]}"
    return done


@contextlib.contextmanager
def published(folder):
    """A repository with the files of this checkout as they are now. It leaves no copy behind."""
    sources = folder / NAME
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=REPOSITORY).stdout
    for name in filter(lambda name: (REPOSITORY / name).is_file(), listed.split("\0")):
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, sources / name)
    settings = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "--all"], [*author, "commit", "--message=test"]):
        run("git", *command, cwd=sources, env=settings)
    try:
        yield sources
    finally:
        for copy in [sources, *CARGO_HOME.glob(f"git/*/{NAME}-*")]:
            shutil.rmtree(copy)


@pytest.fixture(autouse=True)
def without_node(tmp_path, monkeypatch):
    """Stand-ins that fail hide the machine's Node.js."""
    for name in ("node", "npm"):
        write(tmp_path / "no-node" / name, "#!/bin/sh\nexit 127\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "no-node"), prepend=os.pathsep)


@pytest.fixture
def user(tmp_path):
    """A folder for notebooks, and variables that hold none of the tester's own settings."""
    yield Server(tmp_path)
    shutil.rmtree(tmp_path / "prefix", ignore_errors=True)


def assert_it_trains(prefix, user):
    notebook = shutil.copy(REPOSITORY / "notebooks/fashion_mnist.ipynb", user.root)
    arguments = ["run", notebook, "--json", "-p", "epochs=1", "-p", "steps_per_epoch=15"]
    done = run(prefix / "bin/kale-rs", *arguments, cwd=user.root, env=user.environment)
    assert json.loads(done.stdout)["metrics"]["test_accuracy"] > 0.5


def assert_the_kernel_works(python, user):
    cells = ["let v = vec![1.5f32, 2.0];", 'println!("sum {}", v.iter().sum::<f32>());']
    cells = [*(("step:add_up", code) for code in cells), ("skip", ":kale check nb.ipynb")]
    notebook = write(user.root / "nb.ipynb", ipynb(*cells))
    convert = [python, "-m", "nbconvert", "--execute", "--to=markdown", "--no-input", "--stdout"]
    patient = "--ExecutePreprocessor.startup_timeout=600"
    done = run(*convert, patient, notebook, cwd=user.root, env=user.environment)
    assert "sum 3.5" in done.stdout and "add_up" in done.stdout, done.stdout
    assert "rust-src is missing" not in done.stderr


def assert_the_panel_works(python, user, monkeypatch):
    listed = run(python.with_name("jupyter-labextension"), "list", env=user.environment).stderr
    assert any("kale-rs-lab" in line and "OK" in line for line in listed.splitlines()), listed
    text = ipynb(("step:only", "let x = 1;"))
    write(user.root / "panel.ipynb", text)
    monkeypatch.setattr(sys, "executable", str(python))
    user.start()
    try:
        status, answer = user.post("check", path="panel.ipynb", text=text, parameters={})
    finally:
        user.stop()
    assert status == 200 and answer["steps"][0]["name"] == "only", answer


@pytest.mark.parametrize("flags", [["--locked"], []], ids=["locked", "unlocked"])
def test_cargo_install(flags, user, tmp_path):
    prefix = tmp_path / "prefix"
    with published(tmp_path.parent) as sources:
        # Cargo would take any earlier build of our crates for that of its copy from git.
        run("cargo", "clean", "--release", "--workspace", cwd=sources)
        install = ["cargo", "install", *flags, "--git", sources.as_uri(), "--root", prefix]
        run(*install, "kale-rs", cwd=tmp_path)
        assert os.listdir(prefix / "bin") == ["kale-rs"]
        run(*install, "kale-rs", "kale-rs-kernel", cwd=tmp_path)
    assert_it_trains(prefix, user)
    said = run(prefix / "bin/kale-rs", "install", env=user.environment).stderr
    assert "pip install git+URL" in said, "it says how to get the panel"
    assert_the_kernel_works(sys.executable, user)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(source, user, tmp_path, monkeypatch):
    prefix = tmp_path / "prefix"
    python = prefix / "bin/python"
    run(sys.executable, "-m", "venv", prefix)
    with published(tmp_path.parent) as sources:
        requirement = f"git+{sources.as_uri()}"
        if source == "wheel":
            path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
            run(sources / "scripts/package", cwd=tmp_path, env={**os.environ, "PATH": path})
            (requirement,) = sources.glob("dist/*.whl")
        run(python, "-m", "pip", "install", "jupyterlab", requirement)
    # The environment is not activated, so nothing is found through PATH.
    assert_it_trains(prefix, user)
    assert_the_kernel_works(python, user)
    assert_the_panel_works(python, user, monkeypatch)
