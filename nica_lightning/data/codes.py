"""Numbers that stand for a missing value, such as −9999, told from measurements."""

import re
from typing import NamedTuple

import numpy as np

from nica_lightning.observations import column_blocks

Codes = dict[int, list[float]]
"""The codes of each column that has any, by the column's position."""

_DEPTH = 5
"""So many of a column's lowest and highest values are tried: one code for each kind of fault."""
_TAIL = 10
"""At least the next so many distinct values show how densely measurements lie at that end."""
_ABSENT = 15.0
"""A gap in which so many measurements were to be expected is empty by chance once in e¹⁵ times."""
_FAR, _VERY_FAR = 10.0, 1000.0
"""A value that repeats so many ranges beyond all others is a code, however it is spelled. The
second holds where any value repeats: in a column of few levels, or from a slow sensor."""
_FEWEST_REPEATS = 3
_NINES = re.compile(r"-?9{3,}(9*[0-8]|25)?|-99")
"""The digits of −99, −99.99, 999.9, 9998 or −999.25."""
_USUAL = re.compile(r"-[1-9]0*|-12[78]|-?(99|7{3,}|8{3,}|3276[78]|65535|214748364[78]|4294967295)")
"""The digits of −1, −200 or 8888, or of an integer type's limit. A rail may be spelled so too."""


class _Runs(NamedTuple):
    """The distinct values of several columns, each in rising order and one after the other."""

    value: np.ndarray
    length: np.ndarray
    column: np.ndarray


@np.errstate(all="ignore")
def find_codes(values: np.ndarray, rows: np.ndarray) -> tuple[Codes, Codes]:
    """The codes in `values[rows]`, which has no gaps, and the values that may be codes."""
    sure: Codes = {}
    doubtful: Codes = {}
    for place, block in column_blocks(values, rows):
        block.sort()
        starts = np.flatnonzero(np.diff(block, prepend=-np.inf))
        runs = _Runs(block.ravel()[starts], np.diff(starts, append=block.size), starts // len(rows))
        codes, suspects = _at_the_ends(runs)
        codes |= _inside(runs)
        for found, mask in ((sure, codes), (doubtful, suspects & ~codes)):
            for column, value in zip(runs.column[mask], runs.value[mask], strict=True):
                found.setdefault(place.start + int(column), []).append(float(value))
    return sure, doubtful


def coded_rows(values: np.ndarray, codes: Codes) -> np.ndarray:
    """Mask the rows of `(n, m)` values that hold a code."""
    mask = np.zeros(len(values), dtype=bool)
    for column, found in codes.items():
        mask |= np.isin(values[:, column], found)
    return mask


def as_gaps(values: np.ndarray, codes: Codes) -> np.ndarray:
    """`(n, m)` values with NaN for the codes, which match at float32's precision too."""
    values = values.astype(np.float64) if codes else values
    for column, found in codes.items():
        hits = np.isclose(values[:, column, None], found, rtol=1e-7, atol=0)
        values[hits.any(axis=1), column] = np.nan
    return values


def _at_the_ends(runs: _Runs) -> tuple[np.ndarray, np.ndarray]:
    """Mask the runs that are codes, and those that may be, by the gap that sets them apart.

    A true zero or a rail has measurements right beside it, and a code has none. If c values were
    clipped from an exponential tail whose next N span t, a gap g beside the rail would hold about
    c log(1 + N/c) g/t measurements. A value needs that many absent, and the spelling of a code.
    """
    codes, suspects = np.zeros((2, len(runs.value)), dtype=bool)
    distinct, total = np.bincount(runs.column), np.cumsum(runs.length)
    last = np.cumsum(distinct) - 1
    first = last - distinct + 1
    inset = np.minimum(_DEPTH, distinct // 4)
    width = runs.value[last - inset] - runs.value[first + inset]
    for end, inward in ((first, 1), (last, -1)):
        passed = (
            total if inward > 0 else total - runs.length
        )  # The values up to a run's inner edge.
        beyond = np.zeros(len(distinct), dtype=bool)  # Whether a code lies further in.
        for depth in reversed(range(_DEPTH)):
            at, near = (np.clip(end + inward * k, first, last) for k in (depth, depth + 1))
            value, count = runs.value[at], runs.length[at]
            steps = abs(np.searchsorted(passed, passed[at] + inward * count) - at)
            far = near + inward * np.minimum(np.maximum(steps, _TAIL), distinct - depth - 2 - inset)
            far = np.where(distinct - depth - 2 - inset > 0, far, near)
            gap, tail = abs(runs.value[near] - value), abs(runs.value[far] - runs.value[near])
            repeats = count / np.minimum(
                count, runs.length[near]
            )  # A slow sensor repeats them all.
            absent = repeats * np.log1p(abs(passed[far] - passed[at]) / count) * gap / tail
            apart = (absent > _ABSENT) & (tail > 0)
            often = count >= _FEWEST_REPEATS
            peak = (repeats >= _FEWEST_REPEATS) & (distinct > depth + _TAIL)
            code = _spelled(_NINES, value, apart) | _spelled(_USUAL, value, apart & often)
            code |= apart & often & (gap > np.where(peak, _FAR, _VERY_FAR) * width)
            code |= beyond & (count > 1)
            codes[at[code]], beyond = True, beyond | code
            suspects[at[apart & peak & (gap > width)]] = True
    return codes, suspects


def _inside(runs: _Runs) -> np.ndarray:
    """Mask nines that have measurements on both sides, but come far more often than those."""
    at = 1 + np.flatnonzero((runs.length[1:-1] > _TAIL) & (runs.value[1:-1] < -99))
    inner = runs.column[at - 1] == runs.column[at + 1]
    frequent = runs.length[at] > _TAIL * np.maximum(runs.length[at - 1], runs.length[at + 1])
    codes = np.zeros(len(runs.value), dtype=bool)
    codes[at] = _spelled(_NINES, runs.value[at], inner & frequent)
    return codes


def _spelled(pattern: re.Pattern[str], values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Mask those `among` the values whose digits, as float32 keeps them, match the pattern."""
    mask = among & (abs(values) >= 1)
    for i in np.flatnonzero(mask):
        digits = f"{values[i]:.0f}" if values[i] % 1 == 0 else f"{values[i]:.7g}".replace(".", "")
        mask[i] = pattern.fullmatch(digits) is not None
    return mask
