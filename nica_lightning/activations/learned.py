"""The learned per-channel map."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning._support.errors import require
from nica_lightning.activations.base import Activation
from nica_lightning.layers.kernels import base, maps
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Pass

_SPAN = 3.0
"""A map's terms start evenly spaced, out to this many deviations of its input."""

_TAIL_LEVELS, _TAIL_RISE = (0.0, 0.003, 0.03), 0.2
"""The quantiles between which tail terms go, and their rise as a share of the mean slope's: enough
to have a gradient, and too little to undo the fit."""

TAIL_TERMS = 2 * (len(_TAIL_LEVELS) - 1)

_MOST_TAIL_RISE = 8.0
"""How far a map starts out taking its most extreme input beyond the last target. A rare, large
event would otherwise cost more than all other rows together, and the fit would smear it."""

_LEAST_GAP = 0.02
"""In deviations. Quantiles that coincide would otherwise ask for a step."""


def quantiles(x: Tensor, levels: Tensor) -> Tensor:
    """`(levels, channels)` quantiles of `x` on the CPU. NumPy sorts ten times as fast as torch."""
    ordered = np.sort(x.detach().T.contiguous().numpy())
    return torch.from_numpy(ordered)[:, (levels * (len(x) - 1)).round().long()].T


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
        centres = torch.linspace(-_SPAN, _SPAN, self.terms) if self.terms > 1 else torch.zeros(1)
        heights = torch.full_like(centres, math.log(0.3 / self.terms))
        row = torch.cat([torch.tensor([-0.06]), heights, 0 * centres, centres, torch.zeros(1)])
        self.weight = nn.Parameter(row.repeat(channels, 1))

    @staticmethod
    def unpack(weight: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`a₀ (channels,)` and `a`, `b`, `c`, each `(channels, terms)`."""
        log_a, log_b, c = weight[..., 1:-1].chunk(3, dim=-1)
        return weight[..., 0].exp(), log_a.exp(), log_b.exp(), c

    @property
    def levels(self) -> Tensor:
        """The probabilities at which `match_quantiles` is given its targets, `(terms + 1,)`."""
        return torch.special.ndtr(torch.linspace(-_SPAN, _SPAN, self.terms + 1).to(self.weight))

    @torch.no_grad()
    def match_quantiles(self, x: Tensor, targets: Tensor) -> None:
        """Take the quantiles of `x`, `(n, channels)`, near `targets`, with a tanh in each gap."""
        knots = quantiles(x, self.levels).T
        gaps, rises = (points.diff(dim=1).clamp_min(_LEAST_GAP) for points in (knots, targets.T))
        a0 = 0.5 * (rises / gaps).amin(1, keepdim=True)
        beyond = torch.maximum(x.amax(0) - knots[:, -1], knots[:, 0] - x.amin(0))
        a0 = torch.minimum(a0, _MOST_TAIL_RISE / beyond[:, None].clamp_min(_LEAST_GAP))
        a = (rises - a0 * gaps) / 2
        centres = (knots[:, 1:] + knots[:, :-1]) / 2
        self.weight.copy_(torch.cat([a0.log(), a.log(), -gaps.log(), centres, 0 * a0], dim=1))
        self.weight[:, -1] = (targets - self(knots.T)).quantile(0.5, dim=0)

    @torch.no_grad()
    def extend_tails(self, x: Tensor) -> None:
        """Add `TAIL_TERMS` small terms, one across each gap between outer quantiles of `x`."""
        low = torch.tensor(_TAIL_LEVELS).to(x)
        knots = quantiles(x, torch.cat([low, 1 - low.flip(0)]))
        inner = len(low) - 1
        gaps = knots.diff(dim=0).clamp_min(_LEAST_GAP)
        mean_slope = self(knots).diff(dim=0)[inner].clamp_min(1e-6) / gaps[inner]
        outer = torch.arange(len(gaps)) != inner
        a = _TAIL_RISE * mean_slope * gaps[outer] / 2
        b = 2 / gaps[outer]
        c = ((knots[1:] + knots[:-1]) / 2)[outer]
        d = self.weight[:, -1] - (a * (b * (knots[inner : inner + 2].mean(0) - c)).tanh()).sum(0)
        log_a, log_b, centres = self.weight[:, 1:-1].chunk(3, dim=1)
        columns = [self.weight[:, 0], log_a, a.log().T, log_b, b.log().T, centres, c.T, d]
        self.weight, self.terms = nn.Parameter(torch.column_stack(columns)), self.terms + TAIL_TERMS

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
        return self.evaluate(self.weight, x, None)

    def evaluate(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        a0, a, b, c = self.unpack(weight)
        t = (b * (x.unsqueeze(-1) - c)).tanh()
        value = a0 * x + (a * t).sum(-1) + weight[..., -1]
        return value, (a0 + (a * b * (1 - t * t)).sum(-1)).log()

    def trace(self, weight: Tensor, x: Tensor, rows: Rows, scores: bool) -> Pass:
        if not base.applies(x):
            return super().trace(weight, x, rows, scores)
        y, slope, logdet = maps.forward(weight, x)
        return Pass(y, logdet, lambda g: maps.backward(weight, x, slope, g, scores))
