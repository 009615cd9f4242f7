#!/usr/bin/env python3
"""Times the kernel beside stock evcxr, each through Jupyter's protocol.

usage: kernel.py [--slow] [KERNELSPEC...]

The default kernelspecs are `kale-rs` and `rust`, which `evcxr_jupyter --install` registers. The
script needs jupyter_client. Only with --slow does it wait for stock evcxr to build candle.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from jupyter_client.manager import start_new_kernel

ROUNDS = 15
SMALL = {
    "`let x = N;`": "let x = {};",
    "`x + N`": "x + {}",
    "a function and a `Vec`": "fn f(n: i32) -> i32 {{ n * {} }} let v = vec![f(x)];",
}
CANDLE = """:dep candle-core = "0.11"
let t = candle_core::Tensor::new(&[1f32, 2.], &candle_core::Device::Cpu)?;
println!("{}", t.sum_all()?.to_scalar::<f32>()?);"""


@contextmanager
def started(name: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        manager, client = start_new_kernel(kernel_name=name, cwd=folder, startup_timeout=600)
        try:
            yield client
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def seconds(client: Any, code: str) -> float:
    begun = time.perf_counter()
    reply = client.execute_interactive(code, output_hook=lambda _: None)["content"]
    if reply["status"] != "ok":
        sys.exit(f"{code} has failed: {reply}")
    return time.perf_counter() - begun


def first_candle_cell(name: str) -> float:
    """From the start of the kernel's process to the cell's reply."""
    begun = time.perf_counter()
    with started(name) as client:
        seconds(client, CANDLE)
        return time.perf_counter() - begun


def small_cells(names: list[str]) -> dict[str, list[float]]:
    """The kernels take turns, so that other work on the machine weighs on all alike."""
    with ExitStack() as stack:
        clients = [stack.enter_context(started(name)) for name in names]
        for client in clients:
            seconds(client, "let x = vec![0][0];")
        rows = {}
        for title, code in SMALL.items():
            rounds = [[seconds(it, code.format(n)) for it in clients] for n in range(ROUNDS)]
            rows[title] = [statistics.median(times) for times in zip(*rounds, strict=True)]
        return rows


def main(*args: str) -> None:
    names = [arg for arg in args if arg != "--slow"] or ["kale-rs", "rust"]
    print(f"| | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for title, times in small_cells(names).items():
        print(f"| {title} | {' | '.join(f'{it:.2f} s' for it in times)} |", flush=True)
    figures = []
    for name in names:
        if name == "kale-rs":
            first_candle_cell(name)
        is_timed = name == "kale-rs" or "--slow" in args
        figures.append(f"{first_candle_cell(name):.1f} s" if is_timed else "not run")
    print(f"| from a restart to the first candle cell | {' | '.join(figures)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
