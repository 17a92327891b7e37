"""All that a file holds, and the part of it that a model sees."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd

from nica_lightning.data.files import match_columns
from nica_lightning.data.passthrough import Kept
from nica_lightning.errors import missing_extra, muted, require
from nica_lightning.observations import Observations, unnamed_columns

MOST_VALUES = 500_000_000
"""In one recording: two hours of 64 channels at 1 kHz, and 4 GB for each copy in memory."""


@dataclass
class Channels:
    """Every channel of a recording, or every column of a table.

    Attributes:
        name: What to call it in a message.
        table: One row for each sample. MNE's formats are in SI units, and sound is from −1 to 1.
        rate: Samples a second, if that is known.
        raw: The MNE `Raw` that it came from, which has its events and its channels' facts.
        units: Those of the channels that are no voltages, where the file gives them.
        kept: A table's columns that no model takes, its labels among them, as its file has them.
    """

    name: str
    table: pd.DataFrame
    rate: float | None = None
    raw: Any = None
    units: dict[str, str] = field(default_factory=dict)
    kept: dict[str, Kept] = field(default_factory=dict)

    def find(self, columns: list[str]) -> pd.Index:
        """The table's own names for a model's `columns`, matched as in reading them."""
        kinds = enumerate(self.table.dtypes.items())
        usable = [j for j, (name, kind) in kinds if name in columns or kind.kind in "iufb"]
        places = Observations(np.array([usable]), list(self.table.columns[usable].astype(str)))
        with muted():  # Reading has said how they were matched.
            return self.table.columns[match_columns(places, columns).values[0]]

    def with_values(self, columns: list[str], values: np.ndarray) -> Self:
        """A copy with the `(n, m)` values in the place of a model's `columns`."""
        names, table = self.find(columns), self.table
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


def check_length(name: str, samples: int, channels: int) -> None:
    """Refuse a recording that is empty or past the limit, before its samples are read."""
    require(samples > 0, f"{name} holds no samples.")
    require(
        samples * channels <= MOST_VALUES,
        f"{name} has {samples:,} samples of {channels:,} channels, past the limit of "
        f"{MOST_VALUES:,} values. Cut it into parts, or resample it.",
    )


def seconds(samples: int, rate: float) -> pd.Index:
    """The time of each sample."""
    return pd.Index(np.arange(samples) / rate, name="time")


def unnamed(values: np.ndarray) -> pd.DataFrame:
    """`(n, m)` values under the names that a table without a header gets."""
    return pd.DataFrame(values, columns=unnamed_columns(values.shape[1]), copy=False)
