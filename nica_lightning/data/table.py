"""A user's own table or recording."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, muted, require, warn
from nica_lightning.data.base import DataModule
from nica_lightning.io.new_input import options_for
from nica_lightning.io.passthrough import as_numbers, kept_columns
from nica_lightning.io.signals import Channels, Recording, Stream, holds_signals, read_channels
from nica_lightning.io.signals.filtering import highpassed, reach
from nica_lightning.io.signals.selection import as_recording, rows_to_apply, rows_to_fit
from nica_lightning.io.tables import read_matching, read_table
from nica_lightning.io.tables.sheet import Options
from nica_lightning.io.tables.source import read_sheet
from nica_lightning.observations import Observations


class Table(DataModule):
    """A table with one row per observation, or a recording.

    Tables are CSV, TSV, whitespace, Excel, Parquet or .npy files. Recordings are EDF, BDF, FIF,
    EEGLAB, BrainVision, GDF, SNIRF, CNT, KIT, WAV, FLAC, AIFF, Ogg, MP3 or .mat files.

    Args:
        path: The file.
        columns: The columns to use; by default all that hold numbers, but for a recording's
            trigger, reference and bad channels, and those of another kind, unit or rate. Without a
            header they are named x1, x2, …
        exclude: Columns to leave out.
        decimal: The decimal mark, `.` or `,`, for a file whose numbers can be read either way.
        dayfirst: Whether 01/02/2024 is in February, for a file whose dates do not show it.
        header: Whether the first row holds names, for a file in which they look like numbers.
        sheet: The sheet of a workbook; by default the first with numbers. Or the array of a
            .mat file, or its vectors as `a,b,c`.
        batch_size: Rows per optimiser step over all devices together.
        holdout: Keep 15% of the rows for validation and 10% for testing.
        condition: A column that gives each row a label, such as a site, a subject or a regime.
            Each source gets a location and a scale for each label. The column is never a source.
        na_values: Values that stand for a gap, such as -9999.
        encoding: A text file's encoding, such as cp1252 or utf-16; by default UTF-8.
        skip_rows: How many lines at the top of the file to skip, or samples of a recording.
        max_rows: The most rows to read. Of a recording, the most samples to fit.
        highpass: Fit a copy without the drift below this many Hz. `nica clean` still cleans the
            original.
        rate: Samples a second, for a file that does not say.
    """

    def __init__(
        self,
        path: str | None = None,
        columns: list[str] | str | None = None,
        exclude: list[str] | str | None = None,
        decimal: str | None = None,
        dayfirst: bool | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        batch_size: int = 256,
        holdout: bool = True,
        condition: str | None = None,
        na_values: list[float | str] | float | str | None = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        max_rows: int | None = None,
        highpass: float | None = None,
        rate: float | None = None,
    ) -> None:
        super().__init__(batch_size, holdout)
        self.path, self.columns, self.exclude = path, columns, exclude
        self.decimal, self.dayfirst, self.header, self.sheet = decimal, dayfirst, header, sheet
        self.condition, self.na_values, self.encoding = condition, na_values, encoding
        self.skip_rows, self.max_rows = skip_rows, max_rows
        for name, value in (("highpass", highpass), ("rate", rate)):
            require(value is None or 0 < value < np.inf, f"--data.{name} must be over 0 Hz.")
        self.highpass, self.rate = highpass, rate

    def read(self) -> Observations:
        if self.path is None:
            raise NicaError("No table was given. Add --data.path FILE.")
        options, optional = self._options(), self.purpose != "fit"
        if not holds_signals(self.path):
            options |= {"condition_optional": optional, "signals": self.fitted_columns or ()}
            return self._timed(read_table(self.path, self.columns, self.exclude, **options))
        channels, start = self.read_signals(self.path), Options(**options).skip_rows
        if self.rate not in (None, channels.rate):
            warn(f"{channels.name} has a rate of {channels.rate:g} Hz; --data.rate is not used.")
        return rows_to_fit(
            channels,
            self.columns,
            self.exclude,
            slice(start, self.max_rows and start + self.max_rows),
            needed=self.fitted_columns or (),
            condition=self.condition,
            na_values=self.na_values,
            condition_optional=optional,
        )

    def setup(self, stage: str = "fit") -> None:
        if not hasattr(self, "rows"):
            super().setup(stage)  # Its checks must see the values as they were recorded.
            self.observations = self.filtered(self.observations)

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
            fitted, several = whole.find(rows.columns), table.index.nlevels > 1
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
