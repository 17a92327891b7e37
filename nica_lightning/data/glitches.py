"""Which far rows are glitches. The others are rare, large events, and so belong to a source.

A source moves the columns along one fixed direction, its column of the mixing matrix, on top of
what the other sources add. So a far row is an event if it lies on the line of another far row,
or on that of a source of the ordinary rows. A glitch has a direction of its own.
"""

import math

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd

from nica_lightning.observations import column_blocks, thinned, with_medians
from nica_lightning.search.linear import fastica

FAR = 10.0
"""Times the 99th percentile of a column's distances from its median. Heartbeats and market
crashes are normally nearer, and no nearer row can take a fit over."""
_TOO_FAR = 1e4
"""In the same unit. Beside a larger event, float32 would not hold the other sources."""
_COLUMNS_PER_ACCIDENT = 1_000
"""Among so many heavy-tailed columns a row has one far value by chance, so in a wider table it
needs more of them, or one that lies further out in proportion."""
_BEND = 0.05
"""In radians: how far an event may leave another's line, for the sensors' curvature."""
_TURN = 0.15
"""In radians: the error of a source's direction as FastICA finds it in a few thousand rows."""
_FEWEST_ROWS = 20
_MOST_VALUES, _MOST_ROWS, _MOST_SOURCES = 10_000_000, 5000, 64
"""For the rows that others are compared with, and for the sources that are sought in them."""


def glitches(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` that no mixing explains, and a mask of the columns in which they lie far."""
    if len(rows) < _FEWEST_ROWS:
        return rows[:0], np.zeros(values.shape[1], dtype=bool)
    present = 1 - np.isnan(values)[rows].mean(axis=0)
    values = with_medians(values)
    centre, reach, is_far = _far_rows(values, rows, present)
    if not is_far.any():
        return rows[:0], np.zeros(values.shape[1], dtype=bool)

    def scaled(some: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return ((values[some] - centre) / reach).clip(-2 * _TOO_FAR, 2 * _TOO_FAR)

    most = min(_MOST_ROWS, max(_MOST_VALUES // values.shape[1], _FEWEST_ROWS))
    far = scaled(rows[is_far])
    ordinary = scaled(thinned(rows[~is_far], most))
    possible = np.abs(far).max(axis=1) < _TOO_FAR
    # The other sources go on during an event, so only a rail or a dropout gives a row twice.
    _, kind, repeats = np.unique(far, axis=0, return_inverse=True, return_counts=True)
    possible &= repeats[kind.ravel()] == 1
    explained = np.zeros(len(far), dtype=bool)
    if possible.any():
        explained[possible] = _are_events(far[possible], ordinary, most)
    return rows[is_far][~explained], (np.abs(far[~explained]) > FAR).any(axis=0)


@np.errstate(over="ignore")
def _far_rows(
    values: np.ndarray, rows: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's median and the 99th percentile of its distances, and a mask of the far rows.

    Of under 500 rows the top 1% would be the outliers themselves, so a lower quantile is taken, and
    stretched to the 99th as for a Laplace tail, whose quantile at 1 - p is proportional to -log p.
    So it is too where only the share `present` of a column is known, and the rest is its median.
    """
    n = len(rows)
    m = values.shape[1]
    above = max(n // 100, min(5, n // 10))
    passed = (above / n / present).clip(max=0.5)
    stretch = (math.log(100) / -np.log(passed)).clip(min=1)
    accidents = m // _COLUMNS_PER_ACCIDENT
    centre, reach = np.zeros((2, m))
    hits = np.zeros(n, dtype=int)
    for place, block in column_blocks(values, rows):
        centre[place] = np.median(block, axis=1)
        distance = np.abs(block - centre[place, None])
        scale = stretch[place] * np.partition(distance, n - 1 - above)[:, n - 1 - above]
        # A column that is almost constant has no scale by which a value is far.
        reach[place] = np.where(scale > 0, scale, np.inf)
        distance /= reach[place, None]
        hits += (distance > FAR).sum(axis=0)
        hits += accidents * (distance > FAR * accidents).any(axis=0)
    return centre, reach, hits > accidents


def _are_events(far: np.ndarray, ordinary: np.ndarray, most: int) -> np.ndarray:
    """Mask the `(q, m)` far rows that recur, follow a source, or are sums of such rows."""
    radius = np.quantile(np.linalg.norm(ordinary, axis=1), 0.95)
    sizes = np.linalg.norm(far, axis=1)
    allowed = math.sqrt(2) * radius + _BEND * sizes  # Each of two rows has an ordinary part.

    # One sensor's spikes share a line too, but are events only if a source has that line.
    # Their other columns are ordinary, and pass the radius in one row of twenty, but not this.
    elsewhere = np.sqrt(np.maximum(sizes**2 - np.abs(far).max(axis=1) ** 2, 0))
    spread = elsewhere > math.sqrt(2) * radius
    events = np.zeros(len(far), dtype=bool)
    for partner in thinned(np.flatnonzero(spread), most):
        along = far @ far[partner] / sizes[partner]
        on_line = spread & (sizes <= sizes[partner]) & (sizes**2 - along**2 < allowed**2)
        if on_line.sum() > 1:
            events |= on_line
    if not events.all():
        events |= _follow_a_source(far, ordinary)

    # Two events may fall on one row. Take their lines from every row, the longest first.
    rest = far.copy()
    for _ in range(far.shape[1] - 1):
        beyond = events * (np.linalg.norm(rest, axis=1) - allowed)
        if beyond.max() <= 0:
            break
        line = rest[beyond.argmax()] / np.linalg.norm(rest[beyond.argmax()])
        rest -= np.outer(rest @ line, line)
    return events | (spread & (np.linalg.norm(rest, axis=1) < math.sqrt(2) * radius))


def _follow_a_source(far: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """Mask the far rows in which a single source of the `ordinary` rows is large."""
    mean = ordinary.mean(axis=0)
    most = min(_MOST_SOURCES, len(ordinary) // _FEWEST_ROWS + 1)
    white, singular, axes = randomized_svd(ordinary - mean, most, random_state=0)
    kept = singular > 1e-6 * singular[0]  # Collinear columns leave directions without any variance.
    white, deviations, axes = white[:, kept], singular[kept] / math.sqrt(len(white)), axes[kept]
    start = torch.eye(len(axes), dtype=torch.float64)
    rotation = fastica(torch.from_numpy(white * math.sqrt(len(white))), start).numpy()
    sources = far @ axes.T / deviations @ rotation.T
    outside = np.linalg.norm(far - far @ axes.T @ axes, axis=1) / np.linalg.norm(far, axis=1)
    alone = np.abs(sources).max(axis=1) > math.cos(_TURN) * np.linalg.norm(sources, axis=1)
    return alone & (outside < _TURN)
