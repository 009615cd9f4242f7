"""Repeats the 20 steps in `given.safetensors` with the benchmark's GPT, and prints the losses."""

import torch
from gpt import Gpt
from safetensors.torch import load_file

given = load_file("given.safetensors")
inputs, labels, rates = given.pop("inputs"), given.pop("labels"), given.pop("rates")
model = Gpt(4, 128, 4, 64, len(given["tokens.weight"]))
model.load_state_dict(given)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
for ids, targets, rate in zip(inputs.long().chunk(20), labels.long().chunk(20), rates, strict=True):
    optimizer.param_groups[0]["lr"] = rate.item()
    optimizer.zero_grad()
    loss = model(ids, targets)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    print(loss.item())
