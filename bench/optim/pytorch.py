"""Times in PyTorch, on the GPU, the calls that main.cpp times in reel."""

import itertools
import time
from collections.abc import Callable

import torch


def report(model: str, what: str, calls: int, call: Callable[[], object]) -> None:
    call()
    rounds = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        rounds.append(time.perf_counter() - start)
    print(f"{model:<5} {what:<6} {min(rounds) / calls * 1e6:8.1f} us", flush=True)


def time_model(model: str, sizes: list[int], calls: int) -> None:
    parameters = [torch.randn(size, device="cuda", requires_grad=True) for size in sizes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    report(model, "AdamW", calls, torch.optim.AdamW(parameters, fused=True).step)
    report(model, "SGD", calls, torch.optim.SGD(parameters, momentum=0.9, weight_decay=1e-4, fused=True).step)
    count = itertools.count(1)
    report(model, "clip", calls, lambda: torch.nn.utils.clip_grad_norm_(parameters, 0.999 ** next(count)))


def main() -> None:
    time_model("mlp", [784 * 256, 256, 256 * 256, 256, 2560, 10], 500)
    w = 768
    block = [w, w, 3 * w * w, 3 * w, w * w, w, w, w, 4 * w * w, 4 * w, 4 * w * w, w]
    time_model("gpt2", [50304 * w, 1024 * w, w, w] + 12 * block, 10)


if __name__ == "__main__":
    main()
