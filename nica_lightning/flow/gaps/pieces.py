"""A table in pieces that a `RowGaussian` can take at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nica_lightning.flow.gaps import estimation
from nica_lightning.flow.gaps.gaussian import RowGaussian

_PIECE_VALUES = 1_000_000
"""A piece's blocks hold up to 64 numbers for each of its missing cells."""
_NEIGHBOURS = 32
"""On each side of a gap. They are more than the lags reach, so as to show the rows' order too."""


def follows(rows: np.ndarray, breaks: np.ndarray) -> Tensor:
    """Mark each of the rising `rows` that comes just after the one before it."""
    return torch.from_numpy((np.diff(rows, prepend=-2) == 1) & ~np.isin(rows, breaks))


def gaussian_of(values: np.ndarray, rows: np.ndarray, breaks: np.ndarray) -> RowGaussian:
    """Fitted to `values[rows]`."""
    rows = estimation.sampled(values, rows)
    return estimation.fitted(torch.tensor(values[rows], dtype=torch.float64), follows(rows, breaks))


def with_cells(values: np.ndarray) -> np.ndarray:
    """The rows that are not empty."""
    return np.flatnonzero(~np.isnan(values).all(axis=1))


def filled(
    values: np.ndarray,
    rows: np.ndarray,
    breaks: np.ndarray,
    fill: Callable[[Tensor, Tensor], Tensor],
) -> np.ndarray:
    """`values`, or a copy whose `rows` have no gaps. `fill` gets a piece and its `follows`."""
    gappy = np.flatnonzero(np.isnan(values).any(axis=1)[rows])
    if not len(gappy):
        return values
    places = np.arange(len(rows))
    first, last = (np.searchsorted(gappy, places + side * _NEIGHBOURS) for side in (-1, 1))
    near = rows[last > first]
    result = values.astype(np.float64)
    count = min(len(near), -(-len(near) * values.shape[1] // _PIECE_VALUES))
    for piece in np.array_split(near, count):
        result[piece] = fill(torch.from_numpy(result[piece]), follows(piece, breaks)).numpy()
    return result
