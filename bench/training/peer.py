"""PyTorch's side of `bench/training.py`: a process of its own, or one of torchrun's workers."""

import gzip
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networks
import torch
import torch.distributed as dist

BATCH = 128
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}


def measurement(name: str, value: float) -> None:
    os.write(1, f"measurement {name} {value}\n".encode())


def measure_peak_memory() -> None:
    status = Path("/proc/self/status").read_text()
    measurement("kibibytes", int(re.findall(r"VmHWM:\s*(\d+)", status)[0]))


def fashion_mnist(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The images stay bytes, as in torchvision."""
    places = filter(None, [os.environ.get("KALE_DATA_DIR"), "/usr/share/datasets"])
    folder = next(filter(Path.is_dir, (Path(place, "fashion-mnist") for place in places)), None)
    if folder is None:
        raise SystemExit("neither KALE_DATA_DIR nor /usr/share/datasets has fashion-mnist/")

    def read(name: str, header: int) -> torch.Tensor:
        path = folder / f"{split}-{name}-ubyte"
        with path.open("rb") if path.exists() else gzip.open(f"{path}.gz") as file:
            return torch.frombuffer(bytearray(file.read()), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


def create_model(name: str, layout: str) -> torch.nn.Module:
    model = networks.network(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                torch.nn.init.zeros_(layer.bias)
    return model.to(memory_format=LAYOUTS[layout])


def median(count: int, call: Callable[[int], Any]) -> float:
    """The median seconds of `count` calls, after three that warm up."""
    seconds = []
    for number in range(count + 3):
        start = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[3:])


def measure_steps(name: str, method: str, count: int, layout: str) -> None:
    images, labels = fashion_mnist("t10k")
    batches = []
    for number in range(count + 3):
        part = slice(number % 78 * BATCH, (number % 78 + 1) * BATCH)
        shaped = networks.shaped_for(name, images[part] / 255)
        batches.append((shaped.to(memory_format=LAYOUTS[layout]), labels[part]))
    model = create_model(name, layout)
    optimiser = networks.optimiser(method, model)
    measurement(layout, median(count, lambda number: networks.step(model, optimiser, *batches[number])))


def measure_all_reduce(size: int, count: int) -> None:
    tensor = torch.ones(size // 4)
    measurement(str(size), median(count, lambda _: dist.all_reduce(tensor)))


def train(name: str, method: str, count: int, layout: str, data: Any) -> None:
    """Two epochs of `count` steps, of which the second is timed."""
    images, labels = data
    model = create_model(name, layout)
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimiser = networks.optimiser(method, model)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    batches = order[dist.get_rank() :: 2].split(BATCH)
    for epoch in range(2):
        start = time.perf_counter()
        for number in range(epoch * count, (epoch + 1) * count):
            batch = batches[number % (len(labels) // BATCH // 2)]
            inputs = (images[batch] / 255).to(memory_format=LAYOUTS[layout])
            networks.step(model, optimiser, inputs, labels[batch])
            if number == 0:
                measurement("stepped", time.time())
    measurement("rate", 2 * BATCH * count / (time.perf_counter() - start))
    measure_peak_memory()


def work(task: str, *args: str) -> None:
    dist.init_process_group("gloo")
    if task == "all-reduce":
        for size, count in zip(args[::2], args[1::2], strict=True):
            measure_all_reduce(int(size), int(count))
    else:
        name, method, count, layout = args
        blank = torch.zeros(2 * BATCH, 1, 28, 28), torch.zeros(2 * BATCH, dtype=torch.long)
        train(
            name, method, int(count), layout, blank if task == "start" else fashion_mnist("train")
        )
    dist.destroy_process_group()


def main(task: str, *args: str) -> None:
    if task == "about":
        fashion_mnist("train")
        # The first optimiser imports much more of PyTorch.
        networks.optimiser("SGD", create_model("MLP", "contiguous"))
        print(f"PyTorch {torch.__version__}{' with MKL' * torch.backends.mkl.is_available()}")
    elif task == "steps":
        name, method, count = args
        for layout in LAYOUTS:
            measure_steps(name, method, int(count), layout)
    else:
        work(task, *args)


if __name__ == "__main__":
    main(*sys.argv[1:])
