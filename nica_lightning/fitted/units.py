"""Whether new rows are in the units of the fitted ones, by how much each column varies."""

import math

import numpy as np
import pandas as pd

FEWEST_ROWS = 8
"""Fewer rows can lie close together by chance."""
_STRETCH_ROWS, _CALM_SHARE = 32, 0.05
_ALL_COLUMNS, _ONE_COLUMN = 30.0, 300.0
"""Factors that are refused. Units differ by 100 or 1,000, and an estimate is good to three times.
One sensor alone may fail, and then gets louder or quieter by tens of times."""
NOTED = 5.0
"""A smaller factor is within what a quiet or a busy stretch of one recording gives."""


def spread(rows: np.ndarray) -> np.ndarray:
    """The width of the central 80% of the values along the first axis, which no event changes."""
    low, high = np.quantile(rows, [0.1, 0.9], axis=0)
    return high - low


def spread_of_present(rows: np.ndarray) -> np.ndarray:
    """The same for `(n, m)` rows with gaps; 0 for a column with too few values to tell."""
    enough = np.count_nonzero(~np.isnan(rows), axis=0) >= FEWEST_ROWS
    found = np.zeros(rows.shape[1])
    if enough.any():
        low, high = pd.DataFrame(rows[:, enough]).quantile([0.1, 0.9]).to_numpy()
        found[enough] = high - low
    return found


def calm(rows: np.ndarray) -> np.ndarray:
    """Each column's `spread` in its calmest short stretches, but for those that are flat."""
    whole = len(rows) // _STRETCH_ROWS * _STRETCH_ROWS
    if not whole:
        return spread(rows)
    stretches = rows[:whole].reshape(-1, _STRETCH_ROWS, rows.shape[1]).swapaxes(0, 1)
    spreads = np.sort(spread(stretches), axis=0)
    flat = np.count_nonzero(spreads == 0, axis=0)
    place = (flat + _CALM_SHARE * (len(spreads) - flat)).astype(int).clip(max=len(spreads) - 1)
    return spreads[place, np.arange(rows.shape[1])]


@np.errstate(all="ignore")
def decades(new: np.ndarray, fitted: np.ndarray, calmest: np.ndarray) -> np.ndarray:
    """By how many powers of ten each `new` spread lies outside those from `calmest` to `fitted`."""
    return np.log10(new / new.clip(np.minimum(calmest, fitted), fitted))


def refused(beyond: np.ndarray) -> np.ndarray:
    """Mask the columns that are in another unit, of those that lie so many `decades` outside."""
    if abs(np.median(beyond)) > math.log10(_ALL_COLUMNS):
        return np.abs(beyond) > math.log10(_ALL_COLUMNS)
    return np.abs(beyond) > math.log10(_ONE_COLUMN)
