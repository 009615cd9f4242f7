"""Evaluates each case that `pytorch.rs` wrote, and names the operations that differ."""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F


def load(dims, values):
    return torch.tensor(values, dtype=torch.float64).reshape(dims)


def index(dims, values):
    return load(dims, values).long()


def rope(x, cos, sin, interleaved):
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    angles = torch.complex(cos, sin)[..., : x.shape[2], :].unsqueeze(-3)
    turned = torch.complex(first, second) * angles
    if interleaved:
        return torch.view_as_real(turned).flatten(-2)
    return torch.cat([turned.real, turned.imag], -1)


def attend(x, scale, cap, bias):
    queries, keys, values = x[:3]
    if not cap:
        return F.scaled_dot_product_attention(
            queries, keys, values, bias, scale=scale, enable_gqa=True
        )
    group = queries.shape[1] // keys.shape[1]
    keys, values = (it.repeat_interleave(group, 1) for it in (keys, values))
    scores = (queries @ keys.mT * scale / cap).tanh() * cap
    return (scores + bias).softmax(-1) @ values


def recur(cell, x, state):
    outputs = []
    for step in x[0].unbind(1):
        state = cell(step, state, *x[1:])
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(outputs, 1)


def differs(case):
    x = [load(*it).requires_grad_() for it in case["inputs"]]
    weights, result = (load(*it) for it in case["results"])
    output = eval(case["expression"], {**globals(), "x": x})
    gradients = torch.autograd.grad((output * weights).sum(), x, materialize_grads=True)
    found = [result, *(load(*it) for it in case["gradients"])]
    return any(
        ours.shape != theirs.shape or not torch.allclose(ours, theirs, 1e-4, 1e-4)
        for ours, theirs in zip(found, [output, *gradients], strict=True)
    )


torch.set_num_threads(1)
torch.set_default_dtype(torch.float64)
failures = {}
for line in Path(sys.argv[1]).read_text().splitlines():
    case = json.loads(line)
    try:
        if differs(case):
            failures[case["name"]] = f"{case['expression']} on {[it[0] for it in case['inputs']]}"
    except (RuntimeError, TypeError, IndexError, ValueError) as error:
        failures[case["name"]] = f"{case['expression']}: {error}"
sys.exit("\n".join(f"{name}: {what}" for name, what in failures.items()) or 0)
