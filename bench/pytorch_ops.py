#!/usr/bin/env python3
"""The PyTorch twin of `reel-bench ops`. With --compare it runs both, and prints their times side by side."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Operands = Callable[[Tensor], list[Tensor]]
Call = Callable[..., Tensor]
Clock = Callable[[], float]


@dataclass
class Case:
    """One op, as ops_cases.cpp has it. `operands` sets it up from a random [N, C, H, W] tensor."""

    group: str
    name: str
    operands: Operands
    call: Call


def noise(x: Tensor, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=x.dtype, device=x.device)


def one(x: Tensor) -> list[Tensor]:
    return [x]


def two(x: Tensor) -> list[Tensor]:
    return [x, torch.randn_like(x)]


def matrix(x: Tensor) -> list[Tensor]:
    return [x.reshape(x.size(0) * x.size(1), -1)]


def per_channel(x: Tensor) -> list[Tensor]:
    return [x, noise(x, x.size(1)), noise(x, x.size(1))]


def per_column(x: Tensor) -> list[Tensor]:
    (rows,) = matrix(x)
    return [rows, noise(x, rows.size(1)), noise(x, rows.size(1))]


def filters(x: Tensor) -> list[Tensor]:
    return [x, noise(x, x.size(1), x.size(1), 3, 3)]


def with_indices(dim: int, x: Tensor) -> list[Tensor]:
    (rows,) = matrix(x)
    return [rows, torch.randint(rows.size(dim), rows.shape, device=x.device)]


def with_index_per_row(dim: int, x: Tensor) -> list[Tensor]:
    (rows,) = matrix(x)
    return [rows, torch.randint(rows.size(dim), rows.shape[:1], device=x.device)]


def with_vocabulary(vocabulary: int, x: Tensor) -> list[Tensor]:
    return [noise(x, vocabulary, x.size(2) * x.size(3)), torch.randint(vocabulary, x.shape[:2], device=x.device)]


def with_matrix(x: Tensor) -> list[Tensor]:
    rows, bias, _ = per_column(x)
    return [rows, noise(x, len(bias), len(bias)), bias]


def ctc_operands(x: Tensor) -> list[Tensor]:
    scores = x.flatten(2).transpose(0, 1).float().contiguous().log_softmax(2)
    steps, batch, classes = scores.shape
    length = steps // 4 + 1
    targets = torch.randint(1, classes, (batch, length), device=x.device)
    return [scores, targets, torch.full((batch,), steps), torch.full((batch,), length)]


def with_grid(channels: int, x: Tensor) -> list[Tensor]:
    images = x[:, :channels].clone()
    identity = torch.eye(2, 3, dtype=x.dtype, device=x.device).expand(len(x), 2, 3)
    grid = F.affine_grid(identity, list(images.shape), align_corners=False)
    return [images, grid + 0.05 * torch.randn_like(grid)]


def with_bags(x: Tensor) -> list[Tensor]:
    bags = x.size(0) * x.size(1)
    ids = torch.randint(100_000, (32 * bags,), device=x.device)
    return [ids, noise(x, 100_000, 128), 32 * torch.arange(bags, device=x.device)]


def with_destinations(x: Tensor) -> list[Tensor]:
    rows = x.reshape(-1, x.size(3))
    count = x.size(0) * x.size(1)
    return [noise(x, count, x.size(3)), torch.randint(count, (len(rows), 1), device=x.device).expand(rows.shape), rows]


def point_sets(factor: int, x: Tensor) -> list[Tensor]:
    return two(noise(x, factor * x.size(1), x.size(3)))


def with_window(x: Tensor) -> list[Tensor]:
    return [noise(x, len(x), x[0].numel() // 4), torch.hann_window(512, dtype=x.dtype, device=x.device)]


def systems(count: int, n: int, x: Tensor) -> list[Tensor]:
    a = noise(x, count, n, n) / n
    return [a + a.mT + 8 * torch.eye(n, dtype=x.dtype, device=x.device), noise(x, count, n, 4)]


def recurrent(name: str, kind: Callable[..., torch.nn.Module]) -> Case:
    layers: list[torch.nn.Module] = []

    def operands(x: Tensor) -> list[Tensor]:
        layers.append(kind(x.size(1), x.size(1), device=x.device, dtype=x.dtype))
        return [noise(x, x.size(2), x.size(0), x.size(1)), *layers[-1].parameters()]

    return Case("layer", name, operands, lambda x, *_: layers[-1](x)[0])


def per_dim(group: str, name: str, operands: Operands, call: Call) -> Iterator[Case]:
    for dim in range(4):
        yield Case(group, f"{name}_{dim}", operands, partial(call, dim=dim))


def tensor_cases() -> Iterator[Case]:
    case = partial(Case, "elementwise")
    yield case("add", two, torch.add)
    yield case("scale", one, lambda x: x * 1.5)
    yield case("add_channel", lambda x: [x, noise(x, x.size(1), 1, 1)], torch.add)
    yield case("exp", one, torch.exp)
    yield case("pow", one, lambda x: x.pow(2.5))
    yield case("greater", two, torch.gt)
    yield case("where", lambda x: [x > 0, *two(x)], torch.where)
    yield case("to_float16", one, Tensor.half)

    case = partial(Case, "reduce")
    yield case("sum", one, torch.sum)
    yield case("argmax", one, torch.argmax)
    yield case("var", one, torch.var)
    yield case("mean_per_channel", one, lambda x: x.mean((0, 2, 3)))
    yield case("sum_of_rows", matrix, lambda x: x.sum(1))
    yield case("sum_of_columns", matrix, lambda x: x.sum(0))
    yield from per_dim("reduce", "sum", one, torch.sum)
    yield from per_dim("reduce", "max", one, lambda x, dim: x.max(dim).values)
    yield from per_dim("reduce", "var", one, torch.var)

    case = partial(Case, "copy")
    nhwc = partial(Tensor.contiguous, memory_format=torch.channels_last)
    yield case("clone", one, torch.clone)
    yield case("transpose", matrix, lambda x: x.t().contiguous())
    yield case("to_nhwc", lambda x: [x.contiguous()], nhwc)
    yield case("to_nchw", lambda x: [nhwc(x)], Tensor.contiguous)
    yield case("swap_heads", one, lambda x: x.transpose(1, 2).contiguous())
    yield case("flip", one, lambda x: x.flip(3))
    yield from per_dim("copy", "cat", two, lambda x, y, dim: torch.cat([x, y], dim))

    case = partial(Case, "index")
    yield case("gather_0", partial(with_indices, 0), lambda x, index: x.gather(0, index))
    yield case("gather_1", partial(with_indices, 1), lambda x, index: x.gather(1, index))
    yield case("index_select", partial(with_index_per_row, 0), lambda x, index: x.index_select(0, index))

    case = partial(Case, "sort")
    yield case("sort_all", one, lambda x: x.flatten().sort().values)
    yield case("sort_rows", matrix, lambda x: x.sort().values)
    yield case("sort_3", one, lambda x: x.sort().values)
    yield case("sort_samples", one, lambda x: x.flatten(1).sort().values)
    yield case("sort_columns", matrix, lambda x: x.sort(0).values)
    yield case("topk", one, lambda x: x.flatten(1).topk(min(50, x[0].numel())).values)

    case = partial(Case, "random")
    yield case("rand", lambda x: [torch.empty_like(x)], Tensor.uniform_)
    yield case("randn", lambda x: [torch.empty_like(x)], Tensor.normal_)


def layer_cases() -> Iterator[Case]:
    case = partial(Case, "layer")
    for name in ("relu", "sigmoid", "tanh", "elu", "gelu", "silu", "dropout"):
        yield case(name, one, getattr(F, name))
    yield case("softmax", matrix, lambda x: x.softmax(1))
    yield case("softmax_channels", one, lambda x: x.softmax(1))
    yield case("log_softmax", matrix, lambda x: x.log_softmax(1))
    yield case("cross_entropy", partial(with_index_per_row, 1), F.cross_entropy)
    yield case("mse_loss", two, F.mse_loss)
    yield case("batch_norm", per_channel, lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True))
    yield case("instance_norm", per_channel, lambda x, w, b: F.instance_norm(x, None, None, w, b))
    yield case("group_norm", per_channel, lambda x, w, b: F.group_norm(x, 1 if x.size(1) % 32 else 32, w, b))
    yield case("layer_norm", per_column, lambda x, w, b: F.layer_norm(x, w.shape, w, b))
    yield case("rms_norm", per_column, lambda x, w, _: F.rms_norm(x, w.shape, w))
    yield case("local_response_norm", one, lambda x: F.local_response_norm(x, 5))
    yield case("max_pool2d", one, lambda x: F.max_pool2d(x, 3, stride=2, padding=1))
    yield case("avg_pool2d", one, lambda x: F.avg_pool2d(x, 2))
    yield case("adaptive_avg_pool2d", one, lambda x: F.adaptive_avg_pool2d(x, 1))
    yield case("interpolate", one, lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"))
    yield case("pad", one, lambda x: F.pad(x, (1, 1, 1, 1), mode="reflect"))
    yield case("embedding", partial(with_index_per_row, 0), lambda table, index: F.embedding(index, table))
    for rows in (65, 50304):
        yield case(f"embedding_{rows}", partial(with_vocabulary, rows), lambda table, ids: F.embedding(ids, table))
    yield case("linear", with_matrix, F.linear)
    yield case("conv2d", filters, partial(F.conv2d, padding=1))
    yield case("conv_transpose2d", filters, partial(F.conv_transpose2d, padding=1))
    yield case("attention", three, partial(F.scaled_dot_product_attention, is_causal=True))
    yield case("attention_dropout", three, partial(F.scaled_dot_product_attention, dropout_p=0.1, is_causal=True))
    yield case("attention_padded", three_with_padding, F.scaled_dot_product_attention)
    yield case("ctc_loss", ctc_operands, F.ctc_loss)
    yield recurrent("lstm", torch.nn.LSTM)
    yield recurrent("gru", torch.nn.GRU)


def three(x: Tensor) -> list[Tensor]:
    return [*two(x), torch.randn_like(x)]


def three_with_padding(x: Tensor) -> list[Tensor]:
    batch, _, length, _ = x.shape
    lengths = torch.randint(length // 2, length + 1, (batch, 1, 1, 1), device=x.device)
    return [*three(x), torch.arange(length, device=x.device) < lengths]


def scatter_reduce(reduce: str, table: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    return table.scatter_reduce(0, index, rows, reduce)


def science_cases() -> Iterator[Case]:
    case = partial(Case, "science")
    for channels in (3, 64):
        yield case(f"grid_sample_{channels}", partial(with_grid, channels), partial(F.grid_sample, align_corners=False))
    for mode in ("mean", "max"):
        yield case(f"embedding_bag_{mode}", with_bags, partial(F.embedding_bag, mode=mode))
    for reduce in ("sum", "mean", "amax"):
        yield case(f"scatter_reduce_{reduce}", with_destinations, partial(scatter_reduce, reduce))
    yield case("cdist", partial(point_sets, 32), torch.cdist)
    yield case("cdist_taxicab", partial(point_sets, 4), partial(torch.cdist, p=1))
    yield case("stft", with_window, lambda x, window: torch.stft(x, 512, window=window.detach(), return_complex=True))
    for count, n in ((1 << 20, 3), (4096, 32), (2, 1024)):
        yield case(f"inv_{n}", partial(systems, count, n), lambda a, _: torch.linalg.inv(a))
        yield case(f"solve_{n}", partial(systems, count, n), torch.linalg.solve)
        yield case(f"cholesky_{n}", partial(systems, count, n), lambda a, _: torch.linalg.cholesky(a))
        yield case(f"eigh_{n}", partial(systems, min(count, 8192), n), lambda a, _: torch.linalg.eigh(a).eigenvalues)


def milliseconds(action: Callable[[], object], device: torch.device, clock: Clock) -> float:
    """The median of five runs of about 5 ms, after a call that tunes."""

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    def run(count: int) -> float:
        wait()
        start = clock()
        for _ in range(count):
            action()
        wait()
        return (clock() - start) * 1e3 / count

    run(1)
    count = 1 + int(5 / max(run(1), 0.005))
    return statistics.median(run(count) for _ in range(5))


def measure(case: Case, x: Tensor, clock: Clock) -> dict[str, Any]:
    operands = case.operands(x)
    if case.group in ("layer", "science"):
        operands = [t if t.requires_grad else t.detach().requires_grad_(t.is_floating_point()) for t in operands]
    line = {"op": case.name, "ms": milliseconds(lambda: case.call(*operands), x.device, clock)}
    if leaves := [t for t in operands if t.requires_grad]:
        result = case.call(*operands)
        backward = partial(torch.autograd.grad, result, leaves, torch.randn_like(result), True, allow_unused=True)
        line["backward_ms"] = milliseconds(backward, x.device, clock)
    return line


def reel_lines(args: argparse.Namespace) -> list[dict[str, Any]]:
    options = ["--json", "--shape", args.shape, "--dtype", args.dtype, "--device", args.device]
    options += ["--channels-last"] * args.channels_last + ["--cpu-time"] * args.cpu_time
    command = [args.compare, "ops", *args.names, *options]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    return [json.loads(line) for line in output.splitlines()]


def keep_best(lines: dict[str, dict[str, Any]], line: dict[str, Any]) -> None:
    """Merges an op's line with that of earlier rounds."""
    earlier = lines.get(line["op"], line)
    lines[line["op"]] = {key: (max if "share" in key else min)(value, earlier[key]) for key, value in line.items()}


