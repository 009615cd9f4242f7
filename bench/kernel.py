#!/usr/bin/env python3
"""Times the kernel beside stock evcxr, each through Jupyter's protocol.

usage: kernel.py KALE_RS [--evcxr PATH] [--slow]

The script needs jupyter_client, and registers the kernels in a folder of its own. Stock evcxr
comes from `cargo install --locked evcxr_jupyter@0.22.0`. Only with --slow does the script wait for
it to build candle, once. The other measurements are medians, as a Markdown table.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_kernel

OURS, STOCK = "kale-rs", "evcxr"
ROUNDS, RESTARTS = 15, 3
SMALL = {
    "`let x = N;`": "let x = {};",
    "`x + N`": "x + {}",
    "A function and a `Vec`": "fn f(n: i32) -> i32 {{ n * {} }} let v = vec![f(x)];",
}
TENSOR = "let t = candle_core::Tensor::new(&[1f32, 2.], &candle_core::Device::Cpu)?;"
CANDLE = f':dep candle-core = "0.11"\n{TENSOR}'
# As the example notebooks begin.
TRAINING = f':dep candle-core = "0.11"\n:dep candle-nn = "0.11"\nuse kale::nn; {TENSOR}'


def register(prefix: Path, kale_rs: Path, evcxr: Path | None) -> None:
    subprocess.run([kale_rs, "install", "--prefix", prefix], check=True)
    kernels = prefix / "share/jupyter/kernels"
    os.environ.update(JUPYTER_PATH=str(kernels.parent), EVCXR_CONFIG_DIR=str(prefix))
    if evcxr:
        # Its environment tells both where rust-src is.
        ours = json.loads((kernels / OURS / "kernel.json").read_text())
        argv = [str(evcxr.resolve()), "--control_file", "{connection_file}"]
        (kernels / STOCK).mkdir()
        (kernels / STOCK / "kernel.json").write_text(json.dumps({**ours, "argv": argv}))


@contextmanager
def started(name: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        manager, client = start_new_kernel(kernel_name=name, cwd=folder, startup_timeout=600)
        try:
            yield client
        finally:
            client.stop_channels()
            manager.shutdown_kernel()


def seconds(client: Any, code: str, result: str = "") -> float:
    """Stock evcxr replies `ok` to a cell that panics, so only a `result` shows that all is well."""
    messages: list[Any] = []
    begun = time.perf_counter()
    reply = client.execute_interactive(code, output_hook=messages.append)["content"]
    elapsed = time.perf_counter() - begun
    contents = [message["content"] for message in messages]
    shown = [it.get("data", {}).get("text/plain") for it in contents]
    if reply["status"] != "ok" or (result and result not in shown):
        raise SystemExit(f"{code}\nhas failed: {contents}")
    return elapsed


def first_cell(name: str, code: str) -> float:
    """From the start of the kernel's process to the cell's reply."""
    begun = time.perf_counter()
    with started(name) as client:
        seconds(client, code)
        elapsed = time.perf_counter() - begun
        seconds(client, "t.elem_count()", "2")
        return elapsed


def after_a_restart(code: str) -> float:
    # This fills the machine's cache.
    first_cell(OURS, code)
    return statistics.median(first_cell(OURS, code) for _ in range(RESTARTS))


def small_cells(names: list[str], first: str = "") -> dict[str, list[float]]:
    """The kernels take turns, so that other work on the machine weighs on all alike."""
    with ExitStack() as stack:
        clients = [stack.enter_context(started(name)) for name in names]
        for client in clients:
            seconds(client, f"{first} let x = vec![0][0];")
        rows = {}
        for title, code in SMALL.items():
            rounds = [[seconds(it, code.format(n)) for it in clients] for n in range(ROUNDS)]
            rows[title] = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for client in clients:
            seconds(client, "v[0]", str((ROUNDS - 1) ** 2))
        return rows


def show(title: str, times: list[float]) -> None:
    measurements = [*(f"{it:.2f} s" for it in times), "not run"]
    print(f"| {title} | {measurements[0]} | {measurements[1]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kale_rs", type=Path)
    parser.add_argument("--evcxr", type=Path)
    parser.add_argument("--slow", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as prefix:
        register(Path(prefix), args.kale_rs.resolve(), args.evcxr)
        print("| | kale-rs | Stock evcxr |\n|---|---|---|")
        for title, times in small_cells([OURS, STOCK] if args.evcxr else [OURS]).items():
            show(title, times)
        stock = [first_cell(STOCK, CANDLE)] if args.evcxr and args.slow else []
        show("From a restart to the first candle cell's reply", [after_a_restart(CANDLE), *stock])
        show("The same with candle-nn and `kale::…`", [after_a_restart(TRAINING)])
        for title, times in small_cells([OURS], TRAINING).items():
            show(f"{title}, with those loaded", times)


if __name__ == "__main__":
    main()
