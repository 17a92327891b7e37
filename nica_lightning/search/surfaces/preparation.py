"""From a table's own units to the channels in which a surface is sought."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from nica_lightning._support.errors import require, warn
from nica_lightning.flow.scaling import Scaling, own_order
from nica_lightning.flow.surfaces.projection import Projection
from nica_lightning.observations import Data, share_a_unit, thinned, usable
from nica_lightning.search.surfaces import factors

_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 20_000, 20_000_000, 2000
"""For the components: at most the first two, but never fewer rows than the last."""
_ROWS_PER_COMPONENT = 5
"""Beyond the sources, a component is kept only if it has this many rows to be estimated from."""
MOST_SOURCES = 1000
"""A dense layer's step costs the cube of their number."""
ROWS_PER_SOURCE = 20
"""With fewer, even linear ICA is mostly wrong."""
_LEAST_SIZE = 1e-4
"""Of the largest. Columns that differ by more share no unit, and would only lose precision."""
_LEAST_GAIN = 0.01
"""In nats a row. A further factor must gain this on held-out rows, and two standard errors."""
_FOLDS, _BLOCK_ROWS, _FEWEST_BLOCKS = 3, 32, 20
"""Blocks are shorter than a brief source, yet long enough that most rows have no neighbour among
the fitted ones. A short table has shorter ones, so that each fold gets this many."""


class Prepared(NamedTuple):
    """`sources` is at most the number of channels. `evidence` is for a number that was chosen."""

    scaling: Scaling
    sources: int
    evidence: list[dict[str, Any]]


def prepare(data: Data, wanted: float | str | None, mode: str, searching: bool) -> Prepared:
    """The scaling for `wanted` sources: a number, a share, `auto`, or `None` for all.

    `mode` is as for `Scaling.fitted`. Unless one is `searching` for a surface, a table is only
    reduced if it must be.
    """
    values = data.filled.values
    train = data.rows["train"]
    columns = values.shape[1]
    if isinstance(wanted, float):
        wanted = count_for_share(data, wanted)
    k = None if isinstance(wanted, str) else wanted or values.shape[1]
    require((k or 0) <= columns, f"n_components is {k}, but there are {columns} columns.")
    require((k or 0) <= MOST_SOURCES, f"n_components is {k}, past the limit of {MOST_SOURCES:,}.")
    if k != columns and (searching or columns > MOST_SOURCES):
        prepared = _reducing(data, k, mode)
    else:
        scaling = Scaling.fitted(values, train, mode, data.observations.recorded, searching)
        prepared = Prepared(scaling, min(k or columns, len(scaling.scale)), [])
    found = prepared.sources
    rows = sum(map(len, data.rows.values()))
    if found < (k or 0):
        warn(f"Only {found} of {columns} columns vary independently: fitting {found} sources.")
    if wanted is not None and rows < ROWS_PER_SOURCE * found:
        warn(
            f"Too few rows to trust the sources: {rows:,} for {found} sources. "
            f"Use at least {ROWS_PER_SOURCE * found:,} rows, or a lower n_components."
        )
    return prepared


def count_for_share(data: Data, share: float) -> int:
    """The fewest principal components that hold over this `share` of the variance, as in MNE."""
    values = data.filled.values
    z, _, deviation = _standardised(values[sample(usable(data), values.shape[1])])
    if share_a_unit(deviation, data.observations.one_unit):
        z = z * (deviation[deviation > 0] / deviation.max())
    variances = np.linalg.eigvalsh(z.T @ z if len(z) > z.shape[1] else z @ z.T)[::-1].clip(0)
    held = variances.cumsum() / variances.sum()
    return min(int((held <= share).sum()) + 1, len(variances))