def side_by_side(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    cells = [theirs["op"]]
    for prefix in ("", "backward_"):
        if (key := f"{prefix}ms") in theirs and key in ours:
            ratio = ours[key] / theirs[key]
            cells += [f"{ours[key]:.3f}", f"{theirs[key]:.3f}", f"{ratio:.2f}", f"{ours[f'{prefix}share']:.0%}"]
    return "| " + " | ".join(cells + [""] * (9 - len(cells))) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="ops or groups; all by default")
    parser.add_argument("--shape", default="64,256,64,64", help="N,C,H,W")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", "float16", "bfloat16"])
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cpu-time", action="store_true", help="count the calling thread's processor time")
    parser.add_argument("--compare", metavar="REEL_BENCH", help="the path of reel-bench")
    parser.add_argument("--rounds", type=int, default=1, help="keeps the best of so many times, for a busy host")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds takes a positive count")

    cases = [*tensor_cases(), *layer_cases(), *science_cases()]
    if unknown := set(args.names) - {name for case in cases for name in (case.name, case.group)}:
        parser.error(f"unknown op: {', '.join(sorted(unknown))}")
    sizes = args.shape.split(",")
    if len(sizes) != 4 or not all(size.isdecimal() and int(size) > 0 for size in sizes):
        parser.error("--shape takes four positive sizes, as in 64,256,64,64")
    cases = [case for case in cases if not args.names or {case.name, case.group} & set(args.names)]

    # As reel does by default.
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    x = torch.randn([int(size) for size in sizes], dtype=getattr(torch, args.dtype), device=args.device)
    if args.channels_last:
        x = x.contiguous(memory_format=torch.channels_last)

    if args.compare:
        print(f"{torch.cuda.get_device_name(x.device) if x.is_cuda else 'CPU'}, PyTorch {torch.__version__}\n")
        print("| op | reel ms | PyTorch ms | ratio | share | backward: reel ms | PyTorch ms | ratio | share |")
        print("| --- " * 9 + "|")
    has_failed = False
    ours: dict[str, dict[str, Any]] = {}
    theirs: dict[str, dict[str, Any]] = {}
    for rounds_left in reversed(range(args.rounds)):
        for line in reel_lines(args) if args.compare else []:
            keep_best(ours, line)
        for case in cases:
            try:
                keep_best(theirs, measure(case, x, time.thread_time if args.cpu_time else time.perf_counter))
            except RuntimeError as error:  # A shape that one op cannot take should not cost the others their turn.
                print(f"{case.name} failed: {error}", file=sys.stderr)
                has_failed = True
                continue
            if rounds_left == 0:
                line = theirs[case.name]
                print(side_by_side(ours.get(case.name, {}), line) if args.compare else json.dumps(line), flush=True)
    ratios = [ours[op][key] / theirs[op][key]
              for op in theirs for key in ("ms", "backward_ms") if key in ours.get(op, {})]
    if ratios:
        print(f"\nThe geometric mean of the {len(ratios)} ratios is {statistics.geometric_mean(ratios):.2f}.")
    return int(has_failed or (bool(args.compare) and len(ours) < len(cases)))


if __name__ == "__main__":
    sys.exit(main())
