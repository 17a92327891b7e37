"""Which columns of a table add nothing to the others, or nothing but their rounding error."""

import numpy as np
from scipy import linalg

from nica_lightning.observations import thinned

REDUNDANT = 1e-10
"""A column with less than this share of its variance unexplained is an exact combination."""
_MOST_NOISE = 4.0
"""Rounding to steps of q adds a variance of q²/12, and cutting towards zero at most 4 times it."""
_COARSE = 0.01
"""If rounding makes more of its variance, a column counts something, and is not rounded at all."""
_ROWS_PER_COLUMN = 10
"""With fewer, the weakest direction looks under half as strong as it is (Marchenko–Pastur)."""
_FLAT = 2.2
"""Uniform noise stays within 1.73 standard deviations, and Gaussian noise passes this often."""
_MOST_ROWS, _MOST_DIGITS = 20_000, 7


def independent(gram: np.ndarray) -> np.ndarray:
    """The columns that the ones before them do not explain, by Gaussian elimination."""
    left = gram.copy()
    keep = []
    for i in range(len(gram)):
        if left[i, i] > REDUNDANT:
            keep.append(i)
            left[i:, i:] -= np.outer(left[i, i:], left[i, i:]) / left[i, i]
    return np.array(keep, dtype=int)


def lost_to_rounding(x: np.ndarray) -> np.ndarray:
    """The columns of `(n, m)` x to set aside, so that no mixture of the rest is rounding error.

    With C the columns' covariance and R the diagonal one of their rounding errors, a mixture w has
    the variance w'Cw, of which w'Rw is rounding. The eigenvectors of R w = μ C w with μ near 1 are
    therefore empty. For each, the column with most weight in them is set aside.
    """
    x = thinned(x[~np.isnan(x).any(axis=1)], _MOST_ROWS)
    if len(x) < _ROWS_PER_COLUMN * x.shape[1]:
        return np.zeros(0, dtype=int)
    size = np.abs(x).max(axis=0)
    z = x / np.where(size > 0, size, 1)  # Squares of the values could overflow.
    deviation = np.where(np.ptp(z, axis=0) > 0, z.std(axis=0), np.inf)
    z = (z - z.mean(axis=0)) / deviation
    if len(keep := independent(z.T @ z / len(z))) < 2:
        return np.zeros(0, dtype=int)
    z = z[:, keep]
    error = np.array([_step(x[:, j]) / size[j] / deviation[j] for j in keep]) / np.sqrt(12)
    error[error**2 > _COARSE] = 0
    share, mixtures = linalg.eigh(np.diag(error**2), z.T @ z / len(z))  # Each has variance 1.
    # If one number was subtracted from columns that were rounded already, as their mean is for an
    # average reference, all have the same error. It then adds up in full, and stays uniform.
    in_full = (error @ np.abs(mixtures)) ** 2
    uniform = np.abs(z @ mixtures).max(axis=0) < _FLAT
    empty = mixtures[:, _MOST_NOISE * np.where(uniform, in_full, share) > 1]
    if not empty.size:
        return np.zeros(0, dtype=int)
    order = linalg.qr(empty.T * error, mode="r", pivoting=True)[1]
    return np.sort(keep[order[: empty.shape[1]]])


@np.errstate(all="ignore")
def _step(column: np.ndarray) -> float:
    """The step to which a column is rounded, as its root mean square if that varies; else 0."""
    levels = np.unique(column)
    gaps = np.diff(levels)
    gaps = gaps[gaps > 1e-9 * gaps.max()]
    multiples = gaps / gaps.min()
    on_grid = np.quantile(np.abs(multiples - multiples.round()), 0.75) < 0.1
    step = gaps.min() if on_grid else 0.0
    # Or to significant digits, as by %.4g, so that large values have large steps.
    some = thinned(column[column != 0], 500)
    decade = 10 ** np.floor(np.log10(np.abs(some)))
    for digits in range(_MOST_DIGITS):
        whole = some / decade * 10**digits
        if np.abs(whole - whole.round()).max() < 1e-6:
            return max(step, linalg.norm(decade) / np.sqrt(len(some)) / 10**digits)
    return step
