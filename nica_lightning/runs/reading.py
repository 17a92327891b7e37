"""New data, read as a run's own was."""

from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning import registry
from nica_lightning.data.base import DataModule
from nica_lightning.data.images import read_for_model
from nica_lightning.data.signals import Channels, holds_signals
from nica_lightning.data.table import Table
from nica_lightning.errors import require
from nica_lightning.observations import Observations
from nica_lightning.runs.profile import Profile


class Reader:
    """For a model that was fitted to the `columns` of the datamodule `spec`, in rows of `shape`."""

    def __init__(
        self,
        spec: dict[str, Any] | None,
        columns: list[str],
        shape: list[int],
        profile: Profile | None,
    ) -> None:
        self.spec, self.columns, self.shape, self.profile = spec, columns, shape, profile
        self.options: dict[str, Any] = {}
        """Arguments of the datamodule to change. Set them before anything is read."""

    def rows(self, data: Any) -> Observations:
        """The fitted columns of `data`, in their order."""
        if len(self.shape) > 1 and type(self._data).read_input is DataModule.read_input:
            return read_for_model(data, self.shape)
        rows = self._data.read_input(unmasked(data), self.columns)
        return with_index(self._data.without_codes(rows), data)

    def recording(self, data: Any) -> Channels | None:
        """Every channel of `data`, if it is a recording for a run on tables."""
        return self._table.read_signals(data) if self._table and holds_signals(data) else None

    def table(self, data: Any, rows: Observations) -> Channels:
        """Every column of the table `data`, which gave `rows`."""
        if self._table and not isinstance(data, Observations):
            return self._table.read_whole(unmasked(data), rows)
        table = pd.DataFrame(rows.values, rows.labels, self.columns)
        return Channels("The table", table, getattr(rows, "rate", None))

    def filtered(self, channel: np.ndarray, rows: Observations) -> np.ndarray:
        """One more `(n,)` channel of `rows`, filtered as they were."""
        if not self._table:
            return channel
        return self._table.filtered(replace(rows, values=channel[:, None])).values[:, 0]

    @cached_property
    def _data(self) -> DataModule:
        spec = self.spec
        kind = registry.resolve("datamodules", spec["class_path"]) if spec else DataModule
        if spec and kind.read_input is not DataModule.read_input:
            changed = spec | {"init_args": spec["init_args"] | self._options_of(kind)}
            data: DataModule = registry.build("datamodules", changed)
        else:  # It has no reader of its own.
            kind = DataModule if len(self.shape) > 1 else Table
            data = kind(**self._options_of(kind))
        data.codes = dict(self.profile.codes) if self.profile else {}
        if isinstance(data, Table) and self.profile:
            data.rate = data.rate or self.profile.rate  # For new rows that do not give theirs.
        return data

    def _options_of(self, kind: type) -> dict[str, Any]:
        """The `options` that a datamodule takes. Any other that the user has set is refused."""
        known = signature(kind).parameters
        if any(each.kind is each.VAR_KEYWORD for each in known.values()):
            return self.options
        for name, value in self.options.items():
            require(
                name in known or name == "path" or value is None,
                f"--data.{name} does not apply to this run's kind of data. Leave it out.",
            )
        return {name: value for name, value in self.options.items() if name in known}

    @property
    def _table(self) -> Table | None:
        return self._data if isinstance(self._data, Table) else None


def unmasked(data: Any) -> Any:
    """A masked array with gaps in the place of its masked values; anything else as it is."""
    masked = isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data) and data.ndim == 2
    return data.astype(np.float64).filled(np.nan) if masked else data


def with_index(rows: Observations, given: Any) -> Observations:
    """Results line up with a caller's DataFrame, unless one of its columns labels the rows."""
    same_rows = isinstance(given, pd.DataFrame) and len(given) == len(rows.values)
    if same_rows and (rows.labels is None or given.index.nlevels > 1):
        rows.labels = given.index
    return rows
