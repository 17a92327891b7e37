"""Whether the other columns follow a value that stands apart in its own.

When a motor is off, the flow and the pressure show it. When a logger writes −200 for a reading
that it lost, the other columns go on as ever, although they otherwise move with that column.
"""

from typing import NamedTuple

import numpy as np

from nica_lightning.observations import thinned

_WITNESSES, _ROWS_PER_WITNESS = 16, 10
"""The most columns that are asked, those that correlate best, and the rows needed for each."""
_MOST_VALUES, _MOST_ROWS = 5_000_000, 5000
_SURE = 4.0
"""Standard errors by which a shift must differ from none, or from the one that was expected."""
_LEAST_SHIFT = 0.5
"""In deviations. Gaps are seldom spread quite at random, which alone shifts a column a little."""
_LEAST_CORRELATION = 0.3
"""Of a column with the best prediction from the others. A weaker tie cannot be extrapolated."""
_SHARE = 0.25
"""Of the shift that a straight line expects. Sensors saturate, so less than all of it will do."""


class Testimony(NamedTuple):
    """What the other columns do in the rows that hold a value.

    Attributes:
        moved: Some of them are shifted, in any direction.
        in_step: They are shifted as their usual tie to the column predicts.
        stayed: That tie predicts a clear shift, and it is not there.
    """

    moved: bool = False
    in_step: bool = False
    stayed: bool = False


def testimony(
    values: np.ndarray, column: int, held: np.ndarray, ordinary: np.ndarray, asked: np.ndarray
) -> Testimony:
    """For the rising rows `held`, which share a value in `column`, beside the `ordinary` rows.

    `asked` masks the columns that may testify. With `p` the standardised prediction of the column
    from those, and `ρ` its correlation with the column, a true value that lies `d` deviations out
    shifts `p` by `ρ d`. A code does not shift it.
    """
    most = min(_MOST_ROWS, max(_MOST_VALUES // values.shape[1], _WITNESSES * _ROWS_PER_WITNESS))
    usual = values[thinned(ordinary, most)].astype(float)
    count = min(_WITNESSES, len(usual) // _ROWS_PER_WITNESS)
    if not count:
        return Testimony()
    span = np.ptp(usual, axis=0)
    asked = asked & (span > 0)
    if not (asked.any() and span[column] > 0):
        return Testimony()
    unit = np.where(span > 0, span, 1)  # Squares of the values could overflow.
    mean = usual.mean(axis=0)
    deviation = np.where(span > 0, (usual / unit).std(axis=0), 1) * unit
    usual = (usual - mean) / deviation
    there = (values[thinned(held, most)] - mean) / deviation
    own = usual[:, column]
    ties = np.abs(own @ usual)
    witnesses = np.flatnonzero(asked)[np.argsort(-ties[asked], kind="stable")[:count]]

    weights = np.linalg.lstsq(usual[:, witnesses], own, rcond=1e-6)[0]
    correlation = max((usual[:, witnesses] @ weights).std(), 1e-12)
    views = np.column_stack([np.eye(len(witnesses)), weights / correlation])
    shifts = np.median(there[:, witnesses] @ views, axis=0)
    shifts -= np.median(usual[:, witnesses] @ views, axis=0)
    neighbours = (values[np.ix_(ordinary[:most], witnesses)] - mean[witnesses]) / deviation[
        witnesses
    ]
    errors = _standard_errors(neighbours @ views, held)
    clear = np.abs(shifts) > np.maximum(_SURE * errors, _LEAST_SHIFT)

    by_chance = len(witnesses) / len(usual)  # Of the squared correlation.
    tied = correlation**2 > _LEAST_CORRELATION**2 + _SURE * by_chance
    expected = correlation * there[0, column]
    share = shifts[-1] / expected if expected else 0.0
    return Testimony(
        moved=bool(clear.any()),
        in_step=bool(clear[-1] and share > _SHARE),
        stayed=bool(tied and share < _SHARE and abs(expected - shifts[-1]) > _SURE * errors[-1]),
    )


def _standard_errors(series: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the median over `rows` of each standardised column, of which `series` is a stretch.

    With the autocorrelation `r`, a row that follows another counts for `(1 − r) / (1 + r)` rows.
    """
    r = (1 - np.diff(series, axis=0).var(axis=0) / 2).clip(0, 1)
    following = np.count_nonzero(np.diff(rows) == 1)
    independent = len(rows) - following + following * (1 - r) / (1 + r)
    return np.sqrt(np.pi / 2 / independent)
