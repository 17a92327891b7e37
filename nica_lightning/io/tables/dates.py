"""Dates in the spellings that people and programs use."""

import datetime
import re
from contextlib import suppress

import pandas as pd

from nica_lightning._support.errors import NicaError

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = r"\d{4}[-/]\d{1,2}(?:[-/]\d{1,2})?|\d{4}\.\d{1,2}\.\d{1,2}"
_YEAR_LAST = r"(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d{2})"
_NAMED = (
    rf"(?:[a-z]+,? )?(?:\d{{1,2}}\.?[- /]?{_MONTH}\.?[- /,]*|{_MONTH}\.? \d{{1,2}},? )\d{{2,4}}"
    rf"|{_MONTH}[- ]\d{{4}}|\d{{4}}-{_MONTH}-\d{{1,2}}"
)
_DATE = re.compile(
    rf"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED})(?:(?:T|,? +)\d{{1,2}}:\d\d.*)?", re.IGNORECASE
)
OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def is_date(cell: object) -> bool:
    """Whether the cell is a date, or is spelled like one."""
    if isinstance(cell, str):
        return _DATE.fullmatch(cell.strip()) is not None
    return isinstance(cell, datetime.date | pd.Period)


def holds_dates(column: pd.Series) -> bool:
    """Whether most of a sample of the column's cells are dates."""
    cells = column.dropna()
    sample = cells.iloc[:: len(cells) // 50 + 1]
    return 2 * sum(map(is_date, sample)) > len(sample)


def to_dates(
    column: pd.Series, dayfirst: bool | None, where: str, hint: str = ""
) -> pd.DatetimeIndex:
    """The column's dates, on the local clock: an offset from UTC is dropped. Empty is NaT.

    `dayfirst` settles dates like 01/02/2024 where no other date in the column does.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.DatetimeIndex(column).tz_localize(None)
    if pd.api.types.is_numeric_dtype(column):
        return _from_numbers(column, where)
    column = column.reset_index(drop=True)
    text = column.astype("string").str.strip().str.replace(OFFSET, r"\1", regex=True)
    text = text[text.fillna("") != ""]
    year_last = text.str.match(_YEAR_LAST + r"\b")
    if year_last.any():
        text[year_last] = _year_first(text[year_last], dayfirst, where)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce")
    # The lenient parser is slow and makes a date of almost anything, so it gets only the rest.
    rest = text[dates.isna()]
    if len(rest := rest[[is_date(cell) for cell in rest]]):
        with suppress(ValueError):  # time zones by name, which the message below points out
            lenient = pd.to_datetime(rest, format="mixed", errors="coerce", yearfirst=False)
            dates = dates.dropna().combine_first(lenient).reindex(text.index)
    if dates.isna().any():
        row = int(dates.index[dates.isna()][0])
        remedy = hint or " Write it like 2024-01-31."
        raise NicaError(f"{where}, row {row + 1}: {column[row]!r} is not a date.{remedy}")
    return pd.DatetimeIndex(dates.reindex(column.index))


def _year_first(text: pd.Series, dayfirst: bool | None, where: str) -> pd.Series:
    """Respell 31/01/2024 or 1/31/24 as 2024-01-31, in one order for the whole column."""
    parts = text.str.extract(f"^{_YEAR_LAST}(.*)")
    first, second, year = (parts[group].astype(int) for group in (0, 2, 3))
    if first.max() > 12 and second.max() > 12:
        raise NicaError(
            f"{where} mixes day-first and month-first dates: {text[first > 12].iloc[0]!r} and "
            f"{text[second > 12].iloc[0]!r}. Write them all like 2024-01-31."
        )
    if first.max() > 12 or second.max() > 12:
        dayfirst = bool(first.max() > 12)
    elif dayfirst is None:
        if (first != second).any() and (parts[1] != ".").any():
            raise NicaError(
                f"{where}: {text[first != second].iloc[0]!r} may start with the day or the month, "
                "and no other date shows which. Set --data.dayfirst true or false."
            )
        dayfirst = True
    year = year.where(year >= 100, _with_century(year))
    day, month = (parts[0], parts[2]) if dayfirst else (parts[2], parts[0])
    return year.astype("string") + "-" + month + "-" + day + parts[4].str.removeprefix(",")


def _with_century(year: pd.Series) -> pd.Series:
    """As for strptime, 69 to 99 are in the 1900s. So are the years that run up to 69 unbroken."""
    first = 69
    present = set(year)
    while first in present and first - 1 in present:
        first -= 1
    return 1900 + first + (year - first) % 100


def _from_numbers(column: pd.Series, where: str) -> pd.DatetimeIndex:
    """Read 20240131, a spreadsheet's day count or Unix time, which their sizes tell apart."""
    low = column.min()
    high = column.max()
    if low >= 18000101 and high <= 22001231:
        digits = column.round().astype("Int64").astype("string")
        dates = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
        if dates.count() == column.count():
            return pd.DatetimeIndex(dates)
    elif low >= 10_000 and high < 100_000:
        return pd.DatetimeIndex(pd.to_datetime(column, unit="D", origin="1899-12-30")).round("s")
    elif (low >= 1e8 and high < 5e9) or (low >= 1e11 and high < 5e12):
        return pd.DatetimeIndex(pd.to_datetime(column, unit="s" if high < 5e9 else "ms"))
    remedy = "Write them like 2024-01-31."
    raise NicaError(f"{where} holds numbers from {low:g} to {high:g} that are not dates. {remedy}")
