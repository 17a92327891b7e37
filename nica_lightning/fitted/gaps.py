"""What a fitted model expects of a row's missing cells."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.model import FittedModel
from nica_lightning.fitted.profile import drawn_rows
from nica_lightning.fitted.sources import require_finite
from nica_lightning.flow.gaps import pieces
from nica_lightning.flow.gaps.blocks import Blocks
from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.flow.scaling import Scaling
from nica_lightning.io.signals import Recording
from nica_lightning.observations import Observations, has_gaps

ROWS, RESIDUALS = "rows", "residuals"
"""The names under which a flow keeps a Gaussian of its rows, and of what a curve leaves of them."""
TRUST = "trust"
"""And how far, from 0 to 1, each column goes from the Gaussian's value to the curve's."""
_ROUNDS = 8
"""Of projecting onto a curved surface. Each leaves about the missing share of the error before."""
_SLACK = 1.2
"""An encoder is no exact projection, so a round may leave the present cells this much further."""
_DRAWS, _WIDER = 64, 1.3
"""For importance sampling, from a Gaussian so much wider, since sources have heavier tails."""
_MOST_SAMPLED_CELLS = 8
"""With more cells missing in a row, one draw takes all the weight, and the Gaussian does better."""
_EXACT = 100.0
"""A cell that is known to one part in so many of its deviation is what such columns determine."""
_SAMPLED_VALUES = 2_000_000


class Filler:
    """Fills gaps from a Gaussian of the fitted rows, and then corrects that by the model.

    On a curved surface, the row is projected onto it and the residual's gaps are filled, in turn.
    A flow instead weights draws from the Gaussian by its own density over the Gaussian's.
    """

    def __init__(self, model: FittedModel) -> None:
        self.flow = model if isinstance(model, FittedFlow) else None
        self.gaussian = self._kept(ROWS)
        self.residuals = self._kept(RESIDUALS)
        self.trust = (self.flow.kept.get(TRUST) if self.flow else {}).get("weights", 1.0)
        if self.gaussian is None and (rows := drawn_rows(model)) is not None:
            self.gaussian = pieces.gaussian_of(rows, np.arange(len(rows)), np.arange(len(rows)))

    def _kept(self, name: str) -> RowGaussian | None:
        tensors = self.flow.kept.get(name) if self.flow else {}
        return RowGaussian(**tensors) if tensors else None

    @property
    def sets_columns_aside(self) -> bool:
        """Whether the model's density leaves out columns that the others determine."""
        scaling = self.flow and self.flow.scaling
        return type(scaling) is Scaling and len(scaling.scale) < len(scaling.shift)

    def fill(self, x: Tensor, follows: Tensor, random: Generator | None = None) -> Tensor:
        """`x` with the expected value of each missing cell, or with a draw from `random`."""
        if self.gaussian is None:
            return x
        if self.flow is not None and self.flow.is_curved:
            return self._on_the_surface(x, self.gaussian.filled(x, follows), follows, random)
        if self.flow is None or not (self.flow.depth_in_use or random):
            return self.gaussian.filled(x, follows, random)
        mean = self.gaussian.filled(x, follows)
        result = mean.clone() if random is None else self.gaussian.filled(x, follows, random)
        in_order = self.gaussian.is_in_order(mean, follows)
        counts = x.isnan().sum(1)
        for rows in _in_batches((counts > 0) & (counts <= _MOST_SAMPLED_CELLS), x.shape[1]):
            missing = x[rows].isnan()
            blocks = self.gaussian.blocks(missing, in_order)
            draws, normal = _draws(self.gaussian, blocks, mean[rows], missing)
            tilt = self._log_prob(draws) + self.gaussian.energy(draws.flatten(0, 1)).view(
                -1, _DRAWS
            )
            # From the wider Gaussian of the draws to the conditional one.
            tilt += blocks.log_density(_WIDER * normal) - blocks.log_density(normal)
            weights = tilt.nan_to_num(-1e300).softmax(1)
            if random is not None:
                weights = torch.eye(_DRAWS)[weights.multinomial(1, generator=random)[:, 0]].double()
            result[rows] = torch.where(missing, (weights[:, None] @ draws)[:, 0], x[rows])
        return result

    def projected(self, x: Tensor) -> Tensor:
        """The points of the curved surface that rows without gaps stand for."""
        flow = self.flow
        assert flow is not None
        return torch.from_numpy(flow.in_chunks(lambda x: flow.unscaled(flow.scaled(x)), x.numpy()))

    def _on_the_surface(
        self, x: Tensor, start: Tensor, follows: Tensor, random: Generator | None
    ) -> Tensor:
        """Far out, each round can take a row further away, so its best point so far is kept."""
        assert self.gaussian is not None
        unit = (self.residuals or self.gaussian).unit
        result = point = start
        least = torch.full((len(x),), torch.inf, dtype=x.dtype)
        for left in reversed(range(_ROUNDS)):
            new = self.projected(result)
            misfit = ((x - new) / unit.where(unit > 0, torch.inf)).square().nansum(1)
            better = (misfit < _SLACK * least) & new.isfinite().all(1)
            point = new.where(better[:, None], point)
            least = least.minimum(misfit.where(better, least))
            result = point
            if self.residuals is not None:
                result = point + self.residuals.filled(x - point, follows, None if left else random)
            result = torch.where(x.isnan(), result, x)
        return start.lerp(result, self.trust)

    def log_marginal(self, x: Tensor, filled: Tensor) -> Tensor:
        """The log-density `(n,)` of the present cells of rows that all have a gap.

        `log meanⱼ p(xⱼ) / q(xⱼ)` over draws of the missing cells: on average a lower bound.
        """
        gaussian = self.residuals or self.gaussian
        assert gaussian is not None
        result = torch.empty(len(x), dtype=torch.float64)
        for rows in _in_batches(x.isnan().any(1), x.shape[1]):
            missing = x[rows].isnan() & (gaussian.unit > 0)
            blocks = gaussian.blocks(missing)
            draws, normal = _draws(gaussian, blocks, filled[rows], missing)
            units = _WIDER * gaussian.unit.expand_as(missing)[missing]
            fixed = _EXACT if self.sets_columns_aside else math.inf
            ratios = self._log_prob(draws) - blocks.log_density(normal, units, fixed)
            result[rows] = ratios.logsumexp(1) - math.log(_DRAWS)
        return result

    def _log_prob(self, draws: Tensor) -> Tensor:
        assert self.flow is not None
        log_prob = partial(self.flow.log_prob, quick=True)
        found = self.flow.in_chunks(log_prob, draws.flatten(0, 1).numpy())
        return torch.from_numpy(found).double().view(len(draws), _DRAWS)


