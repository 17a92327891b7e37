"""The learned per-channel map."""

import math

import torch
from torch import Tensor, nn

from nica_lightning.activations.base import Activation
from nica_lightning.errors import require


class LearnedMap(Activation):
    """`a₀x + Σⱼ aⱼ tanh(bⱼ(x - cⱼ)) + d` with positive `a` and `b`, learned for each channel.

    It starts near the identity. Row `i` of `weight`, `(channels, 2 + 3 terms)`, holds channel
    `i`'s `log a₀`, `log a`, `log b`, `c` and `d`.
    """

    analytic = invertible = onto = True

    def __init__(self, terms: int = 6) -> None:
        super().__init__()
        require(isinstance(terms, int) and terms > 0, f"terms must be 1 or more, not {terms}.")
        self.terms = terms
        self.resize(1)

    def resize(self, channels: int) -> None:
        centres = torch.linspace(-2.0, 2.0, self.terms) if self.terms > 1 else torch.zeros(1)
        heights = torch.full_like(centres, math.log(0.3 / self.terms))
        row = torch.cat([torch.tensor([-0.06]), heights, 0 * centres, centres, torch.zeros(1)])
        self.weight = nn.Parameter(row.repeat(channels, 1))

    @staticmethod
    def unpack(weight: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`a₀ (channels,)` and `a`, `b`, `c`, each `(channels, terms)`."""
        log_a, log_b, c = weight[:, 1:-1].chunk(3, dim=1)
        return weight[:, 0].exp(), log_a.exp(), log_b.exp(), c

    def forward(self, x: Tensor) -> Tensor:
        a0, a, b, c = self.unpack(self.weight)
        # tanh(z) = 2 sigmoid(2z) - 1. Term by term, an inverse's many calls stay in the cache.
        value = torch.addcmul(self.weight[:, -1] - a.sum(1), a0, x)
        for height, slope, shift in zip(*(p.T.contiguous() for p in (a, 2 * b, c)), strict=True):
            value = value.addcmul(height, (slope * (x - shift)).sigmoid(), value=2)
        return value

    def log_slope(self, x: Tensor) -> Tensor:
        return self.with_log_slope(x)[1]

    def with_log_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        a0, a, b, c = self.unpack(self.weight)
        t = (b * (x.unsqueeze(-1) - c)).tanh()
        value = a0 * x + (a * t).sum(-1) + self.weight[:, -1]
        return value, (a0 + (a * b * (1 - t * t)).sum(-1)).log()
