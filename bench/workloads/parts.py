"""What several workloads share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

Batch = tuple[Tensor, ...]


@dataclass
class Workload:
    model: nn.Module
    batches: list[Batch]  # one, or a cycle of different shapes
    loss: Callable[..., Tensor]  # (model, *batch) -> scalar
    optimizer: str | None  # sgd, adam or adamw; None for inference
    autocast: bool = False  # to bfloat16
    max_grad_norm: float | None = None

    @property
    def ragged(self) -> bool:
        return len(self.batches) > 1


def classify(model: nn.Module, *batch: Tensor) -> Tensor:
    *inputs, labels = batch
    return F.cross_entropy(model(*inputs), labels)


def next_token(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x).flatten(0, 1), y.flatten())


def perceptron(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    """Linear layers with an activation between them, and none after the last."""
    layers = nn.Sequential(nn.Linear(widths[0], widths[1]))
    for cin, cout in zip(widths[1:], widths[2:]):
        layers.extend([activation(), nn.Linear(cin, cout)])
    return layers


def conv(cin: int, cout: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """Padded so that only the stride changes the size."""
    return nn.Conv2d(cin, cout, size, stride, size // 2, groups=groups, bias=False)


def conv_with_bias(cin: int, cout: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(cin, cout, size, stride, size // 2)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(x).chunk(3, 2))
        return self.out(merge_heads(F.scaled_dot_product_attention(q, k, v, mask, self.dropout)))
