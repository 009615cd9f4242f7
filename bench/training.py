#!/usr/bin/env python3
"""Measures training beside PyTorch, on the same two cores and in turns.

usage: PYTHON training.py KALE_RS [--only steps,workers,all-reduce,start] [--rounds N]

PYTHON has PyTorch: `micromamba create -p DIR -c conda-forge pytorch-cpu` makes DIR/bin/python.
Fashion-MNIST is in KALE_DATA_DIR or /usr/share/datasets. The figures are medians, as a Markdown table.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PARTS = Path(__file__).resolve().parent / "training"
HEADER = ['// %% tags=["functions"]', ':dep candle-core = "0.11"', ':dep candle-nn = "0.11"']
# Each network's optimiser, and how many steps are timed in a round.
NETWORKS = {
    "A": ("Adam", 21),
    "B": ("Adadelta", 7),
    "C": ("SGD", 21),
    "MLP": ("Adam", 75),
    "ResNet": ("SGD", 5),
}
# The bytes of an all-reduce, and how many are timed in a round.
SIZES = {"4 KB": (4096, 501), "4.8 MB": (4_800_000, 51), "64 MiB": (64 << 20, 9)}

Figures = dict[str, float]
# What is measured, kale-rs's figure, PyTorch's, and their unit.
Row = tuple[str, float, float, str]


def figures(folder: Path, command: list[str | Path], **variables: str) -> Figures:
    """Where several workers print a figure, the highest counts."""
    found = {"started": time.time()}
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    output = (done.stdout + done.stderr).decode()
    if done.returncode != 0:
        raise SystemExit(f"{command} failed:\n{output}")
    for name, value in re.findall(r"figure (\w+) ([\d.e+-]+)", output):
        found[name] = max(float(value), found.get(name, 0))
    if "stepped" in found:
        found["start"] = found["stepped"] - found["started"]
    return found


class Bench:
    def __init__(self, kale_rs: Path, folder: Path, rounds: int) -> None:
        import peer

        self.kale_rs, self.folder, self.rounds, self.peer = kale_rs, folder, rounds, peer
        self.layouts: dict[str, str] = {}
        sources = [(PARTS / name).read_text() for name in ("networks.rs", "measure.rs")]
        (folder / "bench.rs").write_text("\n".join([*HEADER, *sources]))
        print("building the notebook", file=sys.stderr)
        self.ours("nothing")

    def ours(self, task: str, threads: int = 1, **parameters: object) -> Figures:
        given = {"task": task, "nonce": time.time_ns(), **parameters}
        flags = [f"-p{name}={value}" for name, value in given.items()]
        command: list[str | Path] = [self.kale_rs, "run", "bench.rs", "--json", *flags]
        return figures(self.folder, command, RAYON_NUM_THREADS=str(threads))

    def torchrun(self, *args: object) -> Figures:
        flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        command = [Path(sys.executable).with_name("torchrun"), *flags, PARTS / "peer.py", *args]
        variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        return figures(self.folder, [str(part) for part in command], **variables)

    def in_turns(self, *sides: Callable[[], Figures]) -> list[Figures]:
        rounds = [[side() for side in sides] for _ in range(self.rounds)]
        return [
            {name: statistics.median(each[name] for each in side) for name in side[0]}
            for side in zip(*rounds, strict=True)
        ]

    def torch_steps(self, name: str, threads: int) -> Figures:
        measure, layouts = self.peer.measure_steps, self.peer.LAYOUTS
        return {layout: measure(name, *NETWORKS[name], layout, threads) for layout in layouts}

    def layout(self, name: str) -> str:
        """The faster on one thread."""
        if name not in self.layouts:
            seconds = self.torch_steps(name, 1)
            self.layouts[name] = min(seconds, key=seconds.__getitem__)
        return self.layouts[name]

    def step(self, name: str, threads: int) -> Row:
        method, count = NETWORKS[name]
        ours, theirs = self.in_turns(
            lambda: self.ours("steps", threads, name=name, method=method, count=count),
            lambda: self.torch_steps(name, threads),
        )
        layout = min(theirs, key=theirs.__getitem__)
        self.layouts.setdefault(name, layout)
        label = f"A step of {name}, {threads} thread{'s' * (threads > 1)}"
        return label, ours["seconds"] * 1e3, theirs[layout] * 1e3, "ms"

    def steps(self) -> Iterator[Row]:
        return (self.step(name, threads) for name in NETWORKS for threads in (1, 2))

    def on_workers(self, task: str, name: str, count: int) -> list[Figures]:
        method, layout = NETWORKS[name][0], self.layout(name)
        return self.in_turns(
            lambda: self.ours(task, name=name, method=method, count=count),
            lambda: self.torchrun(task, name, method, count, layout),
        )

    def workers(self) -> Iterator[Row]:
        for name, count in ("A", 30), ("B", 8), ("C", 30):
            ours, theirs = self.on_workers("workers", name, count)
            yield f"{name} on 2 workers", ours["rate"], theirs["rate"], "images/s"
            peaks = ours["kibibytes"] / 1024, theirs["kibibytes"] / 1024
            yield f"Peak memory of a worker of {name}", *peaks, "MiB"
            if name == "A":
                yield "To the first step, loading the data", ours["start"], theirs["start"], "s"

    def start(self) -> Iterator[Row]:
        ours, theirs = self.on_workers("start", "A", 1)
        yield "To the first step, with blank data", ours["start"], theirs["start"], "s"

    def all_reduce(self) -> Iterator[Row]:
        numbers = [str(number) for pair in SIZES.values() for number in pair]
        ours, theirs = self.in_turns(
            lambda: self.ours("all-reduce", sizes=" ".join(numbers)),
            lambda: self.torchrun("all-reduce", *numbers),
        )
        for label, (size, _) in SIZES.items():
            yield f"All-reduce of {label}", ours[str(size)] * 1e3, theirs[str(size)] * 1e3, "ms"


def show(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:#.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("kale_rs", type=Path)
    parser.add_argument("--only", default="steps,workers,all-reduce,start")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    # These would change which code PyTorch runs, and are read when it is imported.
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(variable, None)
    os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    sys.path.insert(0, str(PARTS))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.kale_rs.resolve(), Path(folder), args.rounds)
        print(f"| | kale-rs | PyTorch {bench.peer.VERSION} | Times better |")
        print("|---|---|---|---|")
        for group in args.only.split(","):
            for label, ours, theirs, unit in getattr(bench, group.replace("-", "_"))():
                ratio = ours / theirs if unit == "images/s" else theirs / ours
                row = f"| {label} | {show(ours, unit)} | {show(theirs, unit)} | {ratio:.2f} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
