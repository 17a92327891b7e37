"""A table with each column typed as numbers or text, before any is given a role."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning.data.files.cells import GAP_WORDS, decimal_mark, is_gap, is_number, to_numbers
from nica_lightning.data.files.dates import holds_dates, is_date
from nica_lightning.data.files.layout import NUMBERED, is_sources_header
from nica_lightning.errors import NicaError, require, warn

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_UNNAMED = re.compile(r"|Unnamed: \d+")


class Options:
    """How to read a file. `Table` explains each option."""

    def __init__(
        self,
        decimal: str | None = None,
        dayfirst: bool | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        condition: str | None = None,
        na_values: Any = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        max_rows: int | None = None,
    ) -> None:
        self.decimal, self.dayfirst, self.header, self.sheet = decimal, dayfirst, header, sheet
        self.condition, self.encoding = condition, encoding
        self.skip_rows, self.max_rows = skip_rows or 0, max_rows
        gaps = as_list(na_values)
        self.codes = [float(code) for code in pd.to_numeric(np.array(gaps, object), "coerce")]
        self.words = {word for word in gaps if not is_number(word)}
        require(decimal in (None, ".", ","), f"The decimal mark is '.' or ',', not {decimal!r}.")
        require(self.skip_rows >= 0, f"--data.skip_rows must be 0 or more, not {skip_rows}.")
        require(
            max_rows is None or max_rows > 0, f"--data.max_rows must be over 0, not {max_rows}."
        )
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise NicaError(f"{encoding!r} is no known encoding. Try cp1252 or utf-16.") from None

    def blanked(self, row: list[str]) -> list[str]:
        """The row's cells, stripped, and empty where they are words of `na_values`."""
        return ["" if cell in self.words else cell for cell in map(str.strip, row)]

    def head_length(self, lines: Iterable[str]) -> int | None:
        """How many of a file's first lines end within `max_rows`, and so show its layout."""
        counts = accumulate(NUMBERED.search(line) is not None for line in lines)
        return next((i + 1 for i, count in enumerate(counts) if count == self.max_rows), None)


@dataclass
class Grid:
    """The cells under a file's header: all as `numbers`, but for the columns in `others`.

    `labelled` says that the first column was a DataFrame's index. `advice` is from `survey`.
    """

    numbers: np.ndarray
    others: dict[int, pd.Series]
    names: list[str] | None
    decimal: str | None = None
    labelled: bool = False
    advice: str = ""


@dataclass
class Sheet:
    """Columns by name, in the source's order: float64 in `numbers`, all others in `texts`.

    `faults` has a message for each column of numbers with a stray word in it, which is an error
    only if the column is used as a signal, and `written` has the cells of such a column, or of one
    with no number at all. `index` names the column of row names, if the source marks one.
    """

    name: str
    grid: Grid
    codes: list[float]
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, pd.Series] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    written: dict[str, pd.Series] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)
    index: str | None = None

    def values(self, columns: Sequence[str]) -> np.ndarray:
        """The named columns as an (n, m) array, with gaps for the codes of `na_values`."""
        for column in columns:
            if column in self.faults:
                raise NicaError(self.faults[column])
            if column in self.texts:
                raise NicaError(
                    f"{self.name}: column {column!r} holds text such as "
                    f"{str(self.texts[column].dropna().iloc[0])!r}, where numbers are needed."
                )
        values = self.grid.numbers[:, [self.names[column] for column in columns]]
        for code in self.codes:  # it may have been stored as float32
            low, high = sorted([code * (1 - 1e-7), code * (1 + 1e-7)])
            values[(low <= values) & (values <= high)] = np.nan
        return np.ascontiguousarray(values)

    def column(self, name: str) -> pd.Series:
        """One column of either type."""
        require(name not in self.faults, self.faults.get(name, ""))
        return self.texts[name] if name in self.texts else pd.Series(self.numbers[name], copy=True)

    def cells(self, name: str) -> np.ndarray:
        """One column as objects: as written, unless it holds only numbers with gaps among them."""
        return np.array({**self.numbers, **self.texts, **self.written}[name], object)


def as_list(given: Any) -> list[str]:
    """The items of a list, of `a,b`, or of `[400,410]`, which the command line passes as text."""
    if isinstance(given, str):
        given = (given[1:-1] if given.startswith("[") and given.endswith("]") else given).split(",")
        return [item.strip() for item in given]
    return [] if given is None else [str(item) for item in np.atleast_1d(np.array(given, object))]


def listed(names: Sequence[str], most: int = 8) -> str:
    """Names for a message: the first few, and a count of the others."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def split_cells(cells: pd.DataFrame) -> tuple[np.ndarray, dict[int, pd.Series]]:
    """A grid's `numbers` and `others`. Only the others cost time column by column."""
    real = np.array([dtype.kind in "biuf" for dtype in cells.dtypes], dtype=bool)
    if real.all():
        return cells.to_numpy(np.float64, na_value=np.nan), {}
    numbers = np.full(cells.shape, np.nan)
    numbers[:, real] = cells.iloc[:, real].to_numpy(np.float64, na_value=np.nan)
    others = np.flatnonzero(~real).tolist()
    return numbers, {j: cells.iloc[:, j].reset_index(drop=True) for j in others}


