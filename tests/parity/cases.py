"""The inputs for generate.py: names with their arguments, both as PyTorch spells them."""

from collections.abc import Iterator
from itertools import chain, product
from typing import Any

import torch
from torch import Tensor

Arguments = dict[str, Any]
Calls = Iterator[tuple[str, Arguments]]

SCHEDULE_STEPS = 12


# Inputs are drawn in float32, so that a run in either precision starts from the same numbers.
def normal(*shape: int) -> Tensor:
    return torch.randn(shape).double()


def complex_normal(*shape: int) -> Tensor:
    return torch.complex(normal(*shape), normal(*shape))


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high).double()


def mask(*shape: int) -> Tensor:
    return torch.rand(shape) < 0.5


def calls(names: str, common: Arguments, *variants: Arguments) -> Calls:
    """Each of the names with each of the variants, on top of the common arguments."""
    for name, variant in product(names.split(), variants or [{}]):
        yield name, common | variant


def elementwise() -> Calls:
    for shape in ((), (0, 3), (3, 37)):
        yield from calls("abs asinh atan ceil cos cosh erf exp exp2 expm1 floor frac neg round sign sin sinh "
                         "square trunc", {"input": normal(*shape)})
        yield from calls("acosh log log10 log1p log2 reciprocal rsqrt sqrt", {"input": uniform(1.1, 4, *shape)})
        yield from calls("acos asin atanh tan", {"input": uniform(-0.9, 0.9, *shape)})
    x, y, positive = normal(2, 1, 5), normal(3, 5), uniform(0.5, 2, 3, 5)
    yield from calls("add sub mul div atan2 logaddexp maximum minimum xlogy fmod remainder eq ne lt le gt ge",
                     {"input": x}, {"other": positive}, {"other": uniform(0.5, 2)})
    yield from calls("add sub", {"input": x, "alpha": 0.5}, {"other": y}, {"other": 3})
    yield from calls("add mul remainder floor_divide bitwise_and bitwise_or bitwise_xor",
                     {"input": torch.randint(-9, 9, (3, 5)), "other": torch.randint(1, 5, (5,))})
    yield from calls("logical_and logical_or logical_xor", {"input": mask(3, 5), "other": mask(5)})
    yield from calls("isnan isinf isfinite", {"input": torch.tensor([0, 1, torch.nan, torch.inf, -torch.inf]).double()})
    yield from calls("pow", {"input": positive}, {"exponent": x}, {"exponent": 2}, {"exponent": -0.5})
    yield from calls("clamp", {"input": y}, {"min": -0.5, "max": 0.25}, {"min": x})
    yield from calls("addcmul addcdiv", {"input": x, "tensor1": y, "tensor2": positive, "value": 2})
    yield from calls("lerp", {"input": x, "end": y}, {"weight": 0.25}, {"weight": positive})
    yield "where", {"condition": mask(3, 1), "input": x, "other": y}
    yield "masked_fill", {"input": y, "mask": mask(5), "value": 2.5}


def activations() -> Calls:
    x = {"input": normal(2, 4, 9) * 4}
    yield from calls("celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 "
                     "selu sigmoid silu softplus softshrink softsign tanh tanhshrink", x)
    yield "gelu", x | {"approximate": "tanh"}
    yield "softplus", x | {"beta": 2, "threshold": 3}
    yield "prelu", x | {"weight": normal(4)}
    yield "glu", x | {"dim": 1}
    yield from calls("softmax softmin log_softmax", x, {"dim": 0}, {"dim": 1}, {"dim": -1})


def reductions() -> Calls:
    x = {"input": normal(3, 4, 33)}
    yield from calls("sum mean amax amin logsumexp var std var_mean", x, {"dim": [0, 2]}, {"dim": 1, "keepdim": True})
    yield from calls("sum mean max min argmax argmin var", x, {}, {"dim": -1})
    yield from calls("prod cumsum cumprod", x, {"dim": 0}, {"dim": 1})
    yield from calls("all any count_nonzero", {"input": mask(6, 2)}, {}, {"dim": 1})
    yield from calls("norm", {"x": x["input"]}, {}, {"ord": 1, "dim": 1}, {"ord": 3, "dim": [0, 2], "keepdim": True})
    yield "normalize", x
    yield "cosine_similarity", {"x1": normal(3, 5), "x2": normal(1, 5)}
    yield from calls("sort argsort", x, {}, {"dim": 1, "descending": True})
    yield from calls("topk", x, {"k": 5}, {"k": 2, "dim": 0, "largest": False})


