"""CSV, TSV and whitespace tables, plain or compressed."""

import csv
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, require
from nica_lightning.io.tables import cells
from nica_lightning.io.tables.archives import open_unpacked
from nica_lightning.io.tables.binary import is_binary
from nica_lightning.io.tables.cells import is_gap, is_number, unescape
from nica_lightning.io.tables.layout import HEAD_ROWS, Layout, Row
from nica_lightning.io.tables.limits import FORMATS, MAX_COLUMNS, MAX_ROWS, check_size
from nica_lightning.io.tables.sheet import Grid, Options, split_cells, trim

_DAMAGED = (EOFError, RuntimeError, ValueError, csv.Error, lzma.LZMAError, BadZipFile, zlib.error)
_SEPARATORS = "\t;|,"
_HEAD_CHARACTERS = 4_000_000
_LONGEST_LINE = 100 * MAX_COLUMNS
# pandas pays a fixed price for each column of each block, so even a wide block has many rows.
_CHUNK_CELLS, _CHUNK_ROWS = 1_000_000, 200


def read_text(path: Path, options: Options) -> Grid:
    """Read a text table, whose first lines show its separator, header and decimal mark."""
    try:
        with io.TextIOWrapper(open_unpacked(path), options.encoding or "utf-8") as file:
            require(not is_binary(file.buffer), f"{path.name} holds binary data. {FORMATS}")
            return _read(file, path.name, options)
    except NicaError:
        raise
    except (UnicodeError, LookupError):  # the second for an unknown encoding
        raise NicaError(
            f"{path.name} is not {options.encoding or 'UTF-8'} text. Name its encoding: "
            "--data.encoding cp1252 for Excel's CSV in Western Europe and the Americas, utf-16 "
            "for its Unicode Text (utf-16-le without a byte-order mark). Or save it as CSV UTF-8."
        ) from None
    except _DAMAGED as error:
        remedy = "Unpack it yourself, or export it again."
        raise NicaError(f"{path.name} is not one whole table ({error}). {remedy}") from None


def _read(file: IO[str], name: str, options: Options) -> Grid:
    lines = []
    size = 0
    for line in islice(_lines(file, name), options.skip_rows, options.skip_rows + HEAD_ROWS):
        # numpy.savetxt writes its header as a comment.
        lines.append(re.sub(r"^# +(?=[^\W\d])", "", line.strip("\ufeff\n")))
        if (size := size + len(line)) > _HEAD_CHARACTERS and len(lines) >= 8:
            break
    require(bool(lines) or not options.skip_rows, f"{name} ends within --data.skip_rows. Lower it.")
    lines = lines[: options.head_length(lines)] or [""]
    if lines[0][1::2].count("\0") > len(lines[0]) / 3 and lines[0].strip("\0"):
        raise UnicodeError  # UTF-16 that is read a byte at a time fails in no other way
    separator = _find_separator(lines)
    rows, ends = zip(*_split(lines, separator), strict=True)
    check_size(name, 0, max(map(len, rows)))
    header = True if options.header is None and _quotes_names(lines, rows) else options.header
    layout = Layout(list(map(options.blanked, rows)), header, name, spaced=separator == " ")
    layout.names = layout.names and [unescape(cell) for cell in layout.names]
    row_names = separator == " " or 0 in layout.textual
    if row_names and layout.names and len(layout.names) == layout.width - 1:
        layout.names.insert(0, "")  # R gives its row names no header cell
    label = options.condition and options.condition.casefold().split()
    layout.textual |= {j for j, t in enumerate(layout.names or []) if t.casefold().split() == label}
    filled = islice((cell for row in rows[layout.start :] for cell in row if cell), 5000)
    decimal = cells.decimal_mark(filled, options.decimal, name, usual_point=separator != ";")

    layout.start = (0, *ends)[layout.start]  # in lines, where it was in rows
    page = islice(_lines(file, name), options.skip_rows, None)
    count, advice = layout.survey(page, separator, options.skip_rows, options.max_rows)
    chunks = partial(_chunks, file, separator, layout, options.skip_rows + layout.start, count)
    try:
        numbers, others = _parse(chunks, decimal, layout, count)
    except pd.errors.ParserError as error:
        remedy = " Name every column, and quote any text or number that has the separator in it."
        raise NicaError(
            f"{name} has a row with too many cells or an unclosed quote, counted from the first "
            f"data row ({str(error).split('error: ')[-1].strip()}).{advice or remedy}"
        ) from None
    kept = list(options.verbatim)
    original = pd.concat(chunk[kept] for chunk in chunks(dtype=str)) if kept else None
    return trim(Grid(numbers, others, layout.names, decimal, False, advice, original), name)


