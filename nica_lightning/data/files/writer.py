"""Write a table so that it reads back the same, and so that no text in it runs as a formula."""

import csv
import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_integer_dtype, is_numeric_dtype

from nica_lightning.atomic import replacing
from nica_lightning.data.files.cells import escape, is_gap, is_number
from nica_lightning.errors import NicaError, require

_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_576, 16_384
_NEEDS_QUOTES = r'[,;|"\t\r\n]'


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write .csv, .tsv, .xlsx, .parquet or .npy, by suffix. A failure leaves the old file whole.

    The index is the first column, unless it is of unnamed integers. An .npy file holds the
    values alone.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    require(suffix in WRITERS, f"Cannot write {path.name}: end its name in {', '.join(WRITERS)}.")
    try:
        with replacing(path) as draft:
            WRITERS[suffix](frame, draft)
    except OSError as error:
        raise NicaError(f"Cannot write {path}: {error.strerror or error}.") from None


def _columns(frame: pd.DataFrame) -> tuple[list[str], list[pd.Series]]:
    names, columns = [str(name) for name in frame.columns], [c for _, c in frame.items()]
    index = frame.index
    if index.name is None and is_integer_dtype(index):
        return names, columns
    label = "row" if index.name is None else str(index.name)
    while label in names:
        label += "_label"
    return [label, *names], [index.to_series(), *columns]


def _write_text(frame: pd.DataFrame, path: Path, separator: str) -> None:
    # Arrow formats numbers much faster than pandas, and just as exactly.
    import pyarrow.csv

    names, columns = _columns(frame)
    names = [escape(name) for name in names]
    arrays, quoted = [], False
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
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        if len(columns) == 1:  # Arrow would write a gap as a blank line, which is no row
            arrays[0].to_pandas().to_csv(file, header=False, index=False, lineterminator="\n")
        else:
            pyarrow.csv.write_csv(pyarrow.table(arrays, names=names), file, how)


def _write_excel(frame: pd.DataFrame, path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    fits = len(frame) < _EXCEL_ROWS and frame.shape[1] < _EXCEL_COLUMNS  # beside header and labels
    require(fits, f"A table of shape {frame.shape} is too large for Excel. Write .csv or .parquet.")
    book, packed = openpyxl.Workbook(write_only=True), io.BytesIO()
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
    path.write_bytes(packed.getbuffer())


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    names, columns = _columns(frame)
    loose = [c.dtype == object and infer_dtype(c) not in ("decimal", "date") for c in columns]
    typed = [(c.astype("string") if x else c).array for c, x in zip(columns, loose, strict=True)]
    pd.DataFrame(dict(zip(names, typed, strict=True)), copy=False).to_parquet(path, index=False)


def _write_npy(frame: pd.DataFrame, path: Path) -> None:
    if not all(map(is_numeric_dtype, frame.dtypes)):
        raise NicaError("An .npy file holds numbers only, and this table has text. Write .csv.")
    with path.open("wb") as file:
        np.save(file, frame.to_numpy(dtype=np.float64, na_value=np.nan))


WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": partial(_write_text, separator=","),
    ".tsv": partial(_write_text, separator="\t"),
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
}