def products() -> Calls:
    for left, right in (((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 4)), ((17, 33), (33, 9)),
                        ((2, 1, 3, 5), (4, 5, 2))):
        yield "matmul", {"input": normal(*left), "other": normal(*right)}
    yield "bmm", {"input": normal(2, 3, 5), "mat2": normal(2, 5, 4)}
    yield "outer", {"input": normal(3), "vec2": normal(4)}
    yield "addmm", {"input": normal(4), "mat1": normal(3, 5), "mat2": normal(5, 4), "beta": 0.5, "alpha": 2}
    yield "baddbmm", {"input": normal(3, 1), "batch1": normal(2, 3, 5), "batch2": normal(2, 5, 4), "alpha": -1}
    yield from calls("linear", {"input": normal(2, 3, 8), "weight": normal(6, 8)}, {}, {"bias": normal(6)})
    yield "einsum", {"equation": "bij,bjk,k->bi", "operands": [normal(2, 3, 4), normal(2, 4, 5), normal(5)]}
    yield "einsum", {"equation": "...ii->...i", "operands": [normal(2, 3, 3)]}


def views() -> Calls:
    x = {"input": normal(2, 3, 4)}
    yield from calls("clone flatten tril triu diag_embed", x)
    yield from calls("permute flip tile", x, {"dims": [2, 0, 1]})
    yield from calls("unsqueeze squeeze unbind", x, {"dim": 1})
    yield "reshape", x | {"shape": [4, -1]}
    yield "transpose", x | {"dim0": 0, "dim1": -1}
    yield "expand", x | {"size": [2, 2, -1, 4]}
    yield "repeat", x | {"repeats": [2, 1, 3]}
    yield "unfold", x | {"dimension": 2, "size": 2, "step": 1}
    yield "narrow", x | {"dim": 2, "start": 1, "length": 2}
    yield "select", x | {"dim": 1, "index": -1}
    yield "diagonal", x | {"offset": 1, "dim1": 1, "dim2": 2}
    yield "roll", x | {"shifts": [1, -2], "dims": [0, 2]}
    yield "chunk", x | {"chunks": 2, "dim": 1}
    yield "split", x | {"split_size_or_sections": [1, 3], "dim": 2}
    yield "repeat_interleave", x | {"repeats": torch.tensor([2, 0, 1]), "dim": 1}
    yield from calls("cat stack", {"tensors": [normal(2, 3), normal(2, 3), normal(2, 3)]}, {}, {"dim": -1})


def indexing() -> Calls:
    x, rows, index = {"input": normal(5, 4)}, torch.randint(5, (7,)), torch.randint(5, (7, 4))
    yield "gather", x | {"dim": 0, "index": index}
    yield "scatter", x | {"dim": 0, "index": torch.rand(5, 4).argsort(0)[:3], "src": normal(3, 4)}
    yield "scatter_add", x | {"dim": 0, "index": index, "src": normal(7, 4)}
    yield "index_select", x | {"dim": 0, "index": rows}
    yield "index_add", x | {"dim": 0, "index": rows, "source": normal(7, 4), "alpha": 2}
    yield "index_put", x | {"indices": [rows], "values": normal(7, 4), "accumulate": True}
    yield "masked_select", x | {"mask": mask(5, 4)}
    yield "nonzero", {"input": mask(5, 4)}
    yield "one_hot", {"input": rows, "num_classes": 6}
    yield from calls("embedding", {"input": index, "weight": normal(5, 3)}, {}, {"padding_idx": 2})


