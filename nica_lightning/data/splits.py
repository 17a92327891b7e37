"""Which rows train a model, and which are held out to choose and to test it."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from nica_lightning.data.conditions import by_label
from nica_lightning.observations import thinned

# Of twenty equal stretches of the rows, these are held out. They are long, since neighbouring rows
# of a time series are alike, and apart, since a series drifts.
_STRETCHES, _VAL, _TEST = 20, (3, 10, 16), (7, 19)
_LEAST_SEEN = 0.1
"""The share of each direction's variance that the training rows must hold. They have 75% of the
rows, so with less, some source is active almost only in the held-out ones."""
_MOST_DIRECTIONS, _ROWS_PER_DIRECTION = 64, 40
_MOST_VALUES, _MOST_ROWS = 2_000_000, 20_000


def contiguous_split(
    rows: np.ndarray,
    holdout: bool = True,
    condition: np.ndarray | None = None,
    values: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Training, validation and test rows, in long blocks. Too few rows are all for training.

    With a `condition`, the rows of each label are split on their own, so that training sees all.
    Given a table's `values`, the blocks move on if they would hide a brief source from training.
    """
    stretch = np.full(rows.max(initial=0) + 1, -1)
    for group in by_label(rows, condition):
        if holdout and len(group) >= _STRETCHES:
            stretch[group] = np.arange(len(group)) * _STRETCHES // len(group)
    stretch = stretch[rows]
    shift = 0
    if holdout and values is not None and values.ndim == 2:
        shift = _shift(values, rows, stretch)
    val, test = (np.isin(stretch, np.add(part, shift) % _STRETCHES) for part in (_VAL, _TEST))
    return {"train": rows[~(val | test)], "val": rows[val], "test": rows[test]}


def _shift(values: np.ndarray, rows: np.ndarray, stretch: np.ndarray) -> int:
    """The fewest stretches by which to move the held-out ones; 0 if no number helps."""
    most = min(_MOST_ROWS, max(_MOST_VALUES // values.shape[1], 10 * _ROWS_PER_DIRECTION))
    x = values[thinned(rows, most)].astype(float)
    stretch = thinned(stretch, most)
    span = np.ptp(x, axis=0)
    count = min(_MOST_DIRECTIONS, len(x) // _ROWS_PER_DIRECTION, np.count_nonzero(span))
    if not count:
        return 0
    x = (x - x.mean(axis=0)) / np.where(span > 0, span, 1)  # Squares of the values could overflow.
    x /= np.where(span > 0, x.std(axis=0), 1)
    directions, sizes, _ = randomized_svd(x, count, n_iter=2, random_state=0)
    directions = directions[:, sizes > 1e-6 * sizes[0]]  # Collinear columns leave empty ones.
    for shift in range(_STRETCHES):
        training = directions[~np.isin(stretch, np.add(_VAL + _TEST, shift) % _STRETCHES)]
        if np.linalg.eigvalsh(training.T @ training)[0] > _LEAST_SEEN:
            return shift
    return 0
