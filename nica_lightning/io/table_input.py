"""Reading tables and recordings with the options of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, muted, require
from nica_lightning.io.inputs import Input
from nica_lightning.io.new_input import options_for
from nica_lightning.io.passthrough import as_numbers, kept_columns
from nica_lightning.io.signals import Channels, Recording, Stream, holds_signals, read_channels
from nica_lightning.io.signals.filtering import highpassed, reach
from nica_lightning.io.signals.selection import as_recording, rows_to_apply
from nica_lightning.io.tables import read_matching
from nica_lightning.io.tables.sheet import Options
from nica_lightning.io.tables.source import read_sheet
from nica_lightning.observations import Observations


@dataclass(eq=False)
class TableInput(Input):
    """`Table`, which describes the options, as far as it reads new rows."""

    path: str | list[str] | None = None
    exclude: list[str] | str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    condition: str | None = None
    na_values: list[float | str] | float | str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    max_rows: int | None = None
    highpass: float | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("highpass", self.highpass), ("rate", self.rate)):
            require(value is None or 0 < value < np.inf, f"--data.{name} must be over 0 Hz.")

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        if holds_signals(source):
            source = self.read_signals(source).at_rate_of(columns)
        if isinstance(source, Stream):
            return self.filtered(self.read_spans(source, columns))
        options = self._options_for(source, columns)
        rows = self._timed(read_matching(source, columns, self.exclude, **options))
        return self.filtered(self.without_codes(rows))

    def read_signals(self, source: Any) -> Stream:
        """Every channel of a signal file or an MNE `Raw`."""
        return read_channels(source, self.sheet, self.rate)

    def read_spans(
        self, stream: Stream, columns: list[str], spans: Sequence[slice] = ()
    ) -> Observations:
        """Some rows of a recording, by default all, before any high-pass."""
        return self.without_codes(rows_to_apply(stream, columns, self.na_values, spans))

    def margin(self, stream: Stream) -> int:
        """The rows that `filtered` needs on either side of a piece."""
        return reach(stream.rate, self.highpass) if self.highpass and stream.rate else 0

    def read_whole(self, source: Any, rows: Observations) -> Channels:
        """Every column of the table from which `read_input` took `rows`, under their labels."""
        rate = getattr(rows, "rate", None)
        if isinstance(source, pd.DataFrame) and _has_columns(source, rows.columns):
            return Channels("The table", source, rate)
        with muted():
            sheet = read_sheet(source, Options(**self._options_for(source, rows.columns)))
            table = as_numbers(sheet)
            if rows.labels is not None:
                labels = ["label"] if sheet.grid.names is None else list(rows.labels.names)
                table = table.drop(columns=labels, errors="ignore").set_axis(rows.labels)
            whole = Channels("The table", table, rate)
            fitted = whole.find(rows.columns)
            several = table.index.nlevels > 1
            others = [name for name in (table if several else sheet.names) if name not in fitted]
            whole.kept = kept_columns(source, sheet, list(map(str, others)))
        return whole

    def filtered(self, rows: Observations) -> Observations:
        """The copy of `rows` that the model sees."""
        if self.highpass is None:
            return rows
        if not isinstance(rows, Recording) or rows.rate is None:
            raise NicaError("--data.highpass needs the sampling rate. Add --data.rate HZ.")
        values = highpassed(rows.values, rows.rate, self.highpass, rows.marked_bad, rows.breaks)
        return replace(rows, values=values, unfiltered=rows.values)

    def _timed(self, rows: Observations) -> Observations:
        rate = self.rate or rows.rate
        return rows if rate is None else as_recording(rows, rate)

    def _options_for(self, source: Any, columns: list[str]) -> dict[str, Any]:
        read = partial(read_matching, columns=columns, exclude=self.exclude)
        return options_for(source, self.path, self._options(), read)

    def _options(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("decimal", "dayfirst", "header", "sheet", "condition")
        names += ("na_values", "encoding", "skip_rows", "max_rows")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def _has_columns(frame: pd.DataFrame, columns: list[str]) -> bool:
    """Whether `frame` has the `columns` by name, or as numbers under another letter case."""
    folded = {str(name).casefold() for name in frame.select_dtypes("number")}
    return frame.columns.is_unique and all(n in frame or n.casefold() in folded for n in columns)