def windows() -> Calls:
    for rank, linear in ((1, "linear"), (2, "bilinear"), (3, "trilinear")):
        x, kernel = {"input": normal(2, 4, *(9, 7, 6)[:rank])}, (3,) * rank
        yield from calls(f"conv{rank}d", x | {"weight": normal(6, 4, *kernel)},
                         {"bias": normal(6)}, {"stride": 2, "padding": 1}, {"dilation": 2, "padding": "same"},
                         {"weight": normal(4, 1, *kernel), "groups": 4})
        yield from calls(f"conv_transpose{rank}d", x | {"weight": normal(4, 3, *kernel)},
                         {"bias": normal(3)}, {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2})
        yield from calls(f"max_pool{rank}d avg_pool{rank}d", x,
                         {"kernel_size": 2}, {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True})
        yield f"max_pool{rank}d", x | {"kernel_size": 2, "dilation": 2, "return_indices": True}
        yield from calls(f"adaptive_avg_pool{rank}d adaptive_max_pool{rank}d", x,
                         {"output_size": 1}, {"output_size": 4})
        yield from calls("interpolate", x, {"scale_factor": 2.0}, {"size": [5] * rank, "mode": linear},
                         {"size": [11] * rank, "mode": linear, "align_corners": True})
        for mode in ("constant", "reflect", "replicate", "circular"):
            yield "pad", x | {"pad": [1, 2] * rank, "mode": mode}
        yield "local_response_norm", x | {"size": 3, "alpha": 0.5}


def norms() -> Calls:
    x, affine = {"input": normal(3, 6, 4, 5)}, {"weight": normal(6), "bias": normal(6)}
    statistics = {"running_mean": normal(6), "running_var": uniform(0.5, 2, 6)}
    yield from calls("batch_norm", x | statistics, affine, affine | {"training": True}, {"training": True})
    yield from calls("instance_norm", x, {}, affine | statistics)
    yield from calls("group_norm", x, {"num_groups": 1}, affine | {"num_groups": 3})
    yield from calls("layer_norm rms_norm", x | {"eps": 1e-5},
                     {"normalized_shape": [4, 5]}, {"normalized_shape": [5], "weight": normal(5)})


def attention() -> Calls:
    qkv = {name: normal(2, 4, 7, 8) for name in ("query", "key", "value")}
    yield from calls("scaled_dot_product_attention", qkv, {}, {"is_causal": True, "scale": 0.5},
                     {"attn_mask": normal(7, 7)}, {"attn_mask": mask(2, 1, 7, 7) | torch.eye(7, dtype=torch.bool)},
                     {"key": normal(2, 2, 5, 8), "value": normal(2, 2, 5, 8), "enable_gqa": True})


def losses() -> Calls:
    x, labels, probabilities = normal(6, 5), torch.randperm(6) % 5, uniform(0.05, 0.95, 6, 5)
    reduced = [{"reduction": reduction} for reduction in ("mean", "sum", "none")]
    yield from calls("mse_loss l1_loss smooth_l1_loss huber_loss", {"input": x, "target": normal(6, 5)}, *reduced)
    yield from calls("cross_entropy nll_loss", {"input": x, "target": labels},
                     *reduced, {"weight": uniform(0.5, 2, 5), "ignore_index": 1})
    yield from calls("cross_entropy", {"input": x, "label_smoothing": 0.125},
                     {"target": labels}, {"target": probabilities})
    yield from calls("binary_cross_entropy", {"input": uniform(0.05, 0.95, 6, 5), "target": probabilities}, *reduced)
    yield from calls("binary_cross_entropy_with_logits", {"input": x, "target": probabilities},
                     *reduced, {"pos_weight": uniform(0.5, 2, 5)})
    yield "kl_div", {"input": x, "target": probabilities, "reduction": "batchmean"}
    lengths = {"input_lengths": torch.tensor([12, 9, 10]), "target_lengths": torch.tensor([4, 1, 3])}
    yield from calls("ctc_loss", {"logits": normal(12, 3, 5), "targets": torch.randint(1, 5, (3, 4))} | lengths,
                     *reduced)


