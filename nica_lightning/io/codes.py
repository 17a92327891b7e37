"""Numbers that stand for a missing value, such as −9999, told from measurements."""

import re
from typing import Any, NamedTuple

import numpy as np

from nica_lightning.io.followers import testimony
from nica_lightning.io.tables.sheet import as_list
from nica_lightning.observations import column_blocks, thinned

Codes = dict[int, list[float]]
"""The codes of each column that has any, by the column's position."""

_DEPTH = 5
"""So many of a column's lowest and highest values are tried: one code for each kind of fault."""
_TAIL = 10
"""At least the next so many distinct values show how densely measurements lie at that end."""
_ABSENT = 15.0
"""A gap in which so many measurements were to be expected is empty by chance once in e¹⁵ times."""
_ABSURD = 1000.0
"""No instrument measures a value so many ranges beyond all its others."""
_FEWEST_REPEATS = 3
_NINES = re.compile(r"-?9{3,}(9*[0-8]|25)?|-99")
"""The digits of −99, −99.99, 999.9, 9998 or −999.25."""
_USUAL = re.compile(r"-[1-9]0*|-12[78]|-?(99|7{3,}|8{3,}|3276[78]|65535|214748364[78]|4294967295)")
"""The digits of −1, −200 or 8888, or of an integer type's limit. A rail may be spelled so too."""
_TELLING_BELOW, _TELLING_ABOVE = -99.0, 998.0
"""Between these, such a spelling says little: a throttle reads −1, and a price 99.99."""


class _Runs(NamedTuple):
    """The distinct values of several columns, each in rising order and one after the other."""

    value: np.ndarray
    length: np.ndarray
    column: np.ndarray


class _Suspect(NamedTuple):
    """A `value` that stands apart in a `column`, so many `ranges` beyond its other values."""

    column: int
    value: float
    ranges: float

    @property
    def absurd(self) -> bool:
        return self.ranges > _ABSURD

    @property
    def blatant(self) -> bool:
        """Whether it is taken for a code even if no other column can tell."""
        spelled = _is_spelled(_NINES, self.value) or (
            _is_spelled(_USUAL, self.value) and self.ranges > 1
        )
        return self.absurd or (spelled and not _TELLING_BELOW < self.value < _TELLING_ABOVE)


@np.errstate(all="ignore")
def find_codes(values: np.ndarray, rows: np.ndarray) -> tuple[Codes, Codes]:
    """The codes in `values[rows]`, which has no gaps, and the values of which that is unclear.

    A value is suspected by its own column, and judged by the others.
    """
    suspects = _suspects(values, rows)
    holding = [rows[values[rows, each.column] == each.value] for each in suspects]
    suspected = np.zeros(len(values), dtype=bool)
    for held in holding:
        suspected[held] = True
    ordinary = rows[~suspected[rows]]
    columns = np.array([each.column for each in suspects], dtype=int)
    numbers = np.array([each.value for each in suspects])

    codes: Codes = {}
    unclear: Codes = {}
    for suspect, held in zip(suspects, holding, strict=True):
        # Sensors that fail together would otherwise vouch for each other.
        together = (values[np.ix_(thinned(held, 100), columns)] == numbers).mean(axis=0)
        asked = np.bincount(columns, together, values.shape[1]) < 0.5
        others = testimony(values, suspect.column, held, ordinary, asked)
        if others.in_step or (others.moved and not suspect.blatant):
            continue
        repeats = len(held) >= _FEWEST_REPEATS  # A lone value is left to the search for glitches.
        unfollowed = suspect.blatant or (others.stayed and repeats)
        if suspect.absurd or (unfollowed and not others.moved):
            codes.setdefault(suspect.column, []).append(suspect.value)
        elif repeats:
            unclear.setdefault(suspect.column, []).append(suspect.value)
    return codes, unclear