def filled(
    model: FittedModel, rows: Observations, like: Observations | None = None
) -> Observations:
    """`rows` with an expected value in each gap. An empty row stays empty.

    After a high-pass, a column that a whole stretch lacks gets its usual offset in the rows `like`.
    """
    if rows.are_images or not has_gaps(rows.values):
        return rows
    require_finite(rows.values, rows.columns)
    values = pieces.filled(
        rows.values, pieces.with_cells(rows.values), rows.breaks, Filler(model).fill
    )
    if not isinstance(rows, Recording) or rows.unfiltered is None:
        return replace(rows, values=values)
    # The drift that the high-pass took out is slow, so a straight line bridges its gaps.
    drift = rows.unfiltered - rows.values
    like = like or rows
    usual = pd.DataFrame(like.recorded - like.values, copy=False).median().fillna(0)
    for stretch in np.split(drift, rows.breaks):
        for j in np.flatnonzero(np.isnan(stretch).any(axis=0)):
            known = np.flatnonzero(~np.isnan(stretch[:, j]))
            places = np.arange(len(stretch))
            stretch[:, j] = np.interp(places, known, stretch[known, j]) if len(known) else usual[j]
    unfiltered = np.where(np.isnan(rows.unfiltered), values + drift, rows.unfiltered)
    return replace(rows, values=values, unfiltered=unfiltered)


def log_densities(flow: FittedFlow, rows: Observations) -> np.ndarray:
    """Of each row's present cells, `(n,)`; NaN for an empty row."""
    gaps = np.isnan(rows.values)
    whole = filled(flow, rows).values
    scores = flow.in_chunks(flow.log_prob, np.nan_to_num(whole)).astype(np.float64)
    if (gappy := gaps.any(axis=1) & ~np.isnan(whole).any(axis=1)).any():
        given, expected = (torch.tensor(x[gappy]).double() for x in (rows.values, whole))
        scores[gappy] = Filler(flow).log_marginal(given, expected).numpy()
    return np.where(np.isnan(whole).any(axis=1), np.nan, scores)


def _in_batches(mask: Tensor, columns: int) -> Iterator[Tensor]:
    batches = mask.nonzero()[:, 0].split(max(_SAMPLED_VALUES // (_DRAWS * columns), 1))
    return (rows for rows in batches if len(rows))


def _draws(
    gaussian: RowGaussian, blocks: Blocks, centre: Tensor, missing: Tensor
) -> tuple[Tensor, Tensor]:
    """`(n, draws, m)` rows around `centre`, and the standard normal `(cells, draws)` behind them.

    Each column has its own order of the same even quantiles, so a row's draws depend on it alone.
    """
    rows, columns = missing.nonzero().T
    quantiles = torch.special.ndtri((torch.arange(_DRAWS, dtype=torch.float64) + 0.5) / _DRAWS)
    keys = torch.rand(centre.shape[1], _DRAWS, generator=Generator().manual_seed(0))
    normal = quantiles[keys[columns].argsort(1)]
    draws = centre[:, None].repeat(1, _DRAWS, 1)
    draws[rows, :, columns] += _WIDER * blocks.spread(normal) * gaussian.unit[columns, None]
    return draws, normal
