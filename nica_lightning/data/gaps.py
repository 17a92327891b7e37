"""How the rows that lack some cells enter a fit."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Generator

from nica_lightning.flow.gaps import pieces
from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.observations import Observations

_AMPLE_SHARE, _AMPLE_ROWS = 0.5, 200
"""The complete rows can show a model's form if they are this share, or so many for each column."""
_FEWEST_ROWS = 20
"""For each column, whatever their share."""


@dataclass
class Gaps:
    """The sound rows of a table, in two kinds, and values for all their cells.

    Attributes:
        values: The table with a draw from `gaussian` in each gap of those rows. A mean would put
            many rows on one plane, which ICA would take for a source.
        searched: The rows that choose the model.
        late: Those that only join when it is finished. Their draws then come from the model.
    """

    values: np.ndarray
    searched: np.ndarray
    late: np.ndarray
    gaussian: RowGaussian | None = None

    @classmethod
    def of(cls, table: Observations, sound: np.ndarray) -> "Gaps":
        values = table.values
        if table.are_images or not (gappy := np.isnan(values).any(axis=1)[sound]).any():
            return cls(values, sound, sound[:0])
        gaussian = pieces.gaussian_of(values, sound, table.breaks)
        draw = partial(gaussian.filled, random=Generator().manual_seed(1))
        drawn = pieces.filled(values, sound, table.breaks, draw)
        # Rows in order are filled closely, and holes in their order would hide the dynamics.
        if gaussian.lags or not _suffice(sound[~gappy], sound, table):
            return cls(drawn, sound, sound[:0], gaussian)
        return cls(drawn, sound[~gappy], sound[gappy], gaussian)


def _suffice(complete: np.ndarray, sound: np.ndarray, table: Observations) -> bool:
    labels = table.condition
    if labels is not None and not np.isin(labels[sound], labels[complete]).all():
        return False
    columns = table.values.shape[1]
    ample = min(_AMPLE_SHARE * len(sound), _AMPLE_ROWS * columns)
    return len(complete) >= max(ample, _FEWEST_ROWS * columns)
