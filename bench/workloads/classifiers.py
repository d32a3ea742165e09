"""Classifiers: a perceptron, and five convolutional networks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import Workload, classify, conv, conv_with_bias, perceptron


def images(model: nn.Module, shape: tuple[int, ...], classes: int, autocast: bool) -> Workload:
    layout = torch.channels_last
    x = torch.randn(shape).contiguous(memory_format=layout)
    y = torch.randint(classes, shape[:1])
    return Workload(model.to(memory_format=layout), [(x, y)], classify, "sgd", autocast)


def mlp(small: bool) -> Workload:
    batch = 8 if small else 128
    model = perceptron([784, 256, 256, 10], nn.ReLU)
    return Workload(model, [(torch.randn(batch, 784), torch.randint(10, (batch,)))], classify, "adam")


def lenet(small: bool) -> Workload:
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10))
    return images(model, (8 if small else 128, 1, 28, 28), 10, autocast=False)


def alexnet(small: bool) -> Workload:
    shape, features, hidden = ((2, 3, 64, 64), 256, 64) if small else ((128, 3, 224, 224), 9216, 4096)
    model = nn.Sequential(
        nn.Conv2d(3, 96, 11, stride=4, padding=2), nn.ReLU(), nn.LocalResponseNorm(5, k=2.0), nn.MaxPool2d(3, 2),
        nn.Conv2d(96, 256, 5, padding=2), nn.ReLU(), nn.LocalResponseNorm(5, k=2.0), nn.MaxPool2d(3, 2),
        nn.Conv2d(256, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Flatten(),
        nn.Dropout(0.5), nn.Linear(features, hidden), nn.ReLU(),
        nn.Dropout(0.5), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 1000))
    return images(model, shape, 1000, autocast=True)


class WideBlock(nn.Module):
    def __init__(self, cin: int, cout: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(cin), conv(cin, cout, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(cout), conv(cout, cout, 3)
        self.project = conv(cin, cout, 1, stride) if cin != cout else None

    def forward(self, x: Tensor) -> Tensor:
        h = F.relu(self.bn1(x))
        skip = x if self.project is None else self.project(h)
        return self.conv2(F.relu(self.bn2(self.conv1(h)))) + skip


def wrn16_10(small: bool) -> Workload:
    layers, cin = [conv(3, 16, 3)], 16
    widening, shape = (2, (4, 3, 8, 8)) if small else (10, (128, 3, 32, 32))
    for width, stride in ((16, 1), (32, 2), (64, 2)):
        cout = widening * width
        layers += [WideBlock(cin, cout, stride), WideBlock(cout, cout, 1)]
        cin = cout
    head = [nn.BatchNorm2d(cin), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(cin, 10)]
    return images(nn.Sequential(*layers, *head), shape, 10, autocast=True)


class Bottleneck(nn.Module):
    def __init__(self, cin: int, width: int, stride: int) -> None:
        super().__init__()
        cout = 4 * width
        self.body = nn.Sequential(
            conv(cin, width, 1), nn.BatchNorm2d(width), nn.ReLU(inplace=True),
            conv(width, width, 3, stride), nn.BatchNorm2d(width), nn.ReLU(inplace=True),
            conv(width, cout, 1), nn.BatchNorm2d(cout))
        self.skip = nn.Sequential(conv(cin, cout, 1, stride), nn.BatchNorm2d(cout)) if cin != cout else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x), inplace=True)


def resnet50(small: bool) -> Workload:
    stem, shape = (8, (4, 3, 64, 64)) if small else (64, (256, 3, 224, 224))
    layers, cin = [conv(3, stem, 7, 2), nn.BatchNorm2d(stem), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], stem
    for width, blocks, stride in ((stem, 3, 1), (2 * stem, 4, 2), (4 * stem, 6, 2), (8 * stem, 3, 2)):
        for block in range(blocks):
            layers.append(Bottleneck(cin, width, stride if block == 0 else 1))
            cin = 4 * width
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(cin, 1000)]
    return images(nn.Sequential(*layers, *head), shape, 1000, autocast=True)


def conv_norm_silu(cin: int, cout: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(cin, cout, size, stride, groups), nn.BatchNorm2d(cout), nn.SiLU())


class MbConv(nn.Module):
    def __init__(self, cin: int, cout: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = cin * expansion
        self.residual = cin == cout and stride == 1
        self.expand = conv_norm_silu(cin, wide, 1) if expansion > 1 else nn.Identity()
        self.depthwise = conv_norm_silu(wide, wide, 3, stride, wide)
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), conv_with_bias(wide, cin // 4, 1), nn.SiLU(),
            conv_with_bias(cin // 4, wide, 1), nn.Sigmoid())
        self.project = nn.Sequential(conv(wide, cout, 1), nn.BatchNorm2d(cout))

    def forward(self, x: Tensor) -> Tensor:
        h = self.depthwise(self.expand(x))
        h = self.project(h * self.excite(h))
        return x + h if self.residual else h


def mobilenet(small: bool) -> Workload:
    cin, top = 32, 64 if small else 1280
    layers = nn.Sequential(conv_norm_silu(3, cin, 3, 2))
    for cout, expansion, stride in ((16, 1, 1), (24, 6, 2), (40, 6, 2), (80, 6, 2), (80, 6, 1), (192, 6, 2)):
        layers.append(MbConv(cin, cout, expansion, stride))
        cin = cout
    layers.extend([conv_norm_silu(cin, top, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(top, 1000)])
    return images(layers, (8, 3, 32, 32) if small else (128, 3, 224, 224), 1000, autocast=True)
