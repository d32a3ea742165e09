"""BERT on batches of many lengths."""

import torch
from torch import Tensor, nn

from .parts import Batch, SelfAttention, Workload, classify, perceptron


class BertBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention, self.norm1 = SelfAttention(width, heads, 0.1), nn.LayerNorm(width)
        self.feed, self.norm2 = perceptron([width, 4 * width, width], nn.GELU), nn.LayerNorm(width)
        self.drop = nn.Dropout(0.1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + self.drop(self.attention(x, mask)))
        return self.norm2(x + self.drop(self.feed(x)))


class Bert(nn.Module):
    """With a head that classifies the sequence."""

    def __init__(self, width: int, heads: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(0.1)
        self.blocks = nn.ModuleList(BertBlock(width, heads) for _ in range(4))
        self.head = perceptron([width, width, 2], nn.Tanh)

    def forward(self, ids: Tensor, is_token: Tensor) -> Tensor:
        x = self.drop(self.norm(self.tokens(ids) + self.positions.weight[: ids.size(1)]))
        mask = is_token[:, None, None, :]
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x[:, 0])


def bert_ragged(small: bool) -> Workload:
    width, heads, vocabulary = (32, 2, 256) if small else (768, 12, 30522)
    batch, count, shortest, longest = (4, 6, 8, 24) if small else (32, 40, 32, 256)
    batches: list[Batch] = []
    for i in range(count):  # evenly spaced lengths in a shuffled order, starting with the median
        length = shortest + (7 * i + count // 2) % count * (longest - shortest) // (count - 1)
        is_token = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
        batches.append((torch.randint(vocabulary, (batch, length)), is_token, torch.randint(2, (batch,))))
    return Workload(Bert(width, heads, vocabulary), batches, classify, "adamw", autocast=True)
