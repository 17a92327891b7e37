"""Write a table so that it reads back the same, and so that no text in it runs as a formula."""

import csv
import io
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_integer_dtype, is_numeric_dtype

from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import NicaError, require
from nica_lightning.io.tables.cells import escape, is_gap, is_number

_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_576, 16_384
_NEEDS_QUOTES = r'[,;|"\t\r\n]'


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write .csv, .tsv, .xlsx, .parquet or .npy, by suffix. A failure leaves the old file whole.

    The index gives the first columns, unless it is of unnamed integers. An .npy file holds the
    values alone.
    """
    write_pieces([frame], len(frame), path)


def write_pieces(frames: Iterable[pd.DataFrame], rows: int, path: str | os.PathLike[str]) -> None:
    """As `write_table`, for a table of so many `rows` that comes as `frames` of the same types."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    require(suffix in WRITERS, f"Cannot write {path.name}: end its name in {', '.join(WRITERS)}.")
    try:
        # Through Python's own file, which reports every write that fails.
        with replacing(path) as draft, draft.open("wb") as file:
            WRITERS[suffix](frames, rows, file)
    except OSError as error:
        raise NicaError(f"Cannot write {path}: {error.strerror or error}.") from None


def _columns(frame: pd.DataFrame) -> tuple[list[str], list[pd.Series]]:
    names = [str(name) for name in frame.columns]
    columns = [c for _, c in frame.items()]
    index = frame.index
    if index.name is None and is_integer_dtype(index):
        return names, columns
    labels: list[str] = []
    for name in index.names:
        label = "row" if name is None else str(name)
        while label in names or label in labels:
            label += "_label"
        labels.append(label)
    levels = [index.get_level_values(i).to_series() for i in range(index.nlevels)]
    return [*labels, *names], [*levels, *columns]


def _write_text(frames: Iterable[pd.DataFrame], rows: int, file: BinaryIO, separator: str) -> None:
    for number, frame in enumerate(frames):
        _append_text(frame, file, separator, with_header=number == 0)


def _append_text(frame: pd.DataFrame, file: BinaryIO, separator: str, with_header: bool) -> None:
    # Arrow formats numbers much faster than pandas, and just as exactly.
    import pyarrow.csv

    names, columns = _columns(frame)
    names = [escape(name) for name in names]
    arrays = []
    quoted = False
    for column in columns:
        if not is_numeric_dtype(column):
            text = column.astype(str).where(column.notna().to_numpy())
            if column.dtype.kind != "M":
                text = text.map(escape, na_action="ignore")
            column = text.astype("string")
            quoted = quoted or bool(column.str.contains(_NEEDS_QUOTES).any())
        arrays.append(pyarrow.array(column, from_pandas=True))
    # Quotes keep a name whole under any separator, and tell one like 400 from data.
    plain = all(name[:1].isalpha() and not (is_gap(name) or is_number(name)) for name in names)
    plain = plain and not pd.Series(names).str.contains(_NEEDS_QUOTES).any()
    header = io.StringIO()
    quoting: Any = csv.QUOTE_MINIMAL if plain else csv.QUOTE_ALL
    csv.writer(header, delimiter=separator, quoting=quoting, lineterminator="\n").writerow(names)
    style = "needed" if quoted else "none"
    how = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
    if with_header:
        file.write(header.getvalue().encode())
    if len(columns) == 1:  # Arrow would write a gap as a blank line, which is no row
        arrays[0].to_pandas().to_csv(file, header=False, index=False, lineterminator="\n")
    else:
        pyarrow.csv.write_csv(pyarrow.table(arrays, names=names), file, how)


def _write_excel(frames: Iterable[pd.DataFrame], rows: int, file: BinaryIO) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    too_large = "The table is too large for Excel. Write .csv or .parquet."
    require(rows < _EXCEL_ROWS, too_large)  # beside the header
    frame = pd.concat(frames)
    require(frame.shape[1] < _EXCEL_COLUMNS, too_large)  # beside the labels
    book = openpyxl.Workbook(write_only=True)
    packed = io.BytesIO()
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if pd.isna(value):
            return None
        most = 10**15 if isinstance(value, int | np.integer) else np.inf  # Excel keeps 15 digits
        if isinstance(value, int | float | np.number | np.bool_) and abs(float(value)) < most:
            return value
        if isinstance(value, pd.Timestamp) and value.tz is None:
            return value.date() if value == value.normalize() else value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"  # openpyxl makes a formula of any text that starts with =
        return text

    names, columns = _columns(frame)
    try:
        for row in chain([names], zip(*columns, strict=True)):
            sheet.append([cell(value) for value in row])
        book.save(packed)
        with ZipFile(packed).open(sheet.path[1:]) as xml:  # lxml hides a failed last write
            xml.seek(-len(end := b"</worksheet>"), os.SEEK_END)
            require(xml.read() == end, "it is cut short")
    except Exception as error:  # the type depends on the XML library that openpyxl has found
        with suppress(Exception):
            sheet.close()  # or its streams would fail again, with a traceback, as Python exits
        remedy = "Free some space there, set TMPDIR to another folder, or write .csv"
        raise OSError(f"its draft in {gettempdir()} failed ({error}). {remedy}") from error
    file.write(packed.getbuffer())


def _write_parquet(frames: Iterable[pd.DataFrame], rows: int, file: BinaryIO) -> None:
    import pyarrow.parquet

    tables = (pyarrow.Table.from_pandas(_typed(frame), preserve_index=False) for frame in frames)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    names, columns = _columns(frame)
    loose = [c.dtype == object and infer_dtype(c) not in ("decimal", "date") for c in columns]
    typed = [(c.astype("string") if x else c).array for c, x in zip(columns, loose, strict=True)]
    return pd.DataFrame(dict(zip(names, typed, strict=True)), copy=False)


def _write_npy(frames: Iterable[pd.DataFrame], rows: int, file: BinaryIO) -> None:
    """Not by `np.save`, which takes no pieces, and may not notice that its last bytes were lost."""
    for number, frame in enumerate(frames):
        if not all(map(is_numeric_dtype, frame.dtypes)):
            raise NicaError("An .npy file holds numbers only, and this table has text. Write .csv.")
        if number == 0:
            header = {"descr": "<f8", "fortran_order": False, "shape": (rows, frame.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(frame.to_numpy(dtype="<f8", na_value=np.nan).tobytes())


WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], int, BinaryIO], None]] = {
    ".csv": partial(_write_text, separator=","),
    ".tsv": partial(_write_text, separator="\t"),
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
}
