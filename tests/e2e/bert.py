"""Writes 20 batches and a head to `given.safetensors`, fine-tunes `minilm`, and prints the losses."""

import torch
from safetensors.torch import save_file
from transformers import BertModel

torch.manual_seed(0)
labels = torch.randint(3, (160,))
tokens = torch.randint(2000, 3000, (160, 12))
tokens[:, 0] = 101
tokens[:, 1:3] = 5000 + labels[:, None]
tokens *= torch.arange(12) < torch.randint(4, 13, (160, 1))
head = torch.nn.Linear(384, 3)
given = {"tokens": tokens, "labels": labels, "head.weight": head.weight, "head.bias": head.bias}
save_file(given, "given.safetensors")

# candle-transformers' BERT has no dropout.
bert = BertModel.from_pretrained("minilm", add_pooling_layer=False, local_files_only=True).eval()
optimizer = torch.optim.AdamW([*bert.parameters(), *head.parameters()], 1e-4, weight_decay=0.01)
for batch, targets in zip(tokens.chunk(20), labels.chunk(20), strict=True):
    states = bert(batch, attention_mask=batch != 0).last_hidden_state
    loss = torch.nn.functional.cross_entropy(head(states[:, 0]), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
