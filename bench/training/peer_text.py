"""PyTorch's side of the rows on text: `peer_text.py eager|compile|bert SHAPE COUNT`."""

import sys
from collections.abc import Callable

import torch
from gpt import Gpt
from peer import measure_peak_memory, measurement, median

Loss = Callable[[], torch.Tensor]


def gpt(sizes: list[int], is_compiled: bool) -> tuple[Loss, torch.optim.Optimizer]:
    layers, width, heads, context, vocabulary, batch = sizes
    model = Gpt(layers, width, heads, context, vocabulary)
    call = torch.compile(model) if is_compiled else model
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    return lambda: call(*torch.randint(vocabulary, (2, batch, context))), optimiser


def bert(sizes: list[int]) -> tuple[Loss, torch.optim.Optimizer]:
    from transformers import BertConfig, BertModel

    layers, width, heads, context, vocabulary, batch = sizes
    config = BertConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * width,
    )
    # candle-transformers' BERT has no dropout.
    model, head = BertModel(config, add_pooling_layer=False).eval(), torch.nn.Linear(width, 2)
    mask = torch.arange(context) < context - torch.arange(batch)[:, None] * context // batch // 2

    def loss() -> torch.Tensor:
        states = model(torch.randint(vocabulary, (batch, context)), mask).last_hidden_state
        return torch.nn.functional.cross_entropy(head(states[:, 0]), torch.randint(2, (batch,)))

    return loss, torch.optim.AdamW([*model.parameters(), *head.parameters()], 1e-5, fused=True)


def main(task: str, shape: str, count: str) -> None:
    sizes = [int(size) for size in shape.split(",")]
    loss, optimiser = bert(sizes) if task == "bert" else gpt(sizes, task == "compile")

    def step(_: int) -> None:
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()

    measurement("seconds", median(int(count), step))
    measure_peak_memory()


if __name__ == "__main__":
    main(*sys.argv[1:])
