"""A diffusion model that learns to predict the noise in an image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import SelfAttention, Workload, conv_with_bias, perceptron


class ResBlock(nn.Module):
    def __init__(self, cin: int, cout: int, time_width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(32, cin), nn.SiLU(), conv_with_bias(cin, cout, 3))
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(time_width, cout))
        self.second = nn.Sequential(nn.GroupNorm(32, cout), nn.SiLU(), conv_with_bias(cout, cout, 3))
        self.skip = conv_with_bias(cin, cout, 1) if cin != cout else None

    def forward(self, x: Tensor, when: Tensor) -> Tensor:
        h = self.second(self.first(x) + self.time(when)[:, :, None, None])
        return h + (x if self.skip is None else self.skip(x))


class UNet(nn.Module):
    """Three levels of c, 2c and 4c channels, with attention in the lowest."""

    def __init__(self, c: int) -> None:
        super().__init__()
        t = 4 * c
        self.frequencies = nn.Buffer(torch.exp(torch.arange(c // 2) * (-math.log(10000.0) / (c // 2))))
        self.time, self.stem = perceptron([c, t, t], nn.SiLU), conv_with_bias(3, c, 3)
        self.down1, self.shrink1 = ResBlock(c, c, t), conv_with_bias(c, c, 3, 2)
        self.down2, self.shrink2 = ResBlock(c, 2 * c, t), conv_with_bias(2 * c, 2 * c, 3, 2)
        self.down3 = ResBlock(2 * c, 4 * c, t)
        self.norm, self.attention = nn.GroupNorm(32, 4 * c), SelfAttention(4 * c, 4)
        self.middle = ResBlock(4 * c, 4 * c, t)
        self.up3 = ResBlock(8 * c, 4 * c, t)
        self.grow2, self.up2 = conv_with_bias(4 * c, 2 * c, 3), ResBlock(4 * c, 2 * c, t)
        self.grow1, self.up1 = conv_with_bias(2 * c, c, 3), ResBlock(2 * c, c, t)
        self.head = nn.Sequential(nn.GroupNorm(32, c), nn.SiLU(), conv_with_bias(c, 3, 3))

    def forward(self, x: Tensor, steps: Tensor) -> Tensor:
        angles = steps.unsqueeze(1) * self.frequencies
        when = self.time(torch.cat((angles.sin(), angles.cos()), 1))
        skip1 = self.down1(self.stem(x), when)
        skip2 = self.down2(self.shrink1(skip1), when)
        skip3 = self.down3(self.shrink2(skip2), when)
        attended = self.attention(self.norm(skip3).flatten(2).transpose(1, 2))
        h = self.middle(skip3 + attended.transpose(1, 2).reshape(skip3.shape), when)
        h = self.up3(torch.cat((h, skip3), 1), when)
        h = self.up2(torch.cat((self.grow2(F.interpolate(h, scale_factor=2)), skip2), 1), when)
        h = self.up1(torch.cat((self.grow1(F.interpolate(h, scale_factor=2)), skip1), 1), when)
        return self.head(h)


def unet(small: bool) -> Workload:
    def loss(model: nn.Module, images: Tensor, noise: Tensor, steps: Tensor) -> Tensor:
        angle = (steps * (math.pi / 2000)).view(-1, 1, 1, 1)  # the cosine schedule
        return F.mse_loss(model(images * angle.cos() + noise * angle.sin(), steps), noise)

    channels, shape = (32, (2, 3, 8, 8)) if small else (64, (64, 3, 64, 64))
    images, noise = (torch.randn(shape).contiguous(memory_format=torch.channels_last) for _ in range(2))
    inputs = (images, noise, torch.randint(1000, shape[:1]))
    return Workload(UNet(channels).to(memory_format=torch.channels_last), [inputs], loss, "adamw", autocast=True)
