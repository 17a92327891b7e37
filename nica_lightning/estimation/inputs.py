"""From the estimator's `X` to the rows that a model takes, and back to what `X` was."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from nica_lightning._support.errors import require, warn
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.conditions import as_labels
from nica_lightning.estimation.stacking import for_each_row, stacked
from nica_lightning.fitted.profile import Profile
from nica_lightning.fitted.reading import is_list
from nica_lightning.io.codes import as_gaps, turns_search_off
from nica_lightning.io.several import joined
from nica_lightning.io.signals import Channels, Stream, is_raw, read_channels
from nica_lightning.io.signals.epochs import as_epochs, as_rows, is_epoch_array
from nica_lightning.io.signals.raw import to_raw
from nica_lightning.io.signals.selection import rows_to_apply, rows_to_fit
from nica_lightning.io.tables.clocks import counters, no_signals, timing
from nica_lightning.observations import Observations, unnamed_columns


class InputMixin:
    """Keeps which columns of `X` are signals, and which of their values stand for gaps."""

    _profile: Profile | None = None
    na_values: float | Sequence[float] | None
    _clocks: Mapping[int, float] = MappingProxyType({})
    """The place of each column that is no signal, and its median."""

    def _signals(self) -> np.ndarray:
        """The places of the columns that the model takes."""
        return np.delete(np.arange(self.n_features_in_), list(self._clocks))

    def _names(self) -> list[str]:
        unnamed = unnamed_columns(self.n_features_in_)
        return [str(name) for name in getattr(self, "feature_names_in_", unnamed)]

    def _columns(self) -> list[str]:
        return [name for j, name in enumerate(self._names()) if j not in self._clocks]

    def _with_clocks(self, values: np.ndarray, fill: ArrayLike | None = None) -> np.ndarray:
        """The signals' `values` among all columns. Clocks get `fill`, or else their median."""
        if not self._clocks:
            return values
        whole = np.empty((len(values), self.n_features_in_))
        whole[:, self._signals()] = values
        whole[:, list(self._clocks)] = list(self._clocks.values()) if fill is None else fill
        return whole

    def _data(self, X: ArrayLike, condition: ArrayLike | None, reset: bool = False) -> InMemory:
        return InMemory(self._observations(X, condition, reset), na_values=self.na_values)

    def _observations(
        self, X: Any, condition: ArrayLike | None = None, reset: bool = False
    ) -> Observations:
        # Infinite values pass when fitting, because the checks there name their column.
        finite = False if reset else "allow-nan"
        if is_raw(X) or (is_list(X) and any(map(is_raw, X))):
            rows, starts = self._recordings(X, reset)
            if reset:
                self.n_features_in_ = len(rows.columns)
                self._clocks = {}
                self.feature_names_in_ = np.array(rows.columns, dtype=object)
        else:
            options = {"dtype": np.float64, "ensure_all_finite": finite}
            table, breaks = stacked(X)
            values = validate_data(self, table, reset=reset, **options)
            starts = np.cumsum([len(stacked(each)[0]) for each in X])[:-1] if is_list(X) else []
            rows = self._table(values, reset, starts)
            rows.breaks = np.union1d(rows.breaks, breaks)
        if self.na_values is not None:
            given = np.ravel(self.na_values).tolist()
            rows.values = as_gaps(rows.values, dict.fromkeys(range(len(rows.columns)), given))
        if condition is not None:
            count = len(rows.values)
            rows.condition = as_labels(for_each_row(condition, count, [starts, rows.breaks]), count)
        return rows

    def _recordings(self, X: Any, reset: bool) -> tuple[Observations, Any]:
        """The rows of MNE's objects, and where each later recording starts."""
        parts = []
        for i, each in enumerate(X if is_list(X) else [X]):
            require(is_raw(each), "A list must hold only MNE's objects, or only tables.")
            channels = read_channels(each)
            channels.name = f"Recording {i}" if is_list(X) else channels.name
            parts.append(
                rows_to_fit(channels) if reset else rows_to_apply(channels, self._columns())
            )
        if not is_list(X):
            return parts[0], []
        starts = np.cumsum([len(part.values) for part in parts])[:-1]
        return joined(parts, range(len(parts)), "recording"), starts

    def _table(self, values: np.ndarray, reset: bool, starts: Any) -> Observations:
        """The signals among all the columns, which a new fit tells from the clocks."""
        names = self._names()
        if reset:
            found = set.intersection(*(set(counters(x, names)) for x in np.split(values, starts)))
            self._clocks = {j: float(np.nanmedian(values[:, j])) for j in sorted(found)}
            if self._clocks:
                warn(no_signals([names[j] for j in self._clocks]))
        if not self._clocks:
            return Observations(values, names)
        rate, breaks = timing({names[j]: values[:, j] for j in self._clocks})
        return Observations(values[:, self._signals()], self._columns(), rate=rate, breaks=breaks)

    def _without_codes(self, rows: Observations) -> Observations:
        if not self._profile or not self._profile.codes or turns_search_off(self.na_values):
            return rows
        return replace(rows, values=as_gaps(rows.values, dict(self._profile.codes)))

    def _like(self, X: Any, values: np.ndarray) -> Any:
        if is_raw(X):
            return to_raw(read_channels(X).with_values(self._columns(), values))
        clocks = list(self._clocks)
        if is_epoch_array(X):
            return as_epochs(self._like(as_rows(X), values), X.shape[2])
        if not isinstance(X, pd.DataFrame):
            return self._with_clocks(values, np.asarray(X)[:, clocks])
        frame = pd.DataFrame(self._with_clocks(values), X.index, X.columns)
        for j in clocks:  # In its own type, since float64 would round a time in nanoseconds.
            frame.isetitem(j, X.iloc[:, j].array)
        return frame

    def _fitted_part(self, X: Any) -> Any:
        """A DataFrame less the columns that the fit did not have. Anything else stays as it is."""
        names = getattr(self, "feature_names_in_", None)
        has_all = isinstance(X, pd.DataFrame) and names is not None and set(names) <= set(X.columns)
        return X[names] if has_all else X

    def _channels(self, X: Any, rows: Observations) -> Channels | Stream:
        """All that `X` holds, by name, of which `rows` are the model's part."""
        if is_raw(X):
            return read_channels(X)
        table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(stacked(X)[0])
        if not any(isinstance(name, str) for name in table.columns):
            table = table.set_axis(self._names(), axis=1)
        return Channels("X", table, rows.rate or (self._profile.rate if self._profile else None))
