"""One Llama: trained, fine-tuned with LoRA, and decoding."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import Workload, merge_heads, next_token, split_heads


@dataclass
class LlamaConfig:
    layers: int
    length: int
    width: int = 2048
    heads: int = 32
    kv_heads: int = 8
    hidden: int = 8192
    vocabulary: int = 32000

    @property
    def head_size(self) -> int:
        return self.width // self.heads


TINY_LLAMA = LlamaConfig(layers=2, length=16, width=64, heads=4, kv_heads=2, hidden=128, vocabulary=256)


class Projection(nn.Module):
    """A linear layer without a bias, which can take a LoRA adapter."""

    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.base = nn.Linear(cin, cout, bias=False)
        self.adapter: nn.Sequential | None = None

    def add_adapter(self, rank: int) -> None:
        down, up = nn.Linear(self.base.in_features, rank, False), nn.Linear(rank, self.base.out_features, False)
        nn.init.zeros_(up.weight)
        self.adapter = nn.Sequential(down, up)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) if self.adapter is None else self.base(x) + self.adapter(x) * 2.0


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


class LlamaBlock(nn.Module):
    def __init__(self, c: LlamaConfig) -> None:
        super().__init__()
        self.config, kv_width = c, c.kv_heads * c.head_size
        self.norm1, self.norm2 = nn.RMSNorm(c.width, 1e-5), nn.RMSNorm(c.width, 1e-5)
        self.q, self.out = Projection(c.width, c.width), Projection(c.width, c.width)
        self.k, self.v = Projection(c.width, kv_width), Projection(c.width, kv_width)
        self.gate, self.up = Projection(c.width, c.hidden), Projection(c.width, c.hidden)
        self.down = Projection(c.hidden, c.width)

    def add_full_cache(self) -> None:
        shape = (1, self.config.kv_heads, self.config.length, self.config.head_size)
        self.keys, self.values = nn.Buffer(torch.randn(shape)), nn.Buffer(torch.randn(shape))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, position: Tensor | None, visible: Tensor | None) -> Tensor:
        h = self.norm1(x)
        q = rotate(split_heads(self.q(h), self.config.heads), cos, sin)
        k = rotate(split_heads(self.k(h), self.config.kv_heads), cos, sin)
        v = split_heads(self.v(h), self.config.kv_heads)
        if position is None:
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            self.keys.index_copy_(2, position, k)
            self.values.index_copy_(2, position, v)
            attended = F.scaled_dot_product_attention(q, self.keys, self.values, visible, enable_gqa=True)
        x = x + self.out(merge_heads(attended))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, c: LlamaConfig) -> None:
        super().__init__()
        self.tokens, self.norm = nn.Embedding(c.vocabulary, c.width), nn.RMSNorm(c.width, 1e-5)
        self.blocks = nn.ModuleList(LlamaBlock(c) for _ in range(c.layers))
        nn.init.normal_(self.tokens.weight, std=0.02)
        frequencies = torch.exp(torch.arange(0, c.head_size, 2) * (-math.log(500000.0) / c.head_size))
        angles = (torch.arange(c.length).unsqueeze(1) * frequencies).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, ids: Tensor, position: Tensor | None = None) -> Tensor:
        """Whole sequences, or one token at `position` of the cache."""
        cos, sin, visible = self.cos, self.sin, None
        if position is not None:
            visible = (torch.arange(len(cos), device=ids.device) <= position).view(1, 1, 1, -1)
            cos, sin = cos.index_select(0, position), sin.index_select(0, position)
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x, cos, sin, position, visible)
        return F.linear(self.norm(x), self.tokens.weight)


def language_model(model: Llama, config: LlamaConfig) -> Workload:
    batch = tuple(torch.randint(config.vocabulary, (4, config.length)) for _ in range(2))
    return Workload(model, [batch], next_token, "adamw", autocast=True, max_grad_norm=1.0)


def llama(small: bool) -> Workload:
    config = TINY_LLAMA if small else LlamaConfig(layers=4, length=2048)
    return language_model(Llama(config), config)


def lora(small: bool) -> Workload:
    config = TINY_LLAMA if small else LlamaConfig(layers=4, length=512)
    model = Llama(config).to(torch.bfloat16).requires_grad_(False)
    for module in list(model.modules()):
        if isinstance(module, Projection):
            module.add_adapter(16)  # in float32
    return language_model(model, config)


def decode(small: bool) -> Workload:
    def greedy(model: nn.Module, token: Tensor, position: Tensor) -> Tensor:
        logit, chosen = model(token, position).max(2)
        token.copy_(chosen)
        return logit

    config = TINY_LLAMA if small else LlamaConfig(layers=8, length=1024)
    model = Llama(config)
    for block in model.blocks:
        block.add_full_cache()
    # The position stays at the last slot, so that every step attends to the whole cache.
    batch = (torch.randint(config.vocabulary, (1, 1)), torch.full((1,), config.length - 1))
    return Workload(model.to(torch.bfloat16).eval(), [batch], greedy, None)
