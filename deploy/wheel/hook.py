"""Builds the two programs, the agent and the panel, for hatchling to put in the wheel."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAMS = {"kale-rs": ".", "kale-rs-kernel": "kernel"}


class Hook(BuildHookInterface):  # type: ignore[misc]  # Only the build installs hatchling.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("cargo"):
            raise SystemExit("kale-rs needs Rust, and cargo is not on PATH; see https://rustup.rs")
        self.staging = tempfile.TemporaryDirectory(prefix="kale-rs-wheel-")
        self.build_panel()
        programs = {name: self.build_program(name) for name in PROGRAMS}
        # The command looks for the agent beside itself, and builds one if there is none.
        agent = subprocess.check_output([programs["kale-rs"], "agent"], text=True).strip()
        build_data["shared_scripts"] = {path: Path(path).name for path in [*programs.values(), agent]}
        # Nothing links Python, so one wheel serves all its versions.
        build_data["tag"] = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()

    def build_panel(self) -> None:
        for arguments in (["ci", "--ignore-scripts", "--include=dev"], ["run", "build"]):
            subprocess.run(["npm", *arguments], cwd=Path(self.root, "kernel/lab"), check=True)

    def build_program(self, name: str) -> str:
        """As `cargo install --git` builds it, so that the two can share a CARGO_TARGET_DIR."""
        folder = Path(self.staging.name, "bin")
        subprocess.run(
            ["cargo", "install", "--locked", "--path", PROGRAMS[name], "--root", folder.parent],
            cwd=self.root,
            # Otherwise cargo tells the user to add that folder.
            env={**os.environ, "PATH": f"{os.environ['PATH']}{os.pathsep}{folder}"},
            check=True,
        )
        return str(folder / name)
