"""The columns of a table that a model does not take, on their way through `clean`.

Reading makes float64 of whatever looks like a number, which would spoil an id of 19 digits or the
zip code 00123. So these columns are also kept as the source has them.
"""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning.io.tables.cells import escape, is_gap, is_number
from nica_lightning.io.tables.sheet import Sheet
from nica_lightning.io.tables.source import read_sheet

_INTEGER = r"-?(0|[1-9]\d{0,17})"  # Any of 18 digits fits int64.
_REAL = re.compile(r"-?(0|[1-9]\d*)?(\.\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_OTHER_MARK = str.maketrans(",.", ".,")


@dataclass
class Kept:
    """One column: its `cells` as written, and `typed` for a format that has types."""

    cells: pd.Series
    typed: pd.Series


def as_numbers(sheet: Sheet) -> pd.DataFrame:
    """Every column of `sheet`, as numbers where it has nothing else."""
    columns = {**sheet.numbers, **sheet.texts, **sheet.written}
    return pd.DataFrame({name: columns[name] for name in sheet.names})


def kept_columns(source: Any, sheet: Sheet, names: list[str]) -> dict[str, Kept]:
    """The columns `names` of `sheet`, which was read from `source`."""
    places = [sheet.names[name] for name in names if name in sheet.numbers]
    options = replace(sheet.options, verbatim=tuple(places))
    original = (read_sheet(source, options) if places else sheet).grid.original
    kept = {}
    for name in names:
        j = sheet.names[name]
        if original is not None and sheet.grid.original is not None:
            kept[name] = _from_typed(original.iloc[:, j])
        elif original is not None and j in places:  # A text file has no types.
            kept[name] = _from_text(original.iloc[:, places.index(j)], sheet.grid.decimal)
        else:
            kept[name] = _from_typed(sheet.grid.others[j])
    return kept


def _from_typed(cells: pd.Series) -> Kept:
    """Integers and truth values come as objects if they have a gap."""
    kind = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    if kind == "boolean":
        cells = cells.astype("boolean")
    elif kind == "integer":
        cells = cells.astype("Int64" if cells.dropna().max() < 2**63 else "UInt64")
    return Kept(cells, cells)


def _from_text(cells: pd.Series, decimal: str | None) -> Kept:
    """A column that reads as numbers is typed as such only if that loses nothing."""
    if decimal == ",":  # Output has a decimal point, and a file with both could not be read.
        cells = cells.map(lambda x: x.translate(_OTHER_MARK) if is_number(x) else x)
    cells = cells.fillna("").astype("string")
    words = [word for word in cells.unique() if is_gap(word)]
    filled = cells.mask(cells.isin(words)).str.strip()
    # A gap such as `-` would be written with an apostrophe, and be a gap no longer.
    cells = cells.mask(cells.isin(["", *(word for word in words if escape(word) != word)]))
    if filled.dropna().str.fullmatch(_INTEGER).all():
        return Kept(cells, filled.astype("Int64" if filled.hasnans else np.int64))
    if all(map(_is_float, filled.dropna())):
        return Kept(cells, filled.astype(object).fillna(np.nan).astype(float))
    return Kept(cells, cells)


def _is_float(text: str) -> bool:
    """Whether `text` is a plain number with no more digits than float64 holds."""
    if not (_REAL.fullmatch(text) and is_number(text)):
        return False
    if text.lstrip("-").isdigit():
        return abs(int(text)) <= 2**53
    # A program that prints a float may give more digits than it takes to tell it from others.
    return len(text) < 16 or Decimal(text) in (
        Decimal(repr(float(text))),
        Decimal(f"{float(text):.{max(len(Decimal(text).as_tuple().digits), 1)}g}"),
    )
