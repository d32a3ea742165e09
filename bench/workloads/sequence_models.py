"""Two recurrent networks, and GPT-2."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import Workload, merge_heads, next_token, split_heads


class WordModel(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embed, self.drop = nn.Embedding(vocabulary, width), nn.Dropout(0.5)
        self.lstm, self.head = nn.LSTM(width, width, 2, dropout=0.5), nn.Linear(width, vocabulary)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.drop(self.lstm(self.drop(self.embed(x)))[0]))


def lstm_lm(small: bool) -> Workload:
    vocabulary, width, shape = (256, 32, (8, 4)) if small else (10000, 650, (35, 64))
    model = WordModel(vocabulary, width)
    return Workload(model, [tuple(torch.randint(vocabulary, shape) for _ in range(2))], next_token, "adam")


class Transcriber(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(80, width, 3, bidirectional=True), nn.Linear(2 * width, 29)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.gru(x)[0]).log_softmax(2)


def gru_ctc(small: bool) -> Workload:
    def loss(model: nn.Module, x: Tensor, targets: Tensor, frames: Tensor, letters: Tensor) -> Tensor:
        if not x.is_cuda:
            return F.ctc_loss(model(x), targets, frames, letters)
        # F.ctc_loss reads the lengths on the host, so it cannot be captured; this is the same loss.
        costs, _ = torch._cudnn_ctc_loss(model(x), targets, frames, letters, 0, True, False)
        return (costs / letters).mean()

    width, batch, frames, letters = (16, 4, 20, 5) if small else (256, 32, 200, 50)
    targets = torch.randint(1, 29, (batch * letters,), dtype=torch.int32)
    lengths = (torch.full((batch,), n, dtype=torch.int32) for n in (frames, letters))
    return Workload(Transcriber(width), [(torch.randn(frames, batch, 80), targets, *lengths)], loss, "adam")


@dataclass
class Gpt2Config:
    layers: int = 12
    length: int = 1024
    width: int = 768
    heads: int = 12
    vocabulary: int = 50304


TINY_GPT2 = Gpt2Config(layers=2, length=16, width=64, heads=4, vocabulary=256)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln1, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.ln2, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(self.ln1(x)).chunk(3, 2))
        x = x + self.out(merge_heads(F.scaled_dot_product_attention(q, k, v, is_causal=True)))
        return x + self.down(F.gelu(self.up(self.ln2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self, c: Gpt2Config) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(c.vocabulary, c.width), nn.Embedding(c.length, c.width)
        self.blocks, self.ln = nn.Sequential(*(Block(c.width, c.heads) for _ in range(c.layers))), nn.LayerNorm(c.width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.ln(self.blocks(self.tokens(x) + self.positions.weight)), self.tokens.weight)


def gpt2(small: bool) -> Workload:
    config = TINY_GPT2 if small else Gpt2Config()
    batch = tuple(torch.randint(config.vocabulary, (8, config.length)) for _ in range(2))
    return Workload(Gpt2(config), [batch], next_token, "adamw", autocast=True)