def sample(rows: np.ndarray, columns: int) -> np.ndarray:
    """Those of `rows` from which principal components are taken."""
    return thinned(rows, min(_MOST_ROWS, max(_MOST_VALUES // columns, _FEWEST_ROWS)))


def _reducing(data: Data, sources: int | None, mode: str) -> Prepared:
    """The scaling under which principal components hold `sources`, or as many as the data shows.

    Only in the mode `each` are the columns weighted.
    """
    values = data.filled.values
    recorded = data.observations.recorded
    scaled = partial(Scaling.fitted, values, data.rows["train"], recorded=recorded, sort=True)
    fitted = np.union1d(data.rows["train"], data.rows["val"])
    rows = sample(fitted, values.shape[1])
    wide = factors.is_wide(len(rows), values.shape[1])
    if wide:
        z, shift, deviation = _standardised(values[rows])
        spread = deviation[deviation > 0]
    else:
        scaling = scaled("each")
        z = scaling(torch.tensor(values[rows])).numpy()
        spread = scaling.scale.numpy()
    spread = spread / np.median(spread)
    evidence = list[dict[str, Any]]()
    if sources is None:
        require(len(rows) >= 14, "There are too few rows to choose n_components. Give a number.")
        every = values[sample(usable(data), values.shape[1])]
        if wide:
            sources, evidence = _count(_in_own_order(_standardised(every)[0]), np.empty(0))
        else:
            sources, evidence = _count(scaling(torch.tensor(every)).numpy(), _metric(scaling))
        if wide and sources == len(evidence):
            warn(f"There may be more sources than the {sources} that auto tries on this table.")
    weighted = mode == "each" and sources < z.shape[1]
    units = np.ones(z.shape[1])
    if weighted:
        order = own_order(z)
        units[order] = factors.channel_units(z[:, order], spread[order], sources)
    if wide:
        units = units if mode == "each" else 1 / spread
        deviation[deviation > 0] *= units
        most = max(sources, min(factors.MOST_CHANNELS, len(rows) // _ROWS_PER_COMPONENT))
        scaling = Projection.onto(z / units, shift, deviation, most)
    elif mode == "each":
        scaling.scale = scaling.scale * torch.tensor(units / np.median(units))
    else:
        scaling = scaled(mode)
    return Prepared(scaling, min(sources, len(scaling.scale)), evidence)


def _in_own_order(z: np.ndarray) -> np.ndarray:
    return z[:, own_order(z)]


def _standardised(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The varying columns of `x`, standardised; and every column's mean and deviation."""
    varies = x.max(0) > x.min(0)
    require(bool(varies.any()), "Every column is constant, so there is nothing to unmix.")
    size = np.abs(x[:, varies]).max(0)  # Keeps the squares of 1e160 or 1e-170 in range.
    z = x[:, varies] / size
    shift = x[0].astype(float)
    deviation = np.zeros(len(varies))
    mean = z.mean(0)
    spread = z.std(0)
    shift[varies] = mean * size
    deviation[varies] = spread * size
    return (z - mean) / spread, shift, deviation


def _metric(scaling: Scaling) -> np.ndarray:
    """The square matrix that gives scaled rows the lengths they had in all the table's columns.

    After an average reference a column is set aside, and noise is alike only in that geometry.
    """
    restore = (scaling.scale[:, None] * scaling.restore).numpy()
    left, values, _ = np.linalg.svd(restore / np.abs(restore).max(), full_matrices=False)
    return left * values.clip(_LEAST_SIZE * values[0])


def _count(z: np.ndarray, metric: np.ndarray) -> tuple[int, list[dict[str, Any]]]:
    """The fewest factors that no larger number beats on held-out rows, and the scores.

    Every row is held out once, in short blocks, so that a brief source is both fitted and scored.
    """
    block = min(_BLOCK_ROWS, max(len(z) // (_FOLDS * _FEWEST_BLOCKS), 1))
    fold = np.arange(len(z)) // block % _FOLDS
    by_fold = []
    for held_out in (fold == i for i in range(_FOLDS)):
        centred = z - z[~held_out].mean(0)
        by_fold.append(factors.held_out_scores(centred[~held_out], centred[held_out], metric))
    tried = [k for k in by_fold[0] if all(k in scores for scores in by_fold)]
    scores = {k: np.concatenate([each[k] for each in by_fold]) for k in tried}
    best = max(scores.values(), key=np.mean)

    def beats(more: int, fewer: int) -> bool:
        gain = scores[more] - scores[fewer]
        return bool(gain.mean() > max(_LEAST_GAIN, 2 * gain.std() / np.sqrt(len(gain))))

    def suffices(k: int) -> bool:
        return not any(beats(more, k) for more in scores if more > k)

    evidence = [
        {"model": "linear", "n_components": k, "log_likelihood": float((each - best).mean())}
        for k, each in scores.items()
    ]
    return min(filter(suffices, scores)), evidence
