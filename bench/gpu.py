#!/usr/bin/env python3
"""Times training on one GPU, beside PyTorch if this Python has it.

usage: gpu.py KALE_RS [--bundle DIR] [--only NAME,...] [--cpu]
       gpu.py --notebook

--bundle runs a compiled copy of the notebook that --notebook prints, and then needs no Rust.
--only takes names such as A, ResNet, small, GPT-2 and epochs.
--cpu takes a few steps on the CPU, which only shows that the script works.

docs/benchmarks.md has the method.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

PARTS = Path(__file__).resolve().parent / "training"


class Workload(NamedTuple):
    name: str
    method: str
    # A transformer's layers, width, heads, context and vocabulary.
    shape: str = ""
    batch: int = 128
    steps: int = 500


WORKLOADS = [
    Workload("A", "Adam"),
    Workload("B", "Adadelta"),
    Workload("C", "SGD"),
    Workload("MLP", "Adam"),
    Workload("ResNet", "SGD", steps=200),
    Workload("small", "Adam", "6,384,6,256,96", 64, 100),
    Workload("GPT-2", "Adam", "12,768,12,1024,50304", 8, 30),
]
FIVE_EPOCHS = Workload("B", "Adadelta", steps=0)


def notebook() -> str:
    cells = [':dep candle-core = "0.11"\n:dep candle-nn = "0.11"\n']
    cells += [(PARTS / f"{name}.rs").read_text() for name in ("networks", "gpt", "measure_gpu")]
    return "".join(f'// %% tags=["functions"]\n{cell}' for cell in cells)


def ours(command: list[str], folder: str, workload: Workload) -> float:
    flags = [f"-p{name}={value}" for name, value in workload._asdict().items()]
    done = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"kale-rs failed on {workload.name}:\n{done.stderr}")
    return float(json.loads(done.stdout)["metrics"]["seconds"])


def theirs(device: str, workload: Workload) -> list[float]:
    """The modes that work here, since `torch.compile` needs a C compiler."""
    if not find_spec("torch"):
        return []
    command = [sys.executable, str(PARTS / "peer_gpu.py"), device, *map(str, workload)]
    return [float(word) for word in subprocess.run(command, stdout=subprocess.PIPE).stdout.split()]


def row(workload: Workload, own: float, others: list[float]) -> str:
    label, targets = f"A step of {workload.name}", (2, 1.25)
    if workload.shape:
        label, targets = f"{label}, bf16", (1, 1)
    cells = [label, f"{own * 1e3:.3g} ms"]
    for other, target in zip(others, targets, strict=False):
        cells += [f"{other * 1e3:.3g} ms", f"{other / own:.2f} ({target:g})"]
    return f"| {' | '.join(cells + ['not run', ''] * (2 - len(others)))} |"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("kale_rs", nargs="?", type=Path)
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--notebook", action="store_true")
    args = parser.parse_args()
    if args.notebook:
        return print(notebook(), end="")
    names = [*(workload.name for workload in WORKLOADS), "epochs"]
    if not args.kale_rs or not set(args.only or []) <= set(names):
        parser.error(f"give the path of kale-rs, and to --only some of {', '.join(names)}")
    wanted, device = args.only or names, "cpu" if args.cpu else "cuda"
    source = str(args.bundle.resolve()) if args.bundle else "gpu.rs"
    command = [str(args.kale_rs.resolve()), "run", source, "--no-cache", "--json"]
    command.append(f"-pcuda={json.dumps(not args.cpu)}")

    print("| | kale-rs | Eager PyTorch | Ratio (target) | In a graph, or compiled | Ratio (aim) |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gpu.rs").write_text("" if args.bundle else notebook())
        for workload in (each for each in WORKLOADS if each.name in wanted):
            if args.cpu:
                workload = workload._replace(shape=workload.shape and "1,8,2,8,16", batch=4, steps=2)
            own = ours(command, folder, workload)
            print(row(workload, own, theirs(device, workload)), flush=True)
        if "epochs" in wanted and (args.only or not args.cpu):
            own = ours(command, folder, FIVE_EPOCHS)
            print(f"| Five epochs of B (on an H100: 2 s, aim 1 s) | {own:.3g} s | | | | |")


if __name__ == "__main__":
    main()
