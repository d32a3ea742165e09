#!/usr/bin/env python3
"""The twin of `fashion_mnist --epochs 1` on the CPU: prints the seconds that one epoch takes in PyTorch."""

import argparse
import gzip
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def read_idx(path: Path, header_bytes: int) -> Tensor:
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8)[header_bytes:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().data
    images = read_idx(folder / "train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    labels = read_idx(folder / "train-labels-idx1-ubyte.gz", 8).long()
    for layout in (torch.contiguous_format, torch.channels_last):
        model = nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
            nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)).to(memory_format=layout)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
        start = time.perf_counter()
        for batch in torch.randperm(len(labels)).split(128):
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch].contiguous(memory_format=layout)), labels[batch]).backward()
            optimizer.step()
        print(f"{layout}: {time.perf_counter() - start:.1f} s on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
