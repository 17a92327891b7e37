"""Dequantisation: on a value that repeats, or is exactly predictable, likelihood has no bound."""

import numpy as np
import torch

from nica_lightning.layers.rows import Rows
from nica_lightning.search import settings

_ACCIDENTAL = 0.01
"""The share of repeats below which they are put down to float32, and left alone."""
_SMOOTH, _FLOOR = 1e-3, 0.05
"""In deviations: the typical fourth difference below which rows are noiseless, and the noise."""


def with_noise_floor(rows: dict[str, Rows]) -> dict[str, Rows]:
    """`rows` with a little noise if they have none, as generated waves or interpolated data.

    An exactly predictable source can be added to any other at no cost, so nothing would part them.
    The noise is other rows, drawn at random, and so favours no direction among the sources.
    """
    x = rows["train"].x
    some = rows["train"].thinned(settings.START_ROWS, settings.WINDOW).x.cpu()
    if (some.diff(4, dim=0).abs().median(0).values > _SMOOTH * some.std(0)).any():
        return rows
    random = torch.Generator().manual_seed(0)
    noisy = {}
    for name, part in rows.items():
        others = x[torch.randint(len(x), (len(part),), generator=random).to(x.device)]
        noisy[name] = part.with_values(part.x + _FLOOR * (others - x.mean(0)))
    return noisy


def without_ties(rows: dict[str, Rows]) -> dict[str, Rows]:
    """`rows` with each repeated value of a column spread evenly over a short interval.

    The interval is the column's resolution. For a pile on one value, as from a clipped sensor, it
    is wide enough to bring the pile's density down to one over the column's deviation.
    """
    x = torch.cat([part.x.T for part in rows.values()], dim=1).cpu()
    rng = np.random.default_rng(0)  # The same on every rank, and after resuming.
    for column in x.numpy():
        values, counts = np.unique(column, return_counts=True)
        if len(values) > 1 and (len(values) < (1 - _ACCIDENTAL) * len(column) or counts.max() > 5):
            widths = np.maximum(counts / len(column) * column.std(), np.median(np.diff(values)))
            spread = np.repeat(widths * (counts > 1), counts)
            column[column.argsort()] += spread * rng.uniform(-0.5, 0.5, len(column))
    parts = x.T.to(rows["train"].x).split([len(part) for part in rows.values()])
    return {name: rows[name].with_values(part) for name, part in zip(rows, parts, strict=True)}
