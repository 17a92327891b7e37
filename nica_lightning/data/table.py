"""A user's own table."""

from typing import Any

from nica_lightning.data.base import DataModule
from nica_lightning.data.files import read_matching, read_table
from nica_lightning.errors import NicaError
from nica_lightning.observations import Observations


class Table(DataModule):
    """A CSV, TSV, whitespace, Excel, Parquet or .npy file with one row per observation.

    Args:
        path: The file.
        columns: The columns to use; by default all that hold numbers. Without a header they are
            named x1, x2, …
        exclude: Columns to leave out.
        decimal: The decimal mark, `.` or `,`, for a file whose numbers can be read either way.
        dayfirst: Whether 01/02/2024 is in February, for a file whose dates do not show it.
        header: Whether the first row holds names, for a file in which they look like numbers.
        sheet: The sheet of a workbook; by default the first with numbers.
        batch_size: Rows per optimiser step over all devices together.
        holdout: Keep 15% of the rows for validation and 10% for testing.
        condition: A column that gives each row a label, such as a site, a subject or a regime.
            Each source gets a location and a scale for each label. The column is never a source.
        na_values: Values that stand for a gap, such as -9999.
        encoding: A text file's encoding, such as cp1252 or utf-16; by default UTF-8.
        skip_rows: How many lines at the top of the file to skip.
        max_rows: The most rows to read.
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
    ) -> None:
        super().__init__(batch_size, holdout)
        self.path, self.columns, self.exclude = path, columns, exclude
        self.decimal, self.dayfirst, self.header, self.sheet = decimal, dayfirst, header, sheet
        self.condition, self.na_values, self.encoding = condition, na_values, encoding
        self.skip_rows, self.max_rows = skip_rows, max_rows

    def read(self) -> Observations:
        if self.path is None:
            raise NicaError("No table was given. Add --data.path FILE.")
        options = self._options()
        options["condition_optional"] = self.purpose != "fit"
        return read_table(self.path, self.columns, self.exclude, **options)

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        return read_matching(source, columns, self.exclude, **self._options())

    def _options(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("decimal", "dayfirst", "header", "sheet", "condition")
        names += ("na_values", "encoding", "skip_rows", "max_rows")
        return {name: value for name in names if (value := getattr(self, name)) is not None}
