"""Checks classify's logits against PyTorch's for the same weights and input.

    REEL_DEVICE=cpu classify photo.jpg --dump dump.safetensors
    python compare.py model.safetensors dump.safetensors

It needs the packages torch and safetensors. Weights that classify has fine-tuned work too.
"""

import argparse
import sys

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

TOLERANCE = 1e-4


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if inputs != outputs:
            self.downsample.extend([conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x))


def resnet18(classes: int) -> nn.Sequential:
    model = nn.Sequential()
    model.conv1, model.bn1 = conv(3, 64, 7, 2), nn.BatchNorm2d(64)
    model.act1, model.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for i, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
        stage = nn.Sequential(BasicBlock(inputs, outputs, outputs // inputs), BasicBlock(outputs, outputs, 1))
        model.add_module(f"layer{i}", stage)
    model.pool, model.flatten, model.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights")
    parser.add_argument("dump")
    arguments = parser.parse_args()
    weights, dump = load_file(arguments.weights), load_file(arguments.dump)

    model = resnet18(len(weights["fc.bias"]))
    model.load_state_dict(weights)
    with torch.no_grad():
        expected = model.eval()(dump["input"])
    error = float((dump["logits"] - expected).abs().max() / expected.abs().max())
    print(f"largest difference {error:.2e} of the largest logit; the tolerance is {TOLERANCE:.0e}")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
