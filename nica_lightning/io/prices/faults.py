"""Prices that are no prices, told from true moves by the days on either side.

A crash, a rally or a split takes a price to a new level. A fault leaves it where it was.
"""

import math
import re

import numpy as np
import pandas as pd

from nica_lightning._support.errors import warn
from nica_lightning.io.wording import named
from nica_lightning.observations import Observations

_NINES = re.compile(r"9{3,}(\.9+)?")
"""999, 999.99 or 99999. The spellings 9.99 and 99.99 are everyday prices, and prove nothing."""
_FAR = 20.0
"""A code lies so many small moves from its neighbours: six standard deviations of normal returns.
A small move is the lower quartile, which the steps to and from codes leave alone."""
_FEWEST_SPIKES = 3
_SPIKE = math.log(2)
"""Any other value is a code if the price so often doubles or halves to just that, and back."""

_JUMP = 8.0
"""A price that changes so many times over has crashed, been split, or lost a digit or its unit."""
_SAME_SIZE = math.log(1.2)
"""Two jumps undo each other if they differ by no more than two lively days of trading."""
_BRIEF = 5
"""No company loses seven eighths of its worth and regains just that within so many prices."""
_UNIT = math.log(50)
"""Nor does one, however slowly, by a factor near the 100 between pence and pounds, or beyond."""
_MOST_NAMED = 8


def without_codes(prices: pd.DataFrame) -> pd.DataFrame:
    """With gaps in the place of codes. `log_returns` sees to those that are not positive."""
    values = prices.to_numpy(dtype=np.float64, copy=True)
    found = []
    for ticker, column in zip(prices.columns, values.T, strict=True):
        rows = _priced_rows(column)
        coded = rows[_codes(column[rows])]
        found += [f"{code:.9g} in {ticker!r}" for code in np.unique(column[coded])]
        column[coded] = np.nan
    if found:
        warn(
            f"Prices that look like codes for a gap, and lie far from those of the days around "
            f"them, count as gaps: {', '.join(found[:_MOST_NAMED])}. Name any others in "
            "--data.na_values, or keep all prices with --data.na_values '[]'."
        )
    return pd.DataFrame(values, prices.index, prices.columns)


def without_glitches(returns: Observations, prices: pd.DataFrame, keep_all: bool) -> np.ndarray:
    """The `returns` of `prices`, with gaps for the jumps that are undone. All jumps are named."""
    undone = np.zeros(returns.values.shape, dtype=bool)
    for j, column in enumerate(() if keep_all else prices.to_numpy(dtype=np.float64).T):
        rows = _priced_rows(column)
        undone[rows[1:] - 1, j] = _undone(np.diff(np.log(column[rows])))
    jumps = np.abs(returns.values) > math.log(_JUMP)
    _name_jumps(
        returns,
        jumps & undone,
        "there and back, as between pence and pounds. Those returns count as gaps, unless "
        "--data.na_values is '[]'",
    )
    _name_jumps(
        returns,
        jumps & ~undone,
        "which is taken as a true move. Use adjusted prices if it is a split or a change of unit",
    )
    return np.where(undone, np.nan, returns.values)


def _priced_rows(column: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isfinite(column) & (column > 0))


def _codes(prices: np.ndarray) -> np.ndarray:
    """Mask the codes among one ticker's positive prices. A run of equal prices counts as one."""
    starts = np.flatnonzero(np.diff(prices, prepend=0))
    levels = prices[starts]
    moves = np.diff(np.log(levels))
    if not len(moves):
        return np.zeros(len(prices), dtype=bool)
    # How far each run lies above the one before and the one after. The ends have one neighbour.
    before = np.append(-moves[0], moves)
    after = np.append(-moves, moves[-1])
    distance = np.where(before * after > 0, np.minimum(abs(before), abs(after)), 0)
    apart = distance > _FAR * np.quantile(abs(moves), 0.25)

    spikes = apart & (distance > _SPIKE)
    values, counts = np.unique(levels[spikes], return_counts=True)
    codes = spikes & np.isin(levels, values[counts >= _FEWEST_SPIKES])
    for run in np.flatnonzero(apart):  # Seven digits, since it may have been stored as float32.
        spelling = f"{levels[run]:.0f}" if levels[run] % 1 == 0 else f"{levels[run]:.7g}"
        codes[run] |= _NINES.fullmatch(spelling) is not None
    return np.repeat(codes, np.diff(starts, append=len(prices)))


def _undone(moves: np.ndarray) -> np.ndarray:
    """Mask the jumps among one ticker's log returns that the next or the last jump cancels."""
    jumps = np.flatnonzero(abs(moves) > math.log(_JUMP))
    there = jumps[:-1]
    back = jumps[1:]
    cancel = abs(moves[there] + moves[back]) < _SAME_SIZE
    unreal = (back - there <= _BRIEF) | (abs(moves[there]) > _UNIT)
    undone = np.zeros(len(moves), dtype=bool)
    undone[there[cancel & unreal]] = True
    undone[back[cancel & unreal]] = True
    return undone


def _name_jumps(returns: Observations, jumps: np.ndarray, verdict: str) -> None:
    if not jumps.any():
        return
    row = int(jumps.any(axis=1).argmax())
    when = f"in row {row + 2}" if returns.labels is None else f"on {returns.labels[row]:%Y-%m-%d}"
    warn(
        f"The price of {named(returns.columns, np.asarray(jumps.any(axis=0)))} jumps by a factor "
        f"of over {_JUMP:g}, {jumps.sum():,} time(s), first {when}, {verdict}."
    )