def special_functions() -> Calls:
    x = normal(40) * 4
    yield from calls("deg2rad rad2deg digamma lgamma erfc i0 sinc signbit isposinf special.i0e special.i1 special.i1e "
                     "special.ndtr special.log_ndtr", {"input": x})
    yield from calls("erfinv logit special.entr special.erfcx special.ndtri", {"input": uniform(0.001, 0.999, 40)})
    yield "logit", {"input": x / 4, "eps": 0.125}
    yield from calls("igamma igammac special.xlog1py", {"input": uniform(0.01, 30, 40), "other": uniform(0.01, 30, 40)})
    yield from calls("hypot copysign fmax fmin logaddexp2", {"input": x, "other": normal(2, 1)})
    yield from calls("gcd lcm bitwise_left_shift bitwise_right_shift",
                     {"input": torch.randint(-99, 99, (40,)), "other": torch.randint(0, 30, (40,))})


def statistics() -> Calls:
    x = normal(3, 7)
    holes, ties = x.masked_fill(torch.arange(21).view(3, 7) % 4 == 0, torch.nan), torch.randint(0, 3, (3, 7))
    yield from calls("nansum nanmean nanmedian", {"input": holes}, {}, {"dim": 1, "keepdim": True})
    for how in ("linear", "lower", "higher", "midpoint", "nearest"):
        shares = {"q": uniform(0, 1, 3), "interpolation": how}
        yield from calls("quantile", shares | {"input": x}, {"keepdim": True}, {"dim": 0})
        yield "nanquantile", shares | {"input": holes, "dim": 1}
    yield from calls("aminmax std_mean logcumsumexp cummax cummin", {"input": x, "dim": 1})
    yield from calls("cummax cummin mode unique_consecutive", {"input": ties, "dim": 1})
    yield from calls("cov corrcoef histc pdist fliplr rot90 diff", {"input": x})
    yield "cov", {"input": x, "fweights": torch.randint(1, 4, (7,)), "aweights": uniform(0.5, 2, 7)}
    yield from calls("trapezoid cumulative_trapezoid", {"y": x}, {"x": normal(3), "dim": 0}, {"dx": 0.5})
    for p in (0, 0.5, 1, 2, 3):
        yield "cdist", {"x1": normal(2, 30, 3), "x2": normal(4, 3), "p": p}
    yield "renorm", {"input": x, "p": 3, "dim": 1, "maxnorm": 1.0}


def composite_layers() -> Calls:
    for reduce, include_self in product(("sum", "prod", "mean", "amax", "amin"), (False, True)):
        yield "scatter_reduce", {"input": normal(4, 3), "dim": 0, "index": torch.randint(0, 3, (6, 3)),
                                 "src": normal(6, 3), "reduce": reduce, "include_self": include_self}
    for mode, padding, corners in product(("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"),
                                          (False, True)):
        how = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        yield "grid_sample", how | {"input": normal(2, 2, 4, 5), "grid": normal(2, 3, 4, 2) * 2}
        yield "grid_sample", how | {"input": normal(1, 1, 1, 3), "grid": normal(1, 2, 4, 2)}
        if mode != "bicubic":
            yield "grid_sample", how | {"input": normal(2, 2, 3, 4, 2), "grid": normal(2, 2, 3, 2, 3)}
    yield from calls("affine_grid", {"theta": normal(2, 3, 4), "size": [2, 1, 2, 3, 4]}, {"align_corners": False},
                     {"align_corners": True})
    bags = {"input": torch.randint(0, 5, (9,)), "weight": normal(5, 3), "offsets": torch.tensor([0, 0, 4, 9]),
            "padding_idx": 1}
    yield from calls("embedding_bag", bags, {"mode": "max"}, {"mode": "mean", "include_last_offset": True},
                     {"mode": "sum", "per_sample_weights": normal(9)})
    window = {"kernel_size": [2, 3], "dilation": [2, 1], "padding": [1, 2], "stride": [1, 2]}
    yield "im2col", window | {"input": normal(2, 4, 5)}
    yield "fold", window | {"input": normal(2, 12, 16), "output_size": [4, 5]}
    yield "lp_pool2d", {"input": uniform(0.5, 2, 2, 5, 5), "norm_type": 3, "kernel_size": 2, "ceil_mode": True}
    scores, signs = normal(4, 5), torch.tensor([1, -1, -1, 1])
    yield from calls("multi_margin_loss", {"input": scores, "target": torch.tensor([0, 4, 4, 2])},
                     {"p": 2, "weight": uniform(0.5, 2, 5), "reduction": "none"})
    yield "multilabel_margin_loss", {"input": scores, "target": torch.randint(-1, 5, (4, 5))}
    yield "cosine_embedding_loss", {"input1": scores, "input2": normal(4, 5), "target": signs, "margin": -0.5}
    yield "triplet_margin_loss", {"anchor": scores, "positive": normal(4, 5), "negative": normal(4, 5), "swap": True}
    yield "poisson_nll_loss", {"input": scores, "target": uniform(0.1, 4, 4, 5), "full": True}
    yield "gaussian_nll_loss", {"input": scores, "target": normal(4, 5), "var": uniform(0.5, 2, 4), "eps": 1.0}


