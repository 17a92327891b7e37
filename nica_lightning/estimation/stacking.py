"""Epochs and lists of tables, as one table with breaks."""

from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import require
from nica_lightning.fitted.reading import is_list, unmasked
from nica_lightning.io.several import joined_breaks
from nica_lightning.io.signals.epochs import as_rows, is_epoch_array


def stacked(X: Any) -> tuple[Any, np.ndarray]:
    """`X` as one table, and the rows at which each later epoch or table starts."""
    if is_epoch_array(X):
        return unmasked(as_rows(X)), np.arange(1, len(X)) * X.shape[2]
    if not is_list(X):
        return unmasked(X), np.zeros(0, dtype=np.int64)
    tables, inner = zip(*map(stacked, X), strict=True)
    breaks = joined_breaks(inner, [len(table) for table in tables])
    named = all(isinstance(table, pd.DataFrame) for table in tables)
    columns = [set(table.columns) if named else np.shape(table)[1:] for table in tables]
    for i, own in enumerate(columns):
        require(
            own == columns[0],
            f"Recordings 0 and {i} of the list have different columns. Each must be a table "
            "(samples, channels) or an array (epochs, channels, times) of the same channels.",
        )
    return pd.concat(tables) if named else np.concatenate(tables), breaks


def for_each_row(condition: Any, rows: int, divisions: list[Any]) -> Any:
    """Labels that were given for each part of one of the `divisions`, repeated over its rows.

    A division is the rows at which each later recording, or each later epoch, starts.
    """
    for starts in divisions:
        if len(starts) and np.shape(condition) == (len(starts) + 1,):
            return np.repeat(np.asarray(condition, dtype=object), np.diff([0, *starts, rows]))
    return condition
