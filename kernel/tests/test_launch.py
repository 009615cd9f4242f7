"""`kale-rs kernel`, through which the wheel's kernelspec starts the kernel."""

import json
import shutil
import subprocess

from driver import KALE, REPOSITORY
from test_install import stand_in


def test_it_gets_rust_src_once_and_becomes_the_kernel_beside_it(tmp_path):
    programs, folder = tmp_path / "bin", tmp_path / "share/jupyter/kernels/kale-rs"
    programs.mkdir()
    folder.mkdir(parents=True)
    shutil.copy(KALE, programs)
    argv = json.loads((REPOSITORY / "deploy/wheel/kernel.json").read_text())["argv"]
    argv = [word.format(resource_dir=folder, connection_file="a file") for word in argv]

    def start():
        variables = {"HOME": tmp_path, "PATH": programs}
        return subprocess.run([*argv, "--more"], env=variables, capture_output=True, text=True)

    refused = start()
    assert refused.returncode == 1 and "kale-rs-kernel" in refused.stderr

    stand_in(programs / "kale-rs-kernel", 'echo "$1,$2,$RUST_SRC_PATH"')
    stand_in(programs / "rustc", '[ "$1" = --version ] && echo rustc 1.95.0 || echo /absent')
    library = "lib/rustlib/src/rust/library"
    unpack = f'mkdir -p "$7/{library}/core/src"; touch "$7/{library}/core/src/lib.rs"'
    stand_in(programs / "conda", unpack)
    told = f"a file,--more,{tmp_path}/.cache/kale-rs/rust-src-1.95.0/{library}\n"
    assert start().stdout == told
    (programs / "conda").unlink()
    assert start().stdout == told
    (programs / "kale-rs").unlink()
