"""A Gaussian model of a table, and the distribution of missing cells under it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor

from nica_lightning.flow.gaps.blocks import Blocks
from nica_lightning.flow.rank import REDUNDANT

_WILD = 100.0
"""A row whose white components have this mean square is a glitch, and tells its neighbours
nothing."""
_MOST_STEPS, _SOLVED = 50, 1e-8
"""Conjugate gradients stop once their error's energy is this share of that at the start."""


@dataclass
class RowGaussian:
    """`A((x − mean) / unit)` is standard normal, where `A` whitens each row and then filters time.

    The missing cells that make `‖A x‖²` least are their conditional mean. Those that make
    `‖A x − ε‖²` least, for standard normal `ε`, are a draw (Papandreou and Yuille, 2010).

    Attributes:
        unit: 0 for a constant column.
        matrix: `W`, `(m, m)`, with white rows `c W`. A wide table has `U`, `(m, r)`, instead, and
            white rows `c − c U Uᵀ`: its first `r` principal components are scaled down.
        autocorrelation: Of each white component at lags from 1, `(m, lags)`. With no lags, rows
            are independent.
    """

    mean: Tensor
    unit: Tensor
    matrix: Tensor
    autocorrelation: Tensor

    @property
    def is_wide(self) -> bool:
        return self.matrix.shape[1] < len(self.matrix)

    @property
    def lags(self) -> int:
        return self.autocorrelation.shape[1]

    def centred(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.unit.where(self.unit > 0, torch.inf)

    def white(self, c: Tensor, transposed: bool = False) -> Tensor:
        """Of `centred` rows."""
        if self.is_wide:
            return c - c @ self.matrix @ self.matrix.T
        return c @ (self.matrix.T if transposed else self.matrix)

    def energy(self, x: Tensor) -> Tensor:
        """Half the squared Mahalanobis distance of each row, `(n,)`."""
        return self.white(self.centred(x)).square().sum(1) / 2

    def surprise(self, x: Tensor) -> Tensor:
        """How far each cell is from what the rest of its row predicts, in deviations, `(n, m)`."""
        each = torch.arange(len(self.mean))[:, None]
        pull = self.white(self.white(self.centred(x)), transposed=True)
        return pull / self._precision(1.0)(each)[:, 0, 0].sqrt()

    def filled(
        self, x: Tensor, follows: Tensor | None = None, random: Generator | None = None
    ) -> Tensor:
        """`(n, m)` rows with the conditional mean in the place of NaN, or a draw from `random`.

        `follows`, `(n,)`, marks each row that comes just after the one before it. A draw keeps
        the exact relations between columns.
        """
        missing = x.isnan()
        c = self.centred(x).masked_fill(missing, 0)
        noise: Tensor | float = 0.0
        if random is not None:
            noise = torch.randn(x.shape, generator=random, dtype=x.dtype)
            noise *= 1 if self.is_wide else self.matrix.square().sum(0) < 1 / REDUNDANT
        back = partial(self.white, transposed=True)
        c = _least_squares(self.white, back, c, missing, noise, self.blocks(missing))
        if follows is not None and (past := self._past(c, follows)) is not None:
            c = _least_squares(
                lambda c: past.innovations(self.white(c)),
                lambda y: back(past.transposed(y)),
                c,
                missing,
                noise,
                Blocks(missing, self._precision(past.gain)),
            )
        return torch.where(missing, c * self.unit + self.mean, x)

    def blocks(self, missing: Tensor, in_order: bool = False) -> Blocks:
        """For `centred` cells, given the rest of their row; and its neighbours if `in_order`."""
        gain = _Past(self.autocorrelation, missing[:0, 0]).gain if in_order else 1.0
        return Blocks(missing, self._precision(gain))

    def is_in_order(self, x: Tensor, follows: Tensor) -> bool:
        """Whether `filled` uses the neighbours of these rows, which have no gaps."""
        return self._past(self.centred(x), follows) is not None

    def _past(self, c: Tensor, follows: Tensor) -> "_Past | None":
        """`None` unless neighbours are at least half as alike as the fitted rows' were."""
        if not self.lags:
            return None
        white = self.white(c)
        calm = white.square().mean(1) < _WILD
        follows = follows & calm & calm.roll(1)
        later = white[follows]
        earlier = white.roll(1, 0)[follows]
        found = 2 * (later * earlier).sum(0) / (later.square() + earlier.square()).sum(0)
        expected = self.autocorrelation[:, 0]
        alike = found.nan_to_num() @ expected > expected @ expected / 2
        return _Past(self.autocorrelation, follows) if alike else None

    def _precision(self, gain: Tensor | float) -> Callable[[Tensor], Tensor]:
        """What `Blocks` asks for, where time gives the white components the precision `gain`."""
        if not self.is_wide:
            whole = self.matrix * gain @ self.matrix.T
            return lambda columns: whole[columns[:, :, None], columns[:, None]]
        root = self.matrix * (2 - self.matrix.square().sum(0)).sqrt()  # (I − U Uᵀ)² = I − R Rᵀ
        return lambda columns: torch.eye(columns.shape[1]) - root[columns] @ root[columns].mT


class _Past:
    """An autoregression for each white component, from the Yule–Walker equations.

    A row with fewer rows before it than there are lags is predicted from those that it has.

    Attributes:
        filters: `(order, lag, m)`: the weights that give a standard normal innovation.
    """

    def __init__(self, autocorrelation: Tensor, follows: Tensor) -> None:
        m, lags = autocorrelation.shape
        each = torch.arange(lags + 1)
        by_lag = torch.cat([torch.ones(m, 1), autocorrelation], dim=1)
        toeplitz = by_lag[:, (each[:, None] - each).abs()]
        # Row p of the inverse Cholesky factor whitens the last of p + 1 values.
        whitening = torch.linalg.cholesky(toeplitz).inverse().permute(1, 2, 0)
        self.filters = torch.zeros_like(whitening)
        for order in range(lags + 1):
            self.filters[order, : order + 1] = whitening[order, : order + 1].flip(0)
        count = torch.arange(len(follows))
        self.order = (count - (count * ~follows).cummax(0).values).clamp_max(lags)

    @property
    def gain(self) -> Tensor:
        """The precision `(m,)` of a value, given those on both sides."""
        return self.filters[-1].square().sum(0)

    def innovations(self, white: Tensor) -> Tensor:
        lags = range(len(self.filters))
        return sum(self.filters[self.order, lag] * white.roll(lag, 0) for lag in lags)  # type: ignore[return-value]

    def transposed(self, y: Tensor) -> Tensor:
        lags = range(len(self.filters))
        return sum((self.filters[self.order, lag] * y).roll(-lag, 0) for lag in lags)  # type: ignore[return-value]


def _least_squares(
    forward: Callable[[Tensor], Tensor],
    back: Callable[[Tensor], Tensor],
    c: Tensor,
    missing: Tensor,
    target: Tensor | float,
    blocks: Blocks,
) -> Tensor:
    """`c` with the `missing` cells that make `‖forward(c) − target‖²` least.

    By conjugate gradients. Where the `blocks` are all of the problem, one step solves it.
    """
    cells = c[missing]
    residual = back(target - forward(c))[missing]
    direction = blocks.solve(residual)
    first = size = residual @ direction
    for _ in range(_MOST_STEPS):
        if size <= _SOLVED * first:
            break
        image = back(forward(torch.zeros_like(c).masked_scatter(missing, direction)))[missing]
        step = size / (direction @ image)
        cells = cells + step * direction
        residual = residual - step * image
        solved = blocks.solve(residual)
        before = size
        size = residual @ solved
        direction = solved + size / before * direction
    return c.masked_scatter(missing, cells)
