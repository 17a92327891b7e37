"""Excel workbooks."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pandas as pd

from nica_lightning.data.files.cells import is_number
from nica_lightning.data.files.layout import HEAD_ROWS, find_layout
from nica_lightning.data.files.limits import check_size
from nica_lightning.data.files.sheet import Grid, Options
from nica_lightning.errors import NicaError, warn


def read_excel(path: Path, options: Options) -> Grid:
    """Read one sheet of a workbook. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            return _read(_choose_sheet(book.worksheets, options.sheet, path.name), path, options)
    except (BadZipFile, KeyError, ParseError):
        raise NicaError(
            f"{path.name} is not a readable Excel workbook. Save it again as .xlsx, "
            "without a password."
        ) from None


def _choose_sheet(sheets: list[Any], wanted: str | None, name: str) -> Any:
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if wanted is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        if len(sheets) > 1:
            raise NicaError(f"{name} has no sheet {wanted!r}. Its sheets are {titles}.")
    filled = [
        sheet
        for sheet in sheets
        if any(map(is_number, chain(*sheet.iter_rows(max_row=HEAD_ROWS, values_only=True))))
    ] or sheets[:1]
    if len(filled) > 1:
        warn(f"{name}: reading {filled[0].title!r} of {titles}. Choose with --data.sheet.")
    return filled[0]


def _read(sheet: Any, path: Path, options: Options) -> Grid:
    stated_rows = sheet.max_row or 0
    sheet.reset_dimensions()  # some programs state a size that would cut the table short
    rows = sheet.iter_rows(values_only=True)
    head = list(islice(rows, HEAD_ROWS))
    used = [j for row in head for j, cell in enumerate(row) if cell is not None]
    left, right = min(used, default=0), max(used, default=0) + 1
    check_size(path.name, stated_rows, right - left - 1, options.max_fields)

    def cut(row: tuple[Any, ...]) -> list[Any]:
        return [*row[left:right], *[None] * (right - max(len(row), left))]

    text = [["" if cell is None else str(cell).strip() for cell in cut(row)] for row in head]
    header = options.header
    # Names stay names where they look like numbers, as long as real numbers follow.
    all_text = bool(head) and all(isinstance(cell, str) for cell in cut(head[0]))
    if header is None and all_text and any(isinstance(cell, int | float) for cell in chain(*head)):
        header = True
    layout = find_layout(text, header, path.name)

    def chunks() -> Iterator[pd.DataFrame]:
        body, count = map(cut, chain(head[layout.start :], rows)), 0
        while block := list(islice(body, 10_000)):
            count += len(block)
            check_size(path.name, count, right - left - 1, options.max_fields)
            yield pd.DataFrame(block)

    blocks = list(chunks())
    if not blocks:
        raise NicaError(f"{path.name} has a header but no rows. Export the table again.")
    frame = pd.concat(blocks, ignore_index=True)
    filler = int(frame.notna().any(axis=1).to_numpy()[::-1].argmax())
    return Grid(frame, layout.names, None, filler)