def trim(grid: Grid, filler: int, name: str) -> Grid:
    """Drop the rows that are no observations: totals, footnotes, empty rows, the last `filler`."""
    if is_sources_header(grid.names or []):
        return grid  # there an empty row marks the place of a row with gaps
    filled = ~np.isnan(grid.numbers)
    for j, column in grid.others.items():
        filled[:, j] = column.notna()
    end = last = len(filled) - filler
    for row in range(end - 1, max(end - 20, 1), -1):
        if filled[row].any():
            first = grid.others.get(int(filled[row].argmax()))
            if first is None or not _is_footer(first[row], first, filled[row].sum() == 1):
                break
            warn(f"{name}: skipped the row {first[row][:50]!r} below the table.")
            end = row
    if end < last:
        end -= int(filled[:end].any(axis=1)[::-1].argmax())
    rows: Any = slice(end)
    # Where rows have labels, one with neither a label nor a number has no place to keep.
    if labels := [j for j, column in grid.others.items() if not holds_numbers(column[:end])]:
        for j in grid.others.keys() - labels:
            filled[:, j] &= ~grid.others[j].isin(GAP_WORDS).to_numpy()
        if empty := int((~filled[:end].any(axis=1)).sum()):
            warn(f"{name}: skipped {empty:,} row(s) with no label and no numbers.")
            rows = np.flatnonzero(filled[:end].any(axis=1))
    # Without a header, empty columns at the right mean that every line ends in a separator.
    width = len(grid.names or []) or int(np.flatnonzero(filled.any(axis=0)).max(initial=0)) + 1
    others = {j: c.iloc[rows].reset_index(drop=True) for j, c in grid.others.items() if j < width}
    return replace(grid, numbers=grid.numbers[rows, :width], others=others)


def _is_footer(word: object, column: pd.Series, alone: bool) -> bool:
    if not isinstance(word, str) or is_gap(word) or is_number(word) or is_date(word):
        return False
    if _TOTAL.fullmatch(word.strip()):
        return bool((column == word).sum() == 1)
    top = column.dropna().iloc[0]
    return alone and (is_number(top) or is_date(top))


def holds_numbers(column: pd.Series) -> bool:
    """Whether at least half of a sample of the column's filled cells are numbers."""
    cells = column.dropna()
    sample = cells.iloc[:: len(cells) // 200 + 1]
    filled = [cell for cell in sample if not (isinstance(cell, str) and is_gap(cell))]
    return 2 * sum(map(is_number, filled)) >= len(filled)


def _is_index(names: list[str], column: pd.Series) -> bool:
    """Whether the first column is the row names that pandas, R or this package wrote."""
    unnamed = _UNNAMED.fullmatch(names[0]) is not None
    if not (unnamed or (is_sources_header(names) and names[0] != "s1")):
        return False
    if column.dtype.kind != "f" or column.is_monotonic_increasing:
        return True
    return bool((column % 1 == 0).all()) and (unnamed or column.is_unique)


def to_sheet(grid: Grid, name: str, options: Options) -> Sheet:
    """Type and name the columns. Without a header, those of numbers are x1 … xm."""
    sheet = Sheet(name, grid, options.codes)
    others = {j: column.mask(column.isin(options.words)) for j, column in grid.others.items()}
    require(
        all(c.dtype.kind != "c" for c in others.values()), f"{name}: Complex data not supported."
    )
    texts = {j: column for j, column in others.items() if not holds_numbers(column)}
    spelled = {j: column for j, column in others.items() if j not in texts}
    cells = (cell for column in spelled.values() for cell in column if isinstance(cell, str))
    marked = islice((cell for cell in cells if "," in cell or "." in cell), 5000)
    mark = grid.decimal or decimal_mark(marked, options.decimal, name)
    seen: Counter[str] = Counter()
    for j, numbers in enumerate(grid.numbers.T):
        if grid.names is None:
            title = f"label{len(sheet.texts) or ''}" if j in texts else f"x{len(sheet.numbers) + 1}"
        elif _UNNAMED.fullmatch(title := grid.names[j]):
            if pd.isna(others.get(j, numbers)).all():
                continue
            title = f"column {j + 1}"
            if j == 0:
                title = "date" if j in texts and holds_dates(texts[j]) else "row"
        while title in seen:
            seen[title] += 1
            if seen[title] < 5:
                warn(f"{name}: the name {title!r} repeats; the next is '{title} ({seen[title]})'.")
            title = f"{title} ({seen[title]})"
        seen[title], sheet.names[title] = 1, j
        first = j == 0 and grid.names
        if first and (grid.labelled or _is_index(first, pd.Series(others.get(j, numbers)))):
            sheet.index = title
        if j in texts:
            sheet.texts[title] = texts[j]
            continue
        sheet.numbers[title] = numbers
        if j in spelled:
            numbers[:], faults = to_numbers(spelled[j], mark or ".")
            if faults or np.isnan(numbers).all():
                sheet.written[title] = spelled[j]
            if faults:
                word = spelled[j].iloc[faults[0]]
                remedy = "Correct it, name it in --data.na_values, or leave the column out."
                sheet.faults[title] = (
                    f"{name}, row {faults[0] + 1}, column {title!r}: {word!r} is not a number "
                    f"({len(faults):,} such in the column). {grid.advice or remedy}"
                )
    return sheet
