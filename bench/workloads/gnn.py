"""A message-passing network on a random graph."""

import torch
from torch import Tensor, nn

from .parts import Workload, classify, perceptron


class MessagePassing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge, self.node = (perceptron([2 * width, width, width], nn.ReLU) for _ in range(2))
        self.norm = nn.LayerNorm(width)

    def forward(self, h: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        messages = self.edge(torch.cat((h.index_select(0, senders), h.index_select(0, receivers)), 1))
        received = torch.zeros_like(h).index_add_(0, receivers, messages)
        return self.norm(h + self.node(torch.cat((h, received), 1)))


class Gnn(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode, self.head = nn.Linear(width, width), nn.Linear(width, 40)
        self.layers = nn.ModuleList(MessagePassing(width) for _ in range(4))

    def forward(self, features: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        h = self.encode(features)
        for layer in self.layers:
            h = layer(h, senders, receivers)
        return self.head(h)


def gnn(small: bool) -> Workload:
    nodes, edges, width = (200, 2000, 16) if small else (50_000, 500_000, 128)
    senders, receivers = (torch.randint(nodes, (edges,)) for _ in range(2))
    batch = (torch.randn(nodes, width), senders, receivers, torch.randint(40, (nodes,)))
    return Workload(Gnn(width), [batch], classify, "adam")
