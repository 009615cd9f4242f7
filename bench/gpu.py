#!/usr/bin/env python3
"""Times networks A, B and C on a GPU, beside eager PyTorch if this Python has it.

usage: gpu.py KALE_RS NOTEBOOK [--cpu]

`run bench`, in the folder that `scripts/test cuda` packs, calls this with the notebook that is made
of training/networks.rs and training/measure_gpu.rs. With --cpu it only shows that the script works.
"""

import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

METHODS = {"A": "Adam", "B": "Adadelta", "C": "SGD"}
BATCH, STEPS = 128, 300


def torch_step(name: str, device: str) -> float:
    """The seconds of a step, in the faster of the two memory layouts."""
    sys.path.append(str(Path(__file__).with_name("training")))
    import networks
    import torch

    def seconds(layout: torch.memory_format) -> float:
        model = networks.network(name).to(device, memory_format=layout)
        optimiser = networks.optimiser(METHODS[name], model)
        images = torch.rand(BATCH, 1, 28, 28).to(device, memory_format=layout)
        labels = torch.randint(10, (BATCH,), device=device)
        for count in (STEPS // 10, STEPS):
            start = time.perf_counter()
            for _ in range(count):
                networks.step(model, optimiser, images, labels)
            getattr(torch, device).synchronize()
        return (time.perf_counter() - start) / STEPS

    torch.backends.cudnn.benchmark = True
    return min(map(seconds, (torch.contiguous_format, torch.channels_last)))


def main(kale_rs: str, notebook: str, *flags: str) -> None:
    device = "cpu" if "--cpu" in flags else "cuda"
    command = [kale_rs, "run", notebook, "--json", f"-pcuda={json.dumps(device == 'cuda')}"]
    ours = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["metrics"]
    print("| | kale-rs | PyTorch | Times better |\n|---|---|---|---|")
    for name in METHODS:
        own, beside = ours[name.lower()], "not installed | "
        if find_spec("torch"):
            theirs = torch_step(name, device)
            beside = f"{theirs * 1e3:.3g} ms | {theirs / own:.2f}"
        print(f"| A step of {name} | {own * 1e3:.3g} ms | {beside} |", flush=True)
    print(f"| Five epochs of B | {ours['five_epochs']:.3g} s | | |")


if __name__ == "__main__":
    main(*sys.argv[1:])
