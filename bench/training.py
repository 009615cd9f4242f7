#!/usr/bin/env python3
"""Measures training beside PyTorch, on the same two cores and in turns.

usage: PYTHON training.py KALE_RS [--only NAME,...] [--rounds N] [--shape SIZES] [--quick]

PYTHON has PyTorch and Transformers, and Fashion-MNIST is in KALE_DATA_DIR or /usr/share/datasets. The output is the
table of docs/benchmarks.md, which has the method.

--only takes the starts of names such as step-A-1, step-ResNet-2, workers-B, all-reduce, start,
gpt-small-2, compile-character-1 and bert-MiniLM-2.
--shape replaces the transformers' layers, width, heads, context, vocabulary and batch size.
--quick runs one of each kind, too briefly for its measurements to mean anything.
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
from functools import partial
from pathlib import Path
from typing import NamedTuple

PARTS = Path(__file__).resolve().parent / "training"
HEADER = ['// %% tags=["functions"]', ':dep candle-core = "0.11"', ':dep candle-nn = "0.11"']
# Each network's optimiser, and how many steps are timed in a round.
NETWORKS = {
    "A": ("Adam", 31),
    "B": ("Adadelta", 9),
    "C": ("SGD", 31),
    "MLP": ("Adam", 301),
    "ResNet": ("SGD", 7),
}
# Each transformer's shape, as for --shape, and how many steps are timed in a round.
GPTS = {"character": ("4,128,4,64,100,12", 41), "small": ("6,384,6,256,96,8", 5)}
MINILM = "6,384,12,64,30522,16", 7
NOTEBOOKS = {
    "images.rs": ["networks.rs", "timing.rs", "measure.rs"],
    "text.rs": ["gpt.rs", "timing.rs", "measure_text.rs"],
}
# The reference networks, and how many steps of each are timed on two workers.
ON_WORKERS = {"A": 40, "B": 10, "C": 40}
# The bytes of an all-reduce, and how many are timed in a round.
SIZES = {"4 KB": (4096, 501), "4.8 MB": (4_800_000, 51), "64 MiB": (64 << 20, 9)}
LAYOUTS = "contiguous", "channels_last"
QUICK = "step-A-1,step-ResNet-2,workers-A,all-reduce,start,gpt-character-2"

Measurements = dict[str, float]


class Row(NamedTuple):
    label: str
    ours: float
    theirs: float
    unit: str
    # How many times better kale-rs must be.
    target: float

    def __str__(self) -> str:
        ratio = self.ours / self.theirs if self.unit == "images/s" else self.theirs / self.ours
        ours, theirs = (
            f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:#.3g} {self.unit}"
            for value in (self.ours, self.theirs)
        )
        return f"| {self.label} | {ours} | {theirs} | {ratio:.2f} | {self.target:g} |"


def step_label(name: str, threads: int) -> str:
    return f"A step of {name}, {threads} thread{'s' * (threads > 1)}"


def step_row(name: str, threads: int, ours: Measurements, theirs: Measurements, target: float) -> Row:
    times = ours["seconds"] * 1e3, theirs["seconds"] * 1e3
    return Row(step_label(name, threads), *times, "ms", target)


def measurements(folder: Path, command: list[object], **variables: str) -> Measurements:
    """Where several workers print a measurement, the highest counts."""
    words, found = [str(part) for part in command], {"started": time.time()}
    done = subprocess.run(words, cwd=folder, env=os.environ | variables, capture_output=True)
    output = (done.stdout + done.stderr).decode()
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{output}")
    for name, value in re.findall(r"measurement (\w+) ([\d.e+-]+)", output):
        found[name] = max(float(value), found.get(name, 0))
    if "stepped" in found:
        found["start"] = found["stepped"] - found["started"]
    return found


class Bench:
    """Each side has new processes for each measurement, so that neither's idle threads slow the other."""

    def __init__(self, kale_rs: Path, folder: Path, rounds: int, is_quick: bool) -> None:
        self.kale_rs, self.folder, self.rounds, self.is_quick = kale_rs, folder, rounds, is_quick
        self.layouts: dict[str, str] = {}
        self.shape: str | None = None

    def groups(self) -> dict[str, Callable[[], Iterator[Row]]]:
        return {
            **{
                f"step-{name}-{n}": partial(self.step, name, n) for name in NETWORKS for n in (1, 2)
            },
            **{f"workers-{name}": partial(self.workers, name) for name in ON_WORKERS},
            "all-reduce": self.all_reduce,
            "start": self.start,
            **{f"gpt-{name}-{n}": partial(self.gpt, name, n) for name in GPTS for n in (1, 2)},
            **{f"bert-MiniLM-{n}": partial(self.bert, n) for n in (1, 2)},
            **{f"compile-{name}-{n}": partial(self.compiled, name, n) for name in GPTS for n in (1, 2)},
        }

    def prepare(self) -> str:
        """Builds the notebook and reads both sides' files once. Says which PyTorch it is."""
        about = subprocess.run([sys.executable, PARTS / "peer.py", "about"], stdout=subprocess.PIPE)
        if about.returncode != 0:
            raise SystemExit(about.returncode)
        for notebook, parts in NOTEBOOKS.items():
            more = [':dep candle-transformers = "0.11"'] * (notebook == "text.rs")
            sources = [(PARTS / name).read_text() for name in parts]
            (self.folder / notebook).write_text("\n".join([*HEADER, *more, *sources]))
        print("building the notebook", file=sys.stderr)
        self.ours("nothing")
        return about.stdout.decode().strip()

    def ours(self, task: str, threads: int = 1, **parameters: object) -> Measurements:
        flags = [f"-p{name}={value}" for name, value in {"task": task, **parameters}.items()]
        notebook = "text.rs" if "shape" in parameters else "images.rs"
        command = [self.kale_rs, "run", notebook, "--no-cache", "--json", *flags]
        return measurements(self.folder, command, RAYON_NUM_THREADS=str(threads))

    def torch_steps(self, name: str, threads: int) -> Measurements:
        method, count = NETWORKS[name]
        command = [sys.executable, PARTS / "peer.py", "steps", name, method, self.repeats(count)]
        return measurements(self.folder, command, OMP_NUM_THREADS=str(threads))

    def torchrun(self, *args: object) -> Measurements:
        flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        command = [Path(sys.executable).with_name("torchrun"), *flags, PARTS / "peer.py", *args]
        return measurements(self.folder, command, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")

    def repeats(self, count: int) -> int:
        return 1 if self.is_quick else count

    def in_turns(self, *sides: Callable[[], Measurements]) -> list[Measurements]:
        rounds = [[side() for side in sides] for _ in range(self.rounds)]
        return [
            {name: statistics.median(each[name] for each in side) for name in side[0]}
            for side in zip(*rounds, strict=True)
        ]

    def step(self, name: str, threads: int) -> Iterator[Row]:
        method, count = NETWORKS[name]
        ours, theirs = self.in_turns(
            lambda: self.ours(
                "steps", threads, name=name, method=method, count=self.repeats(count)
            ),
            lambda: self.torch_steps(name, threads),
        )
        layout = min(LAYOUTS, key=theirs.__getitem__)
        if threads == 1:
            self.layouts[name] = layout
        label = step_label(name, threads)
        target = 1.6 if name == "ResNet" else 1.25
        yield Row(label, ours["seconds"] * 1e3, theirs[layout] * 1e3, "ms", target)

    def on_text(self, size: tuple[str, int], threads: int, peer: str, *tasks: str) -> list[Measurements]:
        """The measurements of PyTorch, and then of each of our tasks."""
        shape, count = self.shape or size[0], self.repeats(size[1])
        command = [sys.executable, PARTS / "peer_text.py", peer, shape, count]
        theirs = partial(measurements, self.folder, command, OMP_NUM_THREADS=str(threads))
        ours = [partial(self.ours, task, threads, shape=shape, count=count) for task in tasks]
        return self.in_turns(theirs, *ours)

    def gpt(self, name: str, threads: int) -> Iterator[Row]:
        theirs, fused, plain = self.on_text(GPTS[name], threads, "eager", "fused", "plain")
        yield step_row(f"the {name} GPT", threads, fused, theirs, 1.25)
        yield step_row(f"the {name} GPT in plain candle", threads, plain, theirs, 1)
        if (name, threads) == ("small", 2):
            peaks = fused["kibibytes"] / 1024, theirs["kibibytes"] / 1024
            yield Row("Peak memory of the small GPT", *peaks, "MiB", 1)

    def compiled(self, name: str, threads: int) -> Iterator[Row]:
        theirs, ours = self.on_text(GPTS[name], threads, "compile", "fused")
        yield step_row(f"the {name} GPT against `torch.compile`", threads, ours, theirs, 1)

    def bert(self, threads: int) -> Iterator[Row]:
        theirs, ours = self.on_text(MINILM, threads, "bert", "bert")
        yield step_row("MiniLM from candle-transformers", threads, ours, theirs, 1.1)

    def on_workers(self, task: str, name: str, count: int) -> list[Measurements]:
        """A worker has one thread, so PyTorch's takes the layout that is the faster on one."""
        if name not in self.layouts:
            self.layouts[name] = min(LAYOUTS, key=self.torch_steps(name, 1).__getitem__)
        method = NETWORKS[name][0]
        return self.in_turns(
            lambda: self.ours(task, name=name, method=method, count=count),
            lambda: self.torchrun(task, name, method, count, self.layouts[name]),
        )

    def workers(self, name: str) -> Iterator[Row]:
        ours, theirs = self.on_workers("workers", name, self.repeats(ON_WORKERS[name]))
        yield Row(f"{name} on 2 workers", ours["rate"], theirs["rate"], "images/s", 1.25)
        peaks = ours["kibibytes"] / 1024, theirs["kibibytes"] / 1024
        yield Row(f"Peak memory of a worker of {name}", *peaks, "MiB", 2)
        if name == "A":
            yield Row("To the first step, loading the data", ours["start"], theirs["start"], "s", 5)

    def start(self) -> Iterator[Row]:
        ours, theirs = self.on_workers("start", "A", 1)
        yield Row("To the first step, with blank data", ours["start"], theirs["start"], "s", 5)

    def all_reduce(self) -> Iterator[Row]:
        numbers = [str(it) for size, count in SIZES.values() for it in (size, self.repeats(count))]
        ours, theirs = self.in_turns(
            lambda: self.ours("all-reduce", sizes=" ".join(numbers)),
            lambda: self.torchrun("all-reduce", *numbers),
        )
        for label, (size, _) in SIZES.items():
            times = ours[str(size)] * 1e3, theirs[str(size)] * 1e3
            yield Row(f"All-reduce of {label}", *times, "ms", 1)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__.partition("usage: ")[2])
    parser.add_argument("kale_rs", type=Path)
    parser.add_argument("--only")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shape")
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2 or args.rounds < 1:
        parser.error("this needs two cores, and one round or more")
    os.sched_setaffinity(0, cores)
    # Each of these would hold PyTorch back, or give it more threads than kale-rs has.
    for variable in (
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
    ):
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory() as folder:
        rounds = 1 if args.quick else args.rounds
        bench = Bench(args.kale_rs.resolve(), Path(folder), rounds, args.quick)
        bench.shape = args.shape
        groups, wanted = bench.groups(), (args.only or (QUICK if args.quick else "")).split(",")
        for start in wanted:
            if not any(name.startswith(start) for name in groups):
                parser.error(f"no name starts with `{start}`; they are {', '.join(groups)}")
        print(f"| | kale-rs | {bench.prepare()} | Times better | Target |")
        print("|---|---|---|---|---|")
        for name, rows in groups.items():
            if name.startswith(tuple(wanted)):
                print(*rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
