"""A radiance field: a narrow perceptron on very many points."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import Workload, perceptron


class Nerf(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(torch.exp2(torch.arange(8.0)) * math.pi)
        self.field = perceptron([3 + 2 * 3 * 8, 64, 64, 64, 64, 4], nn.ReLU)

    def forward(self, points: Tensor) -> Tensor:
        angles = (points.unsqueeze(2) * self.frequencies).flatten(1)
        return self.field(torch.cat((points, angles.sin(), angles.cos()), 1)).sigmoid()


def nerf(small: bool) -> Workload:
    def loss(model: nn.Module, points: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(model(points), targets)

    count = 256 if small else 1 << 18
    return Workload(Nerf(), [(torch.rand(count, 3), torch.rand(count, 4))], loss, "adam", autocast=True)
