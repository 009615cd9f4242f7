#!/usr/bin/env python3
"""Measures how time and memory grow with a notebook's output, variables, steps and files.

usage: scale.py KALE_RS [output] [variables] [steps] [files]

Each measurement is of one run, after a first build has compiled the runtime.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from pipelines import EDITS, Cell, chain, execute, write_notebook

FILES = 10_000
READ_FILES = f"""let began = std::time::Instant::now();
let bytes: usize = (0..{FILES}).map(|n| std::fs::read(format!("data/{{n}}")).unwrap().len()).sum();
println!("{{}} {{bytes}}", began.elapsed().as_secs_f64());"""


def notebook(folder: Path, name: str, *sources: str) -> Path:
    """A comment makes it new to the build cache."""
    cells: list[Cell] = [([f"step:s{n}"], f"// {next(EDITS)}\n{it}") for n, it in enumerate(sources)]
    return write_notebook(folder / f"{name}.ipynb", "rust", cells)


def output(kale: Path, folder: Path) -> None:
    for megabytes in (200, 2000):
        line = 'let line = "x".repeat(999);'
        path = notebook(folder, "flood", f'{line} for _ in 0..{megabytes}_000 {{ println!("{{line}}") }}')
        execute(folder, kale, "run", path, "--json")
        # The build is cached now, so the peak is not rustc's.
        seconds, peak = execute(folder, kale, "run", path, "--json")
        print(f"| {megabytes} MB of output | {seconds:.1f} s, peak memory {peak / 1e6:.0f} MB |")
        execute(folder, kale, "clean", "--older-than", "0s")


def variables(kale: Path, folder: Path) -> None:
    for count in (100, 200, 400):
        lets = "\n".join(f"let v{n} = vec![{next(EDITS)}u64; {n}];" for n in range(count))
        uses = "\n".join(f'println!("{{}}", v{n}.len());' for n in range(count))
        times = [execute(folder, kale, "run", notebook(folder, "vectors", *it))[0] for it in ([lets + uses], [lets, uses])]
        print(f"| {count} `Vec`s: in one cell; passed to another step | {times[0]:.1f} s; {times[1]:.1f} s |")


def steps(kale: Path, folder: Path) -> None:
    for count in (200, 2000):
        seconds, _ = execute(folder, kale, "run", chain(folder, "rust", count, next(EDITS) % 10**6))
        print(f"| Build and run, {count} steps | {seconds:.1f} s |")


def files(kale: Path, folder: Path) -> None:
    (folder / "data").mkdir()
    for n in range(FILES):
        (folder / "data" / str(n)).write_bytes(b"x" * 10_000)
    (folder / "plain.rs").write_text(f"fn main() {{ {READ_FILES} }}")
    execute(folder, "rustc", "-Copt-level=2", "plain.rs")
    command: list[str | Path] = [kale, "run", notebook(folder, "files", READ_FILES), "--json"]
    plain = min(float(subprocess.check_output(["./plain"], cwd=folder).split()[0]) for _ in range(9))
    runs = [json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout) for _ in range(9)]
    traced = min(float(run["steps"][0]["stdout"].split()[0]) for run in runs)
    whole = min(run["seconds"] for run in runs)
    print(f"| Reading {FILES} files of 10 kB, best of 9 | {traced * 1e3:.0f} ms, in a run of {whole * 1e3:.0f} ms; a plain program takes {plain * 1e3:.0f} ms |")


def main(kale: str, *only: str) -> None:
    for measure in (output, variables, steps, files):
        if not only or measure.__name__ in only:
            with tempfile.TemporaryDirectory() as name:
                execute(Path(name), Path(kale).resolve(), "run", notebook(Path(name), "warm", "1"))
                measure(Path(kale).resolve(), Path(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
