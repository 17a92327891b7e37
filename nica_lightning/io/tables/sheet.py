"""A table with each column typed as numbers or text, before any is given a role."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.tables.cells import GAP_WORDS, decimal_mark, is_gap, is_number, to_numbers
from nica_lightning.io.tables.dates import holds_dates, is_date
from nica_lightning.io.tables.layout import NUMBERED, is_sources_header

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_CODE = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)", re.IGNORECASE)
_UNNAMED = re.compile(r"|Unnamed: \d+")


@dataclass
class Options:
    """How to read a file. `Table` explains most, and `Grid` explains `verbatim`.

    `dated` says that the table should have dates, which tells its sheet in a workbook.
    """

    decimal: str | None = None
    dayfirst: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    condition: str | None = None
    na_values: Any = None
    encoding: str | None = None
    skip_rows: int = 0
    max_rows: int | None = None
    verbatim: tuple[int, ...] = ()
    dated: bool = False

    def __post_init__(self) -> None:
        self.words = {word for word in as_list(self.na_values) if not _CODE.fullmatch(word)}
        self.codes = [float(word) for word in as_list(self.na_values) if _CODE.fullmatch(word)]
        require(self.decimal in (None, ".", ","), f"decimal is '.' or ',', not {self.decimal!r}.")
        require(self.skip_rows >= 0, "--data.skip_rows must be 0 or more.")
        require(self.max_rows is None or self.max_rows > 0, "--data.max_rows must be 1 or more.")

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
    `original` has the columns in their own types; of a text file, those in `Options.verbatim`.
    """

    numbers: np.ndarray
    others: dict[int, pd.Series]
    names: list[str] | None
    decimal: str | None = None
    labelled: bool = False
    advice: str = ""
    original: pd.DataFrame | None = None


@dataclass
class Sheet:
    """Columns by name, in the source's order: float64 in `numbers`, all others in `texts`.

    `faults` has a message for each column with a word in it, an error only if it is used as a
    signal. `written` has the cells of the columns of numbers with a word or with no number at all.
    `names` gives each column's place in `grid`, and `index` names that of the row names, if any.
    """

    name: str
    grid: Grid
    options: Options
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, pd.Series] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    written: dict[str, pd.Series] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)
    index: str | None = None

    def values(self, columns: Sequence[str]) -> np.ndarray:
        """The named columns as an (n, m) array, with gaps for the codes of `na_values`."""
        if faulty := [column for column in columns if column in self.faults]:
            raise NicaError(self.faults[faulty[0]])
        values = self.grid.numbers[:, [self.names[column] for column in columns]]
        for code in self.options.codes:  # it may have been stored as float32
            low, high = sorted([code * (1 - 1e-7), code * (1 + 1e-7)])
            values[(low <= values) & (values <= high)] = np.nan
        return np.ascontiguousarray(values)

    def lacks(self, what: str) -> NicaError:
        """The error for a sheet that has no `what`."""
        columns = listed(list(self.names), 30)
        return NicaError(f"{self.name} has no {what}. Its columns are {columns}.{self.grid.advice}")

    def column(self, name: str) -> pd.Series:
        """One column of either type."""
        require(name in self.texts or name not in self.faults, self.faults.get(name, ""))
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
    kinds = [dtype.kind for dtype in cells.dtypes]
    require("c" not in kinds, "Complex data not supported. Give real and imaginary parts apart.")
    if (real := np.isin(kinds, list("biuf"))).all():
        return cells.to_numpy(np.float64, na_value=np.nan), {}
    numbers = np.full(cells.shape, np.nan)
    numbers[:, real] = cells.iloc[:, real].to_numpy(np.float64, na_value=np.nan)
    others = np.flatnonzero(~real).tolist()
    return numbers, {j: cells.iloc[:, j].reset_index(drop=True) for j in others}


def trim(grid: Grid, name: str) -> Grid:
    """Drop the rows that are no observations: totals, footnotes and empty rows."""
    if is_sources_header(grid.names or []):
        return grid  # there an empty row marks the place of a row with gaps
    filled = ~np.isnan(grid.numbers)
    for j, column in grid.others.items():
        filled[:, j] = column.notna()
    end = len(filled)
    for row in range(end - 1, max(end - 20, 1), -1):
        if filled[row].any():
            first = grid.others.get(int(filled[row].argmax()))
            if first is None or not _is_footer(first[row], first, filled[row].sum() == 1):
                break
            warn(f"{name}: skipped the row {first[row][:50]!r} below the table.")
            end = row
    if end < len(filled):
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
    original = None if grid.original is None else grid.original.iloc[rows]
    return replace(grid, numbers=grid.numbers[rows, :width], others=others, original=original)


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
    sheet = Sheet(name, grid, options)
    others = {
        j: column if column.dtype.kind == "M" else column.mask(column.isin(options.words))
        for j, column in grid.others.items()
    }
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
        seen[title] = 1
        sheet.names[title] = j
        first = j == 0 and grid.names
        if first and (grid.labelled or _is_index(first, pd.Series(others.get(j, numbers)))):
            sheet.index = title
        if j in texts:
            sheet.texts[title] = texts[j]
            word = str(texts[j].dropna().iloc[0])
            sheet.faults[title] = f"{name}: {title!r} holds text such as {word!r}, not numbers."
            continue
        sheet.numbers[title] = numbers
        if j in spelled:
            numbers[:], faults = to_numbers(spelled[j], mark or ".")
            if faults or np.isnan(numbers).all():
                sheet.written[title] = spelled[j]
            if faults:
                word = spelled[j].iloc[faults[0]]
                remedy = " Correct it, name it in --data.na_values, or leave the column out."
                sheet.faults[title] = (
                    f"{name}, row {faults[0] + 1}, column {title!r}: {word!r} is not a number "
                    f"({len(faults):,} such in the column).{grid.advice or remedy}"
                )
    return sheet
