"""All that a table holds, and the part of a recording that a model sees."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd

from nica_lightning._support.errors import missing_extra, muted
from nica_lightning.io.passthrough import Kept
from nica_lightning.io.tables import match_columns
from nica_lightning.observations import Observations


@dataclass
class Channels:
    """Every column of a table.

    Attributes:
        name: What to call it in a message.
        table: One row for each observation.
        rate: Samples a second, if that is known.
        kept: The columns that no model takes, its labels among them, as its file has them.
    """

    name: str
    table: pd.DataFrame
    rate: float | None = None
    kept: dict[str, Kept] = field(default_factory=dict)

    def find(self, columns: list[str]) -> pd.Index:
        """The table's own names for a model's `columns`, matched as in reading them."""
        kinds = enumerate(self.table.dtypes.items())
        usable = [j for j, (name, kind) in kinds if name in columns or kind.kind in "iufb"]
        names = self.table.columns[usable]
        return names[positions(list(names.astype(str)), columns)]

    def with_values(self, columns: list[str], values: np.ndarray) -> Self:
        """A copy with the `(n, m)` values in the place of a model's `columns`."""
        names = self.find(columns)
        table = self.table
        new = pd.DataFrame(values, table.index, names, copy=False)
        joined = pd.concat([table.drop(columns=names), new], axis=1)
        return replace(self, table=joined[table.columns])

    def cleaned(self, columns: list[str], values: np.ndarray) -> Self:
        """As `with_values`, but a gap keeps the code that stood for it, such as −9999."""
        if (gaps := np.isnan(values)).any():
            given = self.table[self.find(columns)].apply(pd.to_numeric, errors="coerce")
            values = np.where(gaps, given.to_numpy(float, na_value=np.nan), values)
        return self.with_values(columns, values)

    def as_given(self, typed: bool = True) -> pd.DataFrame:
        """The table with the columns `kept`, for a format with types or for a text file."""
        table = self.table.copy(deep=False)
        for name, kept in self.kept.items():
            values = (kept.typed if typed else kept.cells).array
            if name in table:
                table[name] = values
            elif not (typed and isinstance(table.index, pd.DatetimeIndex)):
                table.index = pd.Index(values, name=table.index.name)
        return table


@dataclass
class Recording(Observations):
    """Rows that were sampled at a steady rate.

    Attributes:
        places: Where some columns' sensors lie on the head: x, y and z in metres.
        unfiltered: The rows as recorded, if `values` are a high-passed copy.
    """

    places: dict[str, np.ndarray] = field(default_factory=dict)
    unfiltered: np.ndarray | None = None

    @property
    def recorded(self) -> np.ndarray:
        return self.values if self.unfiltered is None else self.unfiltered


def extra(module: str) -> Any:
    """A module of the `signals` extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra(module, "signals") from error


def positions(names: list[str], columns: list[str]) -> list[int]:
    """Where a model's `columns` are among `names`, matched as in reading them."""
    numbered = Observations(np.arange(len(names))[None], names)
    with muted():  # Reading has said how they were matched.
        return match_columns(numbered, columns).values[0].tolist()
