"""Layers that take from each source what its label and its past explain.

Each output depends on its own input and on earlier rows of the same source. The Jacobian over a
whole segment is therefore triangular, and its log-determinant is the sum of the log-slopes.
"""

import math

import torch
from torch import Tensor, nn

from nica_lightning.layers.kernels import base, dynamics
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Pass, Step

MEMORIES = (16, 128)
"""The rows over which `Variance` averages: one to follow a burst, one to measure a level well."""


class SourceStep(Step):
    """A layer that can estimate its weight from its input."""

    @torch.no_grad()
    def start(self, s: Tensor, rows: Rows) -> Tensor:
        """Set the weight from `s`, `(n, k)`, and return the output."""
        self._estimate(s, rows)
        return self.trace(self.weight.data, s.T, rows, False).y.T

    def _estimate(self, s: Tensor, rows: Rows) -> None:
        """By default the constructor's weight suits any input of unit variance."""


class Labels(SourceStep):
    """`y = (s − μ) / σ`, with a `μ` and a `σ` for each value of the row's label.

    Row `i` of `weight`, `(k, 2 labels)`, holds source `i`'s `μ` for each label, then its `log σ`.
    """

    def __init__(self, sources: int, labels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(sources, 2 * labels))

    def _estimate(self, s: Tensor, rows: Rows) -> None:
        """Each label's mean and deviation, as if it had one more row that is typical of all."""
        labels = self.weight.shape[1] // 2
        counts = 1 + rows.label.bincount(minlength=labels)[:, None]
        mean = s.mean(0).repeat(labels, 1).index_add(0, rows.label, s) / counts
        squares = s.var(0).repeat(labels, 1).index_add(0, rows.label, (s - mean[rows.label]) ** 2)
        self.weight.copy_(torch.cat([mean, (squares / counts).log() / 2]).T)

    def evaluate(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        assert rows is not None
        table = weight.unflatten(-1, (2, -1)).movedim(-1, -3)
        own = table[rows.label] if weight.ndim == 2 else table[torch.arange(len(x)), rows.label]
        return (x - own[..., 0]) * (-own[..., 1]).exp(), -own[..., 1]


class Prediction(SourceStep):
    """`yₜ = (sₜ − Σⱼ φⱼ sₜ₋ⱼ − c) / σ`: the error of an autoregression, which models a spectrum.

    The first `lags` rows of a segment are not predicted: there `yₜ = sₜ / σ₀`. Row `i` of
    `weight`, `(k, lags + 3)`, holds source `i`'s `φ`, `c`, `log σ` and `log σ₀`.
    """

    looks_back = True

    def __init__(self, sources: int, lags: int) -> None:
        super().__init__()
        self.lags = lags
        self.weight = nn.Parameter(torch.zeros(sources, lags + 3))

    def _estimate(self, s: Tensor, rows: Rows) -> None:
        """Least squares."""
        lags = self.lags
        known = (rows.age >= self.lags).double()[self.lags :]
        for i, source in enumerate(s.T.double()):
            shifted = source.contiguous().unfold(0, len(known), 1).flip(0)
            columns = torch.cat([shifted[1:], torch.ones_like(shifted[:1]), shifted[:1]])
            gram = (columns * known) @ columns.T / known.sum().clamp_min(1)
            # The ridge only keeps a pure tone, whose lags are collinear, solvable.
            size = source.square().mean()
            cross = gram[:-1, -1]
            phi = torch.linalg.solve(gram[:-1, :-1] + 1e-9 * size * torch.eye(lags + 1), cross)
            sizes = torch.stack([(gram[-1, -1] - phi @ cross).clamp_min(1e-8 * size), size])
            self.weight[i] = torch.cat([phi, sizes.log() / 2])

    def evaluate(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        assert rows is not None
        known = (rows.age >= self.lags)[:, None]
        past = sum(weight[..., j] * x.roll(j + 1, 0) for j in range(self.lags))
        log_scale = torch.where(known, weight[..., -2], weight[..., -1])
        return (x - known * (past + weight[..., -3])) * (-log_scale).exp(), -log_scale

    def trace(self, weight: Tensor, x: Tensor, rows: Rows, scores: bool) -> Pass:
        if not base.applies(x):
            return super().trace(weight, x, rows, scores)
        known = (rows.age >= self.lags).to(x)
        (y,) = dynamics.predict(weight, x, known)

        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            return dynamics.predict_backward(weight, x, known, y, g, scores)

        return Pass(y, -torch.lerp(weight[:, -1].sum(), weight[:, -2].sum(), known), backward)


class Variance(SourceStep):
    """`yₜ = eₜ / √vₜ` with `vₜ = w₀ + Σₘ wₘ Mₘₜ`: a changing variance, as in Bollerslev's GARCH.

    `Mₜ = (1 − βₜ) Mₜ₋₁ + βₜ eₜ₋₁²` is a running mean of squares for each of `MEMORIES`. It is 1 at
    the start of a segment, and `βₜ = 1 / min(age + 1, memory)`. Row `i` of `weight`,
    `(k, 1 + memories)`, holds source `i`'s `log w`.
    """

    looks_back = True

    def __init__(self, sources: int) -> None:
        super().__init__()
        terms = 1 + len(MEMORIES)
        self.weight = nn.Parameter(torch.full((sources, terms), -math.log(terms)))

    def evaluate(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        assert rows is not None
        rates = _rates(rows, x).T[:, None]
        squares = torch.where(rows.age[:, None] > 0, x.roll(1, 0) ** 2, 1.0)
        # The recursion as a parallel scan: each round doubles the rows that a mean has seen.
        means = rates * squares[..., None]
        kept = 1 - rates
        for shift in (2**i for i in range(len(x).bit_length())):
            means = means + kept * means.roll(shift, 0)
            kept = kept * kept.roll(shift, 0)
        variance = weight[..., 0].exp() + (weight[..., 1:].exp() * means).sum(-1)
        return x * variance.rsqrt(), -variance.log() / 2

    def trace(self, weight: Tensor, x: Tensor, rows: Rows, scores: bool) -> Pass:
        if not base.applies(x):
            return super().trace(weight, x, rows, scores)
        rates = _rates(rows, x)
        y, logdet, slope, means = dynamics.rescale(weight, x, rates)

        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            return dynamics.rescale_backward(weight, x, rates, slope, means, g, scores)

        return Pass(y, logdet, backward)


def _rates(rows: Rows, like: Tensor) -> Tensor:
    """`β`, `(memories, n)`."""
    seen = rows.age.to(like) + 1
    return torch.stack([1 / seen.clamp_max(memory) for memory in MEMORIES])
