"""What one cell holds: a number however it is spelled, a gap, or text."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError

GAP_WORDS = (
    *("", "NA", "N/A", "n/a", "n.a.", "NaN", "nan", "-nan", "<NA>", "null", "NULL", "None"),
    *("-", "--", "\u2013", "\u2014", ".", "?"),
    *("#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
_GAPS = frozenset(word.casefold() for word in GAP_WORDS)

_CURRENCY = re.compile(r"\s*(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|\b(?:USD|EUR|GBP|CHF|JPY)\b)\s*")
_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMBER = {
    mark: re.compile(
        # Groups of two digits are the Indian spelling, 12,34,567.
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}})(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {".": str.maketrans("", "", ","), ",": str.maketrans(",", ".", ".")}

# A spreadsheet runs text that starts like this. Leading apostrophes are included, so that adding
# one on writing and removing one on reading always gives the text back.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+@-])")


def is_gap(text: str) -> bool:
    """Whether the text stands for a missing value."""
    return text.strip().casefold() in _GAPS


def to_number(text: str, decimal: str) -> float | None:
    """The value of `1,234.5`, `$3`, `(2.5)`, `2.5-` or `4%`, say; None if it is no number."""
    pattern = _NUMBER[decimal]
    scale = 1.0
    if not pattern.fullmatch(text):
        text = _GROUPING.sub("", _CURRENCY.sub("", text.strip().replace("\u2212", "-")))
        if text.startswith("(") and text.endswith(")"):
            text = "-" + text[1:-1]
        elif text.endswith("-"):
            text = "-" + text[:-1]
        if text.endswith("%"):
            text = text[:-1].rstrip()
            scale = 100.0
        if not pattern.fullmatch(text):
            return None
    return float(text.translate(_PLAIN[decimal])) / scale


def is_number(cell: object) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    if isinstance(cell, str):
        return to_number(cell, ".") is not None or to_number(cell, ",") is not None
    return isinstance(cell, Real | Decimal | np.bool_)


def decimal_mark(
    cells: Iterable[object], given: str | None, name: str, *, usual_point: bool = True
) -> str | None:
    """The decimal mark that the cells show, else the given one; None if nothing depends on it.

    `0,5` and `1,234.5` show their mark, but `1,234` can be read both ways. So can `1.234`, which
    is taken to have a decimal point unless `usual_point` is false.
    """
    votes = {".": 0, ",": 0}
    doubtful = None
    for cell in cells:
        if not isinstance(cell, str):
            continue
        point = to_number(cell, ".")
        comma = to_number(cell, ",")
        if (point is None) != (comma is None):
            votes["," if point is None else "."] += 1
        elif point != comma and ("," in cell or not usual_point):
            doubtful = doubtful or cell
    if any(votes.values()):
        return given if given and votes[given] else max(votes, key=votes.__getitem__)
    if doubtful and not given:
        raise NicaError(
            f"{name}: {doubtful!r} may have a decimal mark or a thousands mark, and no other "
            "number shows which. Name the decimal mark: --data.decimal . or --data.decimal ,"
        )
    return given


def to_numbers(column: pd.Series, decimal: str) -> tuple[np.ndarray, list[int]]:
    """A column of mixed cells as float64 with NaN for gaps, and the rows that are neither."""

    def value(cell: Any) -> float | None:
        if isinstance(cell, str):
            return math.nan if is_gap(cell) else to_number(cell, decimal)
        return float(cell) if is_number(cell) else None

    values = list(map(value, column.astype(object).where(column.notna(), "")))
    return np.array(values, float), [row for row, found in enumerate(values) if found is None]


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = _FORMULA.match(text) and not _NUMBER["."].fullmatch(text.removesuffix("%"))
    return "'" + text if runs else text


def unescape(text: str) -> str:
    """Undo `escape`."""
    return text[1:] if text.startswith("'") and escape(text[1:]) == text else text
