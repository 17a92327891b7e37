"""Preparing rows in which a source is a few large events, and at rest between them."""

from dataclasses import replace

import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

from nica_lightning.layers.rows import Rows
from nica_lightning.observations import thinned
from nica_lightning.search import settings
from nica_lightning.search.choice import LAGS

_RARE_SHARE, _RARE_SIZE = 0.01, 30.0
"""A row is rare if it holds this share of a source's variance, and so many times an average row's
power. A source with more events than that allows has some in any subsample."""
_RESTING = 0.1
"""Of its deviation: a source that mostly varies less is made of events. Laplace has 0.7."""
_QUIETEST = 3e-3
"""Of its deviation: the least that a source may vary at rest, or its likelihood has no bound."""
_AT_REST, _CONCENTRATIONS = 0.75, 6
"""The share of the rows that stand for rest, and the steps in which they are sought."""
_ROWS_PER_CHANNEL, _PIECE_VALUES = 20, 1_000_000


def ready_for_events(rows: dict[str, Rows]) -> tuple[dict[str, Rows], bool]:
    """`rows` with their rare ones marked, and a little noise in any source that rests at zero.

    The second result says whether some source is at rest between events.
    """
    n = sum(map(len, rows.values()))
    k = rows["train"].x.shape[1]
    if n < _ROWS_PER_CHANNEL * k:
        return rows, False
    pieces = {name: part.x.cpu().split(_PIECE_VALUES // k) for name, part in rows.items()}
    every = [piece for part in pieces.values() for piece in part]
    mean = torch.stack([piece.double().sum(0) for piece in every]).sum(0) / n
    covariance = torch.zeros(k, k, dtype=torch.float64)
    for piece in every:
        covariance += (piece - mean).T @ (piece - mean) / n
    variances, axes = torch.linalg.eigh(covariance)
    whitening = axes / variances.clamp_min(1e-12).sqrt()

    some = thinned(rows["train"].x, max(settings.START_ROWS, _ROWS_PER_CHANNEL * k)).cpu()
    at_rest, directions = _rest((some - mean) @ whitening)
    if at_rest[0] > _RESTING**2:
        return rows, False

    least = max(_RARE_SHARE * n, _RARE_SIZE * k)
    marked = {}
    for name, part in pieces.items():
        powers = torch.cat([((piece - mean) @ whitening).square().sum(1) for piece in part])
        marked[name] = _marked(rows[name], powers > least)
    quiet = directions[:, at_rest < _QUIETEST**2]
    loadings = (_QUIETEST * quiet.T @ whitening.inverse()).float()
    random = torch.Generator().manual_seed(0)  # The same on every rank, and after resuming.
    noisy = {}
    for name, part in marked.items():
        noise = torch.randn(len(part), len(loadings), generator=random) @ loadings
        noisy[name] = part.with_values(part.x + noise.to(part.x))
    return noisy, True


def _marked(rows: Rows, rare: Tensor) -> Rows:
    """With the rows around the `rare` ones, from and for which those are predicted."""
    around = maximum_filter1d(rare.numpy(), 4 * LAGS + 1)
    return replace(rows, rare=torch.from_numpy(around).to(rows.x.device))


def _rest(z: Tensor) -> tuple[Tensor, Tensor]:
    """The rising variances and their axes, for the most closely packed of the white rows `z`.

    Concentration steps find those rows (Rousseeuw and Van Driessen, 1999). Sources are orthogonal
    where rows are white, so noise along the first axes reaches only the resting ones.
    """
    distances = z.square().sum(1)
    for _ in range(_CONCENTRATIONS):
        rest = z[distances <= distances.quantile(_AT_REST)]
        variances, axes = torch.linalg.eigh(torch.atleast_2d(rest.T.cov()))
        distances = ((z - rest.mean(0)) @ axes).square() @ (1 / variances.clamp_min(_QUIETEST**2))
    return variances, axes