def _suspects(values: np.ndarray, rows: np.ndarray) -> list[_Suspect]:
    suspects = []
    for place, block in column_blocks(values, rows):
        block.sort()
        starts = np.flatnonzero(np.diff(block, prepend=-np.inf))
        runs = _Runs(block.ravel()[starts], np.diff(starts, append=block.size), starts // len(rows))
        ranges = _at_the_ends(runs)
        for i in np.flatnonzero((ranges > 0) | _inside(runs)):
            column = place.start + int(runs.column[i])
            suspects.append(_Suspect(column, float(runs.value[i]), float(ranges[i])))
    return suspects


def turns_search_off(na_values: Any) -> bool:
    """An empty list says that there are no codes."""
    return na_values is not None and not any(as_list(na_values))


def as_gaps(values: np.ndarray, codes: Codes) -> np.ndarray:
    """`(n, m)` values with NaN for the codes, which match at float32's precision too."""
    values = values.astype(np.float64) if codes else values
    for column, found in codes.items():
        hits = np.isclose(values[:, column, None], found, rtol=1e-7, atol=0)
        values[hits.any(axis=1), column] = np.nan
    return values


def _at_the_ends(runs: _Runs) -> np.ndarray:
    """For each run that a gap sets apart, its distance in ranges of the column; else 0.

    A true zero or a rail has measurements right beside it, and a code has none. If c values were
    clipped from an exponential tail whose next N span t, a gap g beside the rail would hold about
    c log(1 + N/c) g/t measurements. A suspect needs that many absent, and either the spelling
    of a code, or to repeat at more than a range from the others.
    """
    ranges = np.zeros(len(runs.value))
    distinct = np.bincount(runs.column)
    total = np.cumsum(runs.length)
    last = np.cumsum(distinct) - 1
    first = last - distinct + 1
    inset = np.minimum(_DEPTH, distinct // 4)
    width = runs.value[last - inset] - runs.value[first + inset]
    for end, inward in ((first, 1), (last, -1)):
        passed = (
            total if inward > 0 else total - runs.length
        )  # The values up to a run's inner edge.
        beyond = np.zeros(len(distinct), dtype=bool)  # Whether a suspect lies further in.
        for depth in reversed(range(_DEPTH)):
            at, near = (np.clip(end + inward * k, first, last) for k in (depth, depth + 1))
            value = runs.value[at]
            count = runs.length[at]
            steps = abs(np.searchsorted(passed, passed[at] + inward * count) - at)
            far = near + inward * np.minimum(np.maximum(steps, _TAIL), distinct - depth - 2 - inset)
            far = np.where(distinct - depth - 2 - inset > 0, far, near)
            gap = abs(runs.value[near] - value)
            tail = abs(runs.value[far] - runs.value[near])
            repeats = count / np.minimum(
                count, runs.length[near]
            )  # A slow sensor repeats them all.
            absent = repeats * np.log1p(abs(passed[far] - passed[at]) / count) * gap / tail
            apart = (absent > _ABSENT) & (tail > 0)
            often = count >= _FEWEST_REPEATS
            peak = (repeats >= _FEWEST_REPEATS) & (distinct > depth + _TAIL)
            found = _spelled(_NINES, value, apart) | _spelled(_USUAL, value, apart & often)
            found |= apart & often & (gap > np.where(peak, 1, _ABSURD) * width)
            found |= beyond & (count > 1)
            distance = abs(value - runs.value[end + inward * inset]) / width
            ranges[at[found]] = distance[found]
            beyond |= found
    return ranges


def _inside(runs: _Runs) -> np.ndarray:
    """Mask nines that have measurements on both sides, but come far more often than those."""
    at = 1 + np.flatnonzero((runs.length[1:-1] > _TAIL) & (runs.value[1:-1] < -99))
    inner = runs.column[at - 1] == runs.column[at + 1]
    frequent = runs.length[at] > _TAIL * np.maximum(runs.length[at - 1], runs.length[at + 1])
    codes = np.zeros(len(runs.value), dtype=bool)
    codes[at] = _spelled(_NINES, runs.value[at], inner & frequent)
    return codes


def _spelled(pattern: re.Pattern[str], values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Mask those `among` the values whose digits match the pattern."""
    mask = among & (abs(values) >= 1)
    mask[mask] = [_is_spelled(pattern, value) for value in values[mask]]
    return mask


def _is_spelled(pattern: re.Pattern[str], value: float) -> bool:
    """By the digits that float32 keeps."""
    digits = f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}".replace(".", "")
    return pattern.fullmatch(digits) is not None
