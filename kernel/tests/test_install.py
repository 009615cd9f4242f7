"""`kale-rs install`, in temporary home directories."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from driver import KALE


@pytest.fixture
def install(tmp_path):
    """Runs the command with nothing on PATH but what a test puts in `bin`."""
    for name in ("home", "bin"):
        (tmp_path / name).mkdir()

    def run(*args, program=KALE, status=0, **variables):
        variables = {"HOME": tmp_path / "home", "PATH": tmp_path / "bin", **variables}
        done = subprocess.run(
            [program, "install", *args], env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def specification(data):
    return json.loads((data / "kernels/kale-rs/kernel.json").read_text())


def stand_in(path, script):
    path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    path.chmod(0o755)


def test_with_nothing_else_present_it_registers_the_kernel_and_can_be_undone(install, tmp_path):
    data = tmp_path / "da ta"
    said = install(JUPYTER_DATA_DIR=data)
    assert "pip install jupyterlab" in said
    assert "rustup.rs" in said
    kernel = Path(specification(data)["argv"][0])
    assert data in kernel.parents, "the checkout may go"
    assert subprocess.run([kernel, "--version"], capture_output=True, check=True).stdout.startswith(
        b"kale-rs-kernel"
    )
    assert not files(tmp_path / "home")

    install(program=kernel.with_name("kale-rs"), JUPYTER_DATA_DIR=data)
    (data / "kernels/other").mkdir()
    (data / "kernels/other/kernel.json").touch()
    install("--uninstall", JUPYTER_DATA_DIR=data)
    assert files(data) == {data / "kernels/other/kernel.json"}
    assert "not installed" in install("--uninstall", JUPYTER_DATA_DIR=data)


def test_sys_prefix_is_the_active_environment(install, tmp_path):
    prefix = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "jupyter_server.py").touch()
    before = files(prefix)
    install("--sys-prefix", PATH=prefix / "bin")
    assert specification(prefix / "share/jupyter")["language"] == "rust"
    assert (packages / "kale_rs_lab/__init__.py").exists()
    assert (
        "kale_rs_lab" in (prefix / "etc/jupyter/jupyter_server_config.d/kale-rs.json").read_text()
    )
    install("--uninstall", "--prefix", prefix)
    assert files(prefix) == before
    assert not files(tmp_path / "home")


def test_rust_src_comes_from_rustup_or_else_from_conda_forge(install, tmp_path):
    data, sysroot = tmp_path / "home/.local/share/jupyter", tmp_path / "sysroot"
    unpack = 'd=$1/lib/rustlib/src/rust/library/core/src; mkdir -p "$d"; touch "$d/lib.rs"'
    stand_in(tmp_path / "bin/rustc", f'[ "$1" = --version ] && echo rustc 1.95.0 || echo {sysroot}')
    assert "rustup component add rust-src" in install()

    stand_in(tmp_path / "bin/conda", f'[ "$8" = rust-src=1.95.0 ] && shift 6 && {{ {unpack}; }}')
    install()
    assert Path(specification(data)["env"]["RUST_SRC_PATH"], "core").is_dir()

    install("--uninstall")
    stand_in(tmp_path / "bin/rustup", f"set -- {sysroot}; {unpack}")
    assert f"Installed rust-src in {sysroot}" in install()
    assert specification(data)["env"] == {}


def test_faults_say_what_to_do(install, tmp_path):
    (tmp_path / "file").touch()
    assert "--prefix" in install("--prefix", tmp_path / "file", status=1)
    assert "needs a Python" in install("--sys-prefix", status=1)
    alone = tmp_path / "kale-rs"
    alone.write_bytes(KALE.read_bytes())
    os.chmod(alone, 0o755)
    assert "cargo build --release --workspace" in install(program=alone, status=1)