def _lines(file: IO[str], name: str) -> Iterator[str]:
    """Every line, within limits that even blank ones cannot pass: a small archive may hold many."""
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
        if len(line) == _LONGEST_LINE or number > 4 * MAX_ROWS:
            raise NicaError(f"{name} is too large for a table, at line {number:,}. Use a part.")
        yield line


def _split(lines: list[str], separator: str) -> Iterator[tuple[Row, int]]:
    """Each row's cells, and the number of lines up to its end."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    for row in reader:
        yield [cell.strip() for cell in row], reader.line_num


def _find_separator(lines: list[str]) -> str:
    """The separator that leaves the most digits in cells that are numbers."""
    sample = [line[:2000] for line in lines if line.strip(_SEPARATORS + " ")][-30:]
    rows = {s: [row for row, _ in _split(sample, s) if len(row) > 1] for s in _SEPARATORS + " "}
    digits = {
        separator: sum(sum(map(str.isdigit, c)) for row in split for c in row if is_number(c))
        for separator, split in rows.items()
    }
    best = max(_SEPARATORS, key=lambda separator: (digits[separator], len(rows[separator])))
    # Spaces also free the digits of labels like `Trial 12`, so they win only if the best
    # separator is absent from most rows or leaves numbers side by side in one cell.
    clean = sum(
        any(map(is_number, row))
        and not any(len(c.split()) > 1 and all(map(is_number, c.split())) for c in row)
        for row in rows[best]
    )
    numbered = sum(any(map(is_number, row)) for row in rows[" "])
    return " " if digits[" "] > digits[best] and 2 * clean < numbered else best


def _quotes_names(lines: list[str], rows: tuple[Row, ...]) -> bool:
    """Whether quotes mark the first row as names, even if they look like numbers."""
    return (
        len(rows) > 1
        and lines[0].count('"') >= 2 * len(rows[0]) >= 2 * len(rows[1]) > lines[1].count('"')
        and any(is_number(cell) or is_gap(cell) for cell in rows[0])
    )


def _chunks(file: IO[str], separator: str, layout: Layout, top: int, rows: int, **how: Any) -> Any:
    file.seek(0)
    for _ in range(top):
        file.readline()
    how |= {"sep": r"\s+" if separator == " " else separator, "low_memory": False}
    how["chunksize"] = max(_CHUNK_CELLS // layout.width, _CHUNK_ROWS)
    # With a column to spare, pandas shows a row that is too long instead of cutting it.
    how["names"] = range(layout.width + 1)
    return pd.read_csv(file, nrows=rows, skipinitialspace=True, keep_default_na=False, **how)


def _parse(
    chunks: Callable[..., Any], decimal: str | None, layout: Layout, rows: int
) -> tuple[np.ndarray, dict[int, pd.Series]]:
    """Parse the rows a block at a time, so that numbers are never held as text for long."""
    width = len(layout.names or range(layout.width))
    end = 0
    numbers = np.empty((rows, width))
    others: dict[int, list[pd.Series]] = {}
    text = dict.fromkeys(layout.textual, str.encode)  # or a label `NA` would be a gap
    for chunk in chunks(decimal=decimal or ".", converters=text, na_values=cells.GAP_WORDS):
        extra = chunk.iloc[:, width:].replace(b"", None).notna().any(axis=1).to_numpy()
        if extra.any() or not isinstance(chunk.index, pd.RangeIndex):
            raise pd.errors.ParserError(f"row {end + extra.argmax() + 1}: more cells than {width}")
        start = end
        end = end + len(chunk)
        block, spelled = split_cells(chunk)
        numbers[start:end] = block[:, :width]
        for j, column in spelled.items():
            if j in layout.textual:
                column = column.map(lambda cell: unescape(cell.decode()) or None).astype("string")
            elif decimal:
                numbers[start:end, j], faults = cells.to_numbers(column, decimal)
                if not faults:
                    continue
            others.setdefault(j, []).append(column.set_axis(range(start, end)))
    # In a column with a stray word, the other blocks held numbers alone.
    columns = {j: pd.concat(pieces) for j, pieces in others.items() if j < width}
    for j in columns.keys() - layout.textual:
        columns[j] = columns[j].astype(object).combine_first(pd.Series(numbers[:end, j]))
    return numbers[:end], columns
