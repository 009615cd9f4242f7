"""The networks and optimisers of `networks.rs` in PyTorch, with the same names for their weights."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn


def chain(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(layers))


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def normalised(channels: int, filters: int, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=False)
    return chain(conv=conv, norm=nn.BatchNorm2d(filters))


class ResidualBlock(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.first = normalised(channels, filters, 3, filters // channels)
        self.second = normalised(filters, filters, 3, 1)
        same = channels == filters
        self.shortcut = nn.Identity() if same else normalised(channels, filters, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def network(name: str) -> nn.Module:
    conv, pool, flat, dense = nn.Conv2d, nn.MaxPool2d(2), nn.Flatten(), nn.Linear
    # fmt: off
    match name:
        case "A":
            return chain(
                conv1=conv(1, 32, 3), r1=relu(), p1=pool, conv2=conv(32, 64, 3), r2=relu(), p2=pool,
                conv3=conv(64, 64, 3), r3=relu(), flat=flat,
                hidden=dense(576, 64), r4=relu(), scores=dense(64, 10))
        case "B":
            return chain(
                conv1=conv(1, 32, 3), r1=relu(), conv2=conv(32, 64, 3), r2=relu(), p2=pool,
                drop1=nn.Dropout(0.25), flat=flat,
                hidden=dense(9216, 128), r3=relu(), drop2=nn.Dropout(0.5), scores=dense(128, 10))
        case "C":
            return chain(
                conv1=conv(1, 20, 5), r1=relu(), p1=pool, conv2=conv(20, 50, 5), r2=relu(), p2=pool,
                flat=flat, hidden=dense(800, 500), r3=relu(), scores=dense(500, 10))
        case "MLP":
            return chain(
                flat=flat, first=dense(784, 512), r1=relu(),
                hidden=dense(512, 256), r2=relu(), scores=dense(256, 10))
        case "ResNet":
            return chain(
                stem=normalised(3, 16, 3, 1), r1=relu(), block1=ResidualBlock(16, 16),
                block2=ResidualBlock(16, 32), block3=ResidualBlock(32, 64),
                pool=nn.AdaptiveAvgPool2d(1), flat=flat, scores=dense(64, 10))
    # fmt: on
    raise ValueError(f"there is no network {name}")


def optimiser(name: str, model: nn.Module) -> Any:
    """Each in its fastest form."""
    match name:
        case "SGD":
            return torch.optim.SGD(model.parameters(), 0.01, momentum=0.5, fused=True)
        case "Adam":
            return torch.optim.Adam(model.parameters(), 0.001, fused=True)
        case "AdamW":
            return torch.optim.AdamW(model.parameters(), 0.001, weight_decay=0.1, fused=True)
        case "Adadelta":
            return torch.optim.Adadelta(model.parameters(), 0.1, rho=0.95, eps=1e-7)
    raise ValueError(f"there is no optimiser {name}")


def step(model: nn.Module, method: Any, images: torch.Tensor, labels: torch.Tensor) -> float:
    method.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    method.step()
    return float(loss.detach())


def shaped_for(name: str, images: torch.Tensor) -> torch.Tensor:
    """The ResNet takes 3×32×32, so its 1×28×28 images are padded and repeated."""
    return nn.functional.pad(images, [2] * 4).repeat(1, 3, 1, 1) if name == "ResNet" else images
