"""Excel workbooks."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pandas as pd

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.tables.cells import is_number
from nica_lightning.io.tables.dates import is_date
from nica_lightning.io.tables.layout import HEAD_ROWS, Layout
from nica_lightning.io.tables.limits import check_size, row_limit
from nica_lightning.io.tables.sheet import Grid, Options, split_cells, trim

_FEWEST_DATES = 2
"""A return needs two. One alone is the day on which a list of holdings, say, was made."""


def read_excel(path: Path, options: Options) -> Grid:
    """Read one sheet of a workbook. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(book.worksheets, options, path.name)
            return _read(sheet, path.name, options)
    except (BadZipFile, KeyError, ParseError):
        remedy = "Save it again as .xlsx, without a password."
        raise NicaError(f"{path.name} is not a readable Excel workbook. {remedy}") from None


def _choose_sheet(sheets: list[Any], options: Options, name: str) -> Any:
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if (wanted := options.sheet) is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        require(len(sheets) == 1, f"{name} has no sheet {wanted!r}. Its sheets are {titles}.")
    filled = [sheet for sheet in sheets if any(map(is_number, _head(sheet)))]
    if options.dated:
        dated = [sheet for sheet in filled if sum(map(is_date, _head(sheet))) >= _FEWEST_DATES]
        filled = dated or filled
    if len(filled) > 1:
        warn(f"{name}: reading {filled[0].title!r} of {titles}. Choose with --data.sheet.")
    return (filled or sheets)[0]


def _head(sheet: Any) -> Iterator[Any]:
    """The cells of the first rows."""
    return chain.from_iterable(sheet.iter_rows(max_row=HEAD_ROWS, values_only=True))


def _read(sheet: Any, name: str, options: Options) -> Grid:
    stated_rows = options.max_rows or sheet.max_row or 0
    sheet.reset_dimensions()  # some programs state a size that would cut the table short
    rows = sheet.iter_rows(min_row=options.skip_rows + 1, values_only=True)
    head = list(islice(rows, HEAD_ROWS))
    top = head[: options.head_length(map(_line, head))]
    used = [j for row in top for j, cell in enumerate(row) if cell is not None]
    left = min(used, default=0)
    right = max(used, default=0) + 1
    check_size(name, stated_rows, right - left - 1)
    rows = islice(chain(head, rows), HEAD_ROWS + (options.max_rows or row_limit(right - left - 1)))
    cells = [[*row[left:right], *[None] * (right - max(len(row), left))] for row in rows]
    # Names stay names where they look like numbers, as long as real numbers follow.
    header = options.header
    all_text = top and all(isinstance(cell, str) for cell in cells[0])
    if header is None and all_text and any(isinstance(cell, int | float) for cell in chain(*top)):
        header = True
    text = [options.blanked(_line(row).split("\t")[:-1]) for row in cells[: len(top)]]
    layout = Layout(text, header, name, spaced=False)
    count, advice = layout.survey(map(_line, cells), "\t", options.skip_rows, options.max_rows)
    frame = pd.DataFrame(cells[layout.start : layout.start + count])
    return trim(Grid(*split_cells(frame), layout.names, advice=advice, original=frame), name)


def _line(row: Any) -> str:
    return "".join(("" if cell is None else str(cell)).replace("\t", " ") + "\t" for cell in row)
