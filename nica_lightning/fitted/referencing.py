"""Whether new rows were measured against another reference than the fitted ones.

A change of reference subtracts one signal from every channel: `x′ = x − r 1`. It leaves the
differences between channels as they were, and changes only what they have in common.
"""

import numpy as np
from scipy.linalg import null_space

FEWEST_CHANNELS, MOST_CHANNELS = 3, 512
"""Two channels have too few differences to tell by, and the covariance of more is not kept."""
_ROWS_PER_CHANNEL, _ORDINARY = 10, 0.99
_SAME_UNIT = 30.0
"""Channels whose deviations differ by more do not share a unit, and so share no reference."""
_ROUNDING = 1e-4
"""Of the channels' mean variance. A direction with less is empty, but for a file's rounding."""
_LEAST_CHANGE, _ALONE = 0.25, 10.0
"""The common part must change by this share of its variance, which no difference does, and so many
times as much as any. A source that grows or goes changes the differences too, unless it is within
6° of 1."""


def covariance(rows: np.ndarray) -> np.ndarray | None:
    """Of `(n, m)` rows, over its mean variance; None if they cannot show a reference."""
    n, m = rows.shape
    if not FEWEST_CHANNELS <= m <= MOST_CHANNELS or n < _ROWS_PER_CHANNEL * m:
        return None
    spans = np.ptp(rows, axis=0)
    if not spans.any():
        return None
    rows = (rows - rows.mean(axis=0)) / spans.max()
    # Glitches are left out by the channels' differences, so the same rows under any reference.
    sizes = rows.var(axis=1)
    found = np.cov(rows[sizes <= np.quantile(sizes, _ORDINARY)], rowvar=False)
    variances = found.diagonal()[spans > 0]
    alike = variances.max() < _SAME_UNIT**2 * variances.min()
    return found / found.diagonal().mean() if alike else None


def other_reference(fitted: np.ndarray, new: np.ndarray) -> str | None:
    """What shows that the `new` rows' `covariance` has another reference, if anything does."""
    m = len(fitted)
    was_average, is_average = (each.mean() < _ROUNDING / m for each in (fitted, new))
    if was_average != is_average:
        rows = "these rows" if is_average else "the fitted rows"
        return f"the channels sum to a constant in {rows} only, as after an average reference"

    # In coordinates that are white for the fitted rows, with the direction 1 as the first.
    variances, axes = np.linalg.eigh(fitted)
    whitening = axes / np.sqrt(variances + _ROUNDING)
    common = whitening.sum(axis=0) / np.linalg.norm(whitening.sum(axis=0))
    whitening = whitening @ np.column_stack([common, null_space(common[None])])
    before, after = (whitening.T @ each @ whitening for each in (fitted, new))
    if min(before[1:, 1:].trace(), after[1:, 1:].trace()) < _ROUNDING:
        return None  # All channels are one signal.
    change = after * before[1:, 1:].trace() / after[1:, 1:].trace() - before
    of_differences = np.linalg.norm(change[1:, 1:], ord=2)
    of_common = np.linalg.norm(change[0])
    if of_differences < _LEAST_CHANGE < of_common and of_common > _ALONE * of_differences:
        return "the channels' differences are as in the fitted rows, but their common part is not"
    return None
