"""Repeats the training in each file that `pytorch.rs` wrote, in f32 and in f64, and prints the losses."""

import sys
from pathlib import Path

import networks
import torch
from safetensors.torch import load_file


class GivenDropout(torch.nn.Module):
    def forward(self, x):
        return x * self.factors.view(x.shape) if self.training else x


def train(file, dtype):
    name, method = file.name.split("-")
    given = {
        key: it.to(dtype) if it.is_floating_point() else it for key, it in load_file(file).items()
    }
    model = networks.network(name).to(dtype)
    weights = {key.removeprefix("weights."): it for key, it in given.items() if "weights." in key}
    model.load_state_dict(weights)
    dropouts = {key: GivenDropout() for key, _ in model.named_children() if "drop" in key}
    for key, layer in dropouts.items():
        setattr(model, key, layer)
    optimiser = networks.optimiser(method, model)
    steps = sum(key.startswith("labels.") for key in given)
    for step in range(steps):
        model.train(step < steps - 1)
        for key, layer in dropouts.items():
            layer.factors = given[f"{key}.{step}"]
        print(networks.step(model, optimiser, given[f"images.{step}"], given[f"labels.{step}"]))


torch.set_num_threads(1)
for file in sys.argv[1:]:
    train(Path(file), torch.float32)
    train(Path(file), torch.float64)
