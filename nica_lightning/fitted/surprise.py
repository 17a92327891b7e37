"""A row's surprise, `−log p(row | the rows before it)`, and its distribution among normal rows."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.flow.sources.dynamics import SourceModel
from nica_lightning.layers.rows import Rows

KINDS = ("alone", "following")
"""A row without enough of a past is far less predictable, so each kind has its own levels."""
_MOST_NATS = 1e30
_LEVELS = 200
_TAIL_ROWS, _TAIL_SHARE = 10, 0.02
"""Levels reach as far as the tenth highest row. Beyond it the tail is exponential, with the scale
that the highest 2% have."""


@dataclass
class Surprise:
    """Of `n` rows with `k` sources, which are in the model's order.

    Attributes:
        nats: `(n,)`.
        alone: The same without regard to the past.
        kind: The place in `KINDS` of each row's.
        sources, expected: `(n, k)`: as they are, and as their past predicts them.
        odd: `(n, k)`: by how many nats each source is less likely than the expected one.
    """

    nats: Tensor
    alone: Tensor
    kind: Tensor
    sources: Tensor
    expected: Tensor
    odd: Tensor


@torch.no_grad()
def surprise(flow: FittedFlow, x: Tensor, follows: Tensor, dynamics: bool = True) -> Surprise:
    """For rows `x` on the CPU, without gaps. `follows` marks those that come just after another.

    With `dynamics`, the density of the sources given their past takes the place of their prior.
    New rows have no labels, so it is averaged over those.
    """
    alone = -torch.from_numpy(flow.in_chunks(flow.log_prob, x.numpy())).double()
    z = torch.from_numpy(flow.in_chunks(flow.encode, x.numpy())).to(flow.device)
    density = flow.density
    expected = flow.median.to(z) * flow.sign.to(z) if len(flow.order) else z.new_zeros(z.shape[1])
    expected = (expected[flow.order.argsort()] if len(flow.order) else expected).expand_as(z)
    own = density.prior.log_prob(z)
    odd = density.prior.log_prob(expected) - own
    nats = alone
    kind = torch.zeros(len(x), dtype=torch.int64)
    if dynamics and density.dynamics is not None:
        position = (2 - follows.long()).cumsum(0).to(flow.device)
        rows = Rows(z, position, torch.zeros_like(position))
        given, odd_given, expected_given = _given_the_past(density.dynamics, rows)
        lags = density.layout["dynamics"].get("lags", 0)
        has_past = rows.age >= max(lags, int(density.looks_back))
        gain = (given - density.source_normaliser - own.sum(1)).where(has_past, 0)
        nats = alone - gain.cpu()
        odd = odd_given.where(has_past[:, None], odd)
        expected = expected_given.where(has_past[:, None], expected)
        kind = has_past.long().cpu()
    nats, alone = (each.nan_to_num(_MOST_NATS, _MOST_NATS) for each in (nats, alone))
    odd = (odd[:, flow.order] if len(flow.order) else odd).nan_to_num(0, _MOST_NATS)
    parts = (flow.arranged(z), flow.arranged(expected), odd)
    return Surprise(nats, alone, kind, *(part.cpu().double() for part in parts))


def _given_the_past(model: SourceModel, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """The sources' log-density `(n,)`; and `odd` and `expected` under the likeliest label."""
    total = best = rows.x.new_full((len(rows),), -math.inf)
    odd = torch.zeros_like(rows.x)
    expected = rows.x
    for label in range(max(model.labels, 1)):
        labelled = replace(rows, label=rows.label + label)
        e = rows.x
        log_slopes = torch.zeros_like(e)
        for step in model.steps.values():
            e, log_slope = step.evaluate(step.weight, e, labelled)
            log_slopes += log_slope
        each = _log_density(model, e)
        found = (each + log_slopes).sum(1)
        better = (found > best)[:, None]
        odd = (_log_density(model, 0 * e) - each).where(better, odd)
        expected = (rows.x - e * (-log_slopes).exp()).where(better, expected)
        best = best.maximum(found)
        total = total.logaddexp(found)
    return total - math.log(max(model.labels, 1)), odd, expected


def _log_density(model: SourceModel, innovations: Tensor) -> Tensor:
    e, log_slope = model.errors.to_support(innovations)
    return model.errors.log_prob(e) + log_slope


def levels_of(nats: Tensor) -> Tensor:
    """`(2, levels)`: rising surprises of normal rows, and the log of the share that pass each."""
    ordered = nats.sort(descending=True).values
    n = len(ordered)
    ranks = np.geomspace(n, min(_TAIL_ROWS, n), _LEVELS).round().astype(int)
    log_shares = torch.from_numpy(np.log(ranks / (n + 1)))
    # The median excess, which one glitch does not move, is the scale times log 2.
    tail = ordered[: max(round(_TAIL_SHARE * n), _TAIL_ROWS) + 1]
    scale = ((tail.median() - tail[-1]) / math.log(2)).clamp_min(1.0)
    levels = torch.stack([ordered[ranks - 1], log_shares])
    return torch.cat([levels, levels[:, -1:] + torch.tensor([[scale], [-1.0]])], dim=1)


def p_values(nats: Tensor, levels: Tensor) -> Tensor:
    """The share of normal rows that are at least as surprising."""
    known, log_shares = levels
    inside = torch.from_numpy(np.interp(nats.numpy(), known.numpy(), log_shares.numpy(), left=0))
    beyond = (nats - known[-1]).clamp_min(0) / (known[-1] - known[-2])
    return (inside - beyond).exp()
