"""The rows on which a model and its refits are compared."""

from dataclasses import dataclass

import numpy as np

from nica_lightning.data.conditions import by_label
from nica_lightning.metrics.evidence import LAGS
from nica_lightning.metrics.independence import standardised
from nica_lightning.models.base import Model
from nica_lightning.observations import Observations, thinned

_MOST_ROWS = 5000
"""Of each half. A correlation over both halves' rows is then known to 0.01."""
_ROWS_PER_LAG = 10
"""No lag is longer than this part of the rows, so that most rows have a past."""


@dataclass
class Sample:
    """Where the compared rows lie in `(N, k)` arrays of sources, and what else is known of them.

    Attributes:
        rows: The `N` rows of the data on which sources are needed, in time order.
        histories: `(2, n, 1 + p)`: for each half, the positions of its compared rows, each
            followed by those of the rows that lie `LAGS` before it.
        columns: `(2, n, m)`: the compared rows, if the data is a table.
        labels: `(2 n,)`: their labels, if they have any.
    """

    rows: np.ndarray
    histories: np.ndarray
    columns: np.ndarray | None = None
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, data: Observations, usable: np.ndarray, halves: np.ndarray) -> "Sample":
        """Rows spread evenly over the `(2, ·)` `halves` of the `usable` rows."""
        compared = np.stack([thinned(half, _MOST_ROWS) for half in halves])
        longest = 0 if data.are_images else len(usable) // _ROWS_PER_LAG
        lags = np.array([0, *(lag for lag in LAGS if lag <= longest)])
        histories = usable[(np.searchsorted(usable, compared)[..., None] - lags).clip(0)]
        rows = np.unique(histories)
        return cls(
            rows,
            np.searchsorted(rows, histories),
            None if data.are_images else data.values[compared],
            None if data.condition is None else data.condition[compared.ravel()],
        )

    def compared(self, sources: np.ndarray) -> np.ndarray:
        """The `(2, n, k)` compared rows of `(N, k)` sources."""
        return sources[self.histories[..., 0]]


def sources_on(model: Model, data: Observations, rows: np.ndarray) -> np.ndarray:
    sources = model.sources_of(data.values, rows)
    # A row far outside a half may overflow that half's model; it then counts as disagreement.
    return np.nan_to_num(sources.astype(np.float64), posinf=0, neginf=0)


def given_labels(sources: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """`(n, k)` sources, standardised within each label.

    Labels move all sources at once, so a model claims independence only within each.
    """
    result = sources.copy()
    for rows in by_label(np.arange(len(sources)), labels):
        result[rows] = standardised(sources[rows])
    return result