def linear_algebra() -> Calls:
    for n in (3, 10):  # for the portable kernels, and for LAPACK
        spread = torch.diag(torch.arange(n) * 8.0 + 12)
        a, tall = (normal(2, n, n) + spread).float().double(), normal(2, n + 2, n)
        symmetric = (a + a.mT).float().double()
        yield from calls("linalg.inv linalg.det linalg.slogdet", {"A": a})
        yield from calls("linalg.solve", {"A": a}, {"B": normal(n)}, {"B": normal(3, 1, 2, n), "left": False})
        for upper, left in product((False, True), repeat=2):
            yield "linalg.solve_triangular", {"input": a, "B": normal(n, n), "upper": upper, "left": left}
        yield from calls("linalg.cholesky linalg.eigh linalg.eigvalsh", {"input": symmetric})
        yield "linalg.pinv", {"input": symmetric, "hermitian": True}
        yield "cholesky_solve", {"input": normal(n, 2), "input2": a.tril()}
        yield "linalg.matrix_exp", {"input": normal(2, n, n)}
        for matrix in (tall, tall.mT):
            yield from calls("linalg.qr linalg.pinv linalg.matrix_rank", {"input": matrix})
            yield "linalg.svd", {"input": matrix, "full_matrices": False}
            yield "linalg.lstsq", {"A": matrix, "B": normal(2, matrix.size(1), 3)}


def complex_numbers() -> Calls:
    z, w = complex_normal(3, 20), complex_normal(20)
    yield from calls("abs angle conj sgn sqrt rsqrt exp expm1 log log1p log2 sin cosh tanh asin acos atan acosh atanh "
                     "sigmoid square sum mean", {"input": z})
    yield from calls("add mul div", {"input": z}, {"other": w}, {"other": normal(20)}, {"other": 3})
    yield from calls("pow", {"input": z}, {"exponent": w / 4}, {"exponent": 3}, {"exponent": -0.5})
    yield "matmul", {"input": z, "other": w}
    for norm in ("backward", "forward", "ortho"):
        yield from calls("fft.fft fft.ifft fft.irfft fft.hfft", {"input": z, "norm": norm}, {}, {"n": 67}, {"dim": 0})
        yield from calls("fft.fft fft.rfft fft.ihfft", {"input": normal(3, 21), "norm": norm}, {}, {"n": 8})
        yield from calls("fft.fftn fft.irfftn", {"input": z, "norm": norm}, {"s": [5, 7], "dim": [1, 0]})
    framing = {"n_fft": 12, "hop_length": 3, "win_length": 9, "window": uniform(0.5, 1, 9)}
    yield from calls("stft", framing | {"return_complex": True}, {"input": normal(2, 30), "onesided": False},
                     {"input": z, "pad_mode": "constant"}, {"input": w, "normalized": True})
    yield from calls("istft", framing, {"input": complex_normal(7, 5), "length": 14, "normalized": True},
                     {"input": complex_normal(2, 12, 5), "return_complex": True})


def functions() -> Calls:
    return chain(elementwise(), activations(), reductions(), products(), views(), indexing(), windows(), norms(),
                 attention(), losses(), special_functions(), statistics(), composite_layers(), linear_algebra(),
                 complex_numbers())


