"""Times in eager PyTorch, on the GPU, the calls that main.cpp times in reel."""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]


def microseconds(action: Callable[[], object], calls: int = 10) -> float:
    """The best of three rounds."""
    action()
    rounds = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        torch.cuda.synchronize()
        rounds.append(time.perf_counter() - start)
    return min(rounds) / calls * 1e6


def report(name: str, shape: list[int], dtype: torch.dtype, layer: Layer, nhwc: bool = False) -> None:
    layout = torch.channels_last if nhwc else torch.contiguous_format
    x = torch.randn(shape, dtype=dtype, device="cuda").to(memory_format=layout).requires_grad_()
    weight = torch.ones(shape[1], device="cuda", requires_grad=True)
    bias = torch.zeros(shape[1], device="cuda", requires_grad=True)

    def forward() -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16):
            return layer(x, weight, bias)

    y = forward()
    grad = torch.randn_like(y)
    there = microseconds(forward)
    back = microseconds(lambda: torch.autograd.grad(y, (x, weight, bias), grad, retain_graph=True, allow_unused=True))
    case = f"{name:<14} {shape!s:<20} {str(dtype).removeprefix('torch.'):<9} {'NHWC' if nhwc else '':<5}"
    print(f"{case} forward {there:7.1f} us  backward {back:7.1f} us", flush=True)


def batch_norm_of(channels: int) -> Layer:
    mean, variance = torch.zeros(channels, device="cuda"), torch.ones(channels, device="cuda")
    return lambda x, weight, bias: F.batch_norm(x, mean, variance, weight, bias, training=True)


def main() -> None:
    half, full = torch.bfloat16, torch.float32
    images = [
        (256, 64, 56),
        (256, 256, 56),
        (256, 512, 28),
        (256, 256, 14),
        (256, 1024, 14),
        (256, 512, 7),
        (128, 160, 32),
    ]
    for batch, channels, size in images:
        report("batch_norm", [batch, channels, size, size], half, batch_norm_of(channels), nhwc=True)
    labels = torch.randint(50304, (8192,), device="cuda")
    report("batch_norm", [64, 256, 56, 56], full, batch_norm_of(256))
    report("group_norm", [32, 256, 64, 64], full, lambda x, weight, bias: F.group_norm(x, 32, weight, bias))
    report("layer_norm", [8192, 768], full, lambda x, weight, bias: F.layer_norm(x, (768,), weight, bias))
    report("cross_entropy", [8192, 50304], half, lambda x, *_: F.cross_entropy(x, labels))
    report("log_softmax", [32768, 1024], full, lambda x, *_: x.log_softmax(1))
    report("gelu", [8192, 3072], half, lambda x, *_: F.gelu(x, approximate="tanh"))
    report("dropout", [16384, 1536], half, lambda x, *_: F.dropout(x))


if __name__ == "__main__":
    main()
