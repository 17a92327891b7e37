"""A user's own table or recording."""

from nica_lightning._support.errors import NicaError, warn
from nica_lightning._support.paths import expanded, is_several, short_names
from nica_lightning.data.base import DataModule
from nica_lightning.io.several import joined
from nica_lightning.io.signals import holds_signals
from nica_lightning.io.signals.selection import rows_to_fit
from nica_lightning.io.table_input import TableInput
from nica_lightning.io.tables import read_table
from nica_lightning.io.tables.sheet import Options
from nica_lightning.observations import Observations


class Table(TableInput, DataModule):
    """A table with one row per observation, or a recording.

    Tables are CSV, TSV, whitespace, Excel, Parquet or .npy files. Recordings are EDF, BDF, FIF,
    EEGLAB, BrainVision, GDF, SNIRF, CNT, KIT, WAV, FLAC, AIFF, Ogg, MP3 or .mat files. FIF,
    EEGLAB and .mat files may hold epochs.

    Args:
        path: The file; or a list of files, or a pattern such as `runs/*.edf`, to fit together.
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
        path: str | list[str] | None = None,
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
        DataModule.__init__(self, batch_size, holdout)
        super().__init__(
            path=path,
            exclude=exclude,
            decimal=decimal,
            dayfirst=dayfirst,
            header=header,
            sheet=sheet,
            condition=condition,
            na_values=na_values,
            encoding=encoding,
            skip_rows=skip_rows,
            max_rows=max_rows,
            highpass=highpass,
            rate=rate,
        )
        self.columns = columns

    def read(self) -> Observations:
        if self.path is None:
            raise NicaError("No table was given. Add --data.path FILE.")
        paths = expanded(self.path)
        parts = [self._read_one(path) for path in paths]
        return joined(parts, short_names(paths)) if is_several(self.path) else parts[0]

    def _read_one(self, path: str) -> Observations:
        options = self._options()
        optional = self.purpose != "fit"
        if not holds_signals(path):
            options |= {"condition_optional": optional, "signals": self.fitted_columns or ()}
            return self._timed(read_table(path, self.columns, self.exclude, **options))
        channels = self.read_signals(path)
        start = Options(**options).skip_rows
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

    def as_fitted(self, rows: Observations) -> Observations:
        return self.filtered(rows)