def refusals() -> Calls:
    """Calls that must throw."""
    x = {"input": normal(2, 3)}
    yield from calls("add matmul", x, {"other": normal(2, 4)})
    yield from calls("sum softmax", x, {"dim": 2})
    yield "reshape", x | {"shape": [4, -1]}
    yield "index_select", x | {"dim": 0, "index": torch.tensor([2])}
    yield "cross_entropy", x | {"target": torch.tensor([0, 3])}
    yield "cat", {"tensors": [normal(2, 3), normal(2, 4)]}
    yield "conv2d", {"input": normal(1, 3, 5, 5), "weight": normal(2, 2, 3, 3)}


def modules() -> Iterator[tuple[str, Arguments, Arguments, bool]]:
    """Each with the arguments of its constructor and of its call, and whether it is training."""
    yield "Linear", {"in_features": 5, "out_features": 3}, {"input": normal(4, 5)}, True
    for rank, momentum, training in product((1, 2, 3), (0.25, None), (True, False)):
        x = normal(4, 3, *(2,) * rank)
        yield f"BatchNorm{rank}d", {"num_features": 3, "momentum": momentum}, {"input": x}, training
    sizes = {"input_size": 3, "hidden_size": 4}
    for name, states in (("RNN", ["h0"]), ("GRU", ["h0"]), ("LSTM", ["h0", "c0"])):
        yield f"{name}Cell", sizes, {"input": normal(2, 3)} | {state: normal(2, 4) for state in states}, True
        yield name, sizes, {"input": normal(5, 2, 3)} | {state: normal(1, 2, 4) for state in states}, True
        deep = sizes | {"num_layers": 2, "bidirectional": True, "batch_first": True}
        yield name, deep, {"input": normal(3, 5, 3), "lengths": torch.tensor([2, 5, 4])}, True
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    qkv = {"query": normal(3, 2, 8), "key": normal(5, 2, 8), "value": normal(5, 2, 8)}
    yield "MultiheadAttention", {"embed_dim": 8, "num_heads": 2}, qkv | {"key_padding_mask": padding}, True
    for norm_first in (False, True):
        layer = {"d_model": 8, "nhead": 2, "dim_feedforward": 16, "dropout": 0.0, "norm_first": norm_first}
        yield "TransformerEncoderLayer", layer, {"src": normal(5, 2, 8), "src_key_padding_mask": padding}, True
        yield "TransformerDecoderLayer", layer, {"tgt": normal(3, 2, 8), "memory": normal(5, 2, 8)}, True


def optimizers() -> Calls:
    yield from calls("SGD Adam AdamW RMSprop", {"lr": 0.05}, {}, {"weight_decay": 0.1, "maximize": True})
    yield from calls("SGD", {"lr": 0.05, "momentum": 0.9}, {"dampening": 0.25}, {"nesterov": True})
    yield from calls("Adam AdamW", {"lr": 0.05, "betas": [0.8, 0.9], "amsgrad": True})
    yield "RMSprop", {"lr": 0.05, "momentum": 0.5, "centered": True}
    yield from calls("Adagrad Adadelta Adamax NAdam RAdam Adafactor", {}, {}, {"weight_decay": 0.1, "maximize": True})


def schedulers() -> Calls:
    yield "StepLR", {"step_size": 3, "gamma": 0.5}
    yield "MultiStepLR", {"milestones": [2, 7]}
    yield "ExponentialLR", {"gamma": 0.9}
    yield "LinearLR", {"start_factor": 0.25, "total_iters": 8}
    yield "CosineAnnealingLR", {"T_max": 10, "eta_min": 0.01}
    yield from calls("ConstantLR PolynomialLR", {}, {}, {"total_iters": 20})
    yield "CosineAnnealingWarmRestarts", {"T_0": 1, "T_mult": 3}
    yield "CyclicLR", {"base_lr": 0.01, "max_lr": 0.5, "step_size_up": 2, "step_size_down": 3, "mode": "exp_range",
                       "gamma": 0.9}
    yield from calls("OneCycleLR", {"max_lr": 0.5, "total_steps": SCHEDULE_STEPS},
                     {}, {"anneal_strategy": "linear", "three_phase": True})
