"""Prices in any usual layout, as one column per ticker, and their log returns."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning.data.files.dates import holds_dates, to_dates
from nica_lightning.data.files.limits import check_size
from nica_lightning.data.files.sheet import Options, Sheet, listed
from nica_lightning.data.files.source import READERS, read_sheet, unpacked
from nica_lightning.data.files.tables import DATE_NAME
from nica_lightning.errors import NicaError, warn
from nica_lightning.observations import Observations

# The fields of a quote: those that give a price, best first, and then those that never do.
_FIELDS = (
    r"adj(?:usted)?[ _.]*(?:clos(?:e|ing))?(?:[ _.]?price)?|close[ _.]?adj(?:usted)?",
    r"clos(?:e|ing)(?:[ _.]?price|/last)?|schluss(?:kurs)?|cl[oô]ture|cierre|zamkniecie",
    r"(?:px_)?last(?:[ _.]?price)?|price|prc|kurs|zuletzt|dernier|[uú]ltimo|nav",
    r"(?:adj[ _.]*)?(?:open|high|low)(?:[ _.]?price)?|erster|er[oö]ffnung|hoch|tief|vwap"
    r"|(?:adj[ _.]*|px_)?volume?n?|vol|wolumen|umsatz|st[uü]cke|turnover|openint|change(?: %)?"
    r"|dividends?|stock splits|capital gains",
)
_NO_PRICE = len(_FIELDS) - 1
_VOLUME = re.compile(r"volume|^vol\W*$|wolumen|umsatz|turnover", re.IGNORECASE)
_TICKER = re.compile(r"<?(ticker|symbol|tic|name|stock|code|asset|permno)>?", re.IGNORECASE)


def read_prices(source: Any, **given: Any) -> pd.DataFrame:
    """Read a file, a folder of files, a DataFrame or an array as one column per ticker.

    The index holds the dates, oldest first, if the source has any.
    """
    options = Options(**given)
    dayfirst = options.dayfirst
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).expanduser().is_dir():
        return _read_folder(Path(source).expanduser(), options, dayfirst)
    sheet = read_sheet(source, options)
    prices = _from_sheet(sheet, Path(source).stem if is_path else "price", dayfirst)
    if not isinstance(prices.index, pd.DatetimeIndex) and (is_path or sheet.texts):
        warn(f"{sheet.name} has no column of dates, so its rows are taken to run oldest first.")
    return prices


def log_returns(prices: pd.DataFrame) -> Observations:
    """r[t] = log p[t] - log p[t - 1], dated t. A missing price leaves a gap in both its returns."""
    values = prices.to_numpy(dtype=np.float64, copy=True)
    dated = isinstance(prices.index, pd.DatetimeIndex)
    for ticker, column in zip(prices.columns, values.T, strict=True):
        bad = np.flatnonzero((column <= 0) | np.isinf(column))
        if not len(bad):
            continue
        when = f"on {prices.index[bad[0]]:%Y-%m-%d}" if dated else f"in row {bad[0] + 1}"
        found = (
            f"{ticker!r} has {len(bad):,} price(s) that are zero, negative or infinite, "
            f"first {column[bad[0]]:g} {when}"
        )
        if (column < 0).sum() > 0.1 * np.isfinite(column).sum() + 1:
            raise NicaError(f"{found}. If these are returns already, fit them with table.yaml.")
        warn(f"{found}. They have no log return and count as gaps.")
        column[bad] = np.nan
    if len(values) < 2:
        raise NicaError(f"A return needs prices on two dates, and there are {len(values)}.")
    returns = np.diff(np.log(values, out=values), axis=0)
    return Observations(returns, list(prices.columns), prices.index[1:] if dated else None)


def _read_folder(folder: Path, options: Options, dayfirst: bool | None) -> pd.DataFrame:
    files = sorted(
        path
        for path in folder.iterdir()
        if unpacked(path).suffix.lower() in READERS.keys() - {".npy"}
        if not path.name.lower().startswith((".", "~$", "readme", "license"))
    )
    if not files:
        raise NicaError(f"{folder} has no price files. It needs one for each ticker, as AAPL.csv.")
    check_size(str(folder), 0, len(files))
    origin: dict[str, str] = {}
    tables, dates = [], pd.DatetimeIndex([])
    for path in files:
        prices = _from_sheet(read_sheet(path, options), unpacked(path).stem, dayfirst)
        if not isinstance(prices.index, pd.DatetimeIndex):
            raise NicaError(f"{path.name} has no column of dates to join it to the other files by.")
        for ticker in prices.columns:
            if origin.setdefault(ticker, path.name) != path.name:
                raise NicaError(
                    f"{origin[ticker]} and {path.name} both hold {ticker!r}. Keep one in {folder}."
                )
        dates = dates.union(prices.index)
        check_size(str(folder), len(dates), len(origin))
        tables.append(prices)
    return pd.concat(tables, axis=1, sort=True).rename_axis("Date")


def _from_sheet(sheet: Sheet, stem: str, dayfirst: bool | None) -> pd.DataFrame:
    """`stem` names the ticker of a sheet that holds one and does not say which."""
    date = next((name for name, cells in sheet.texts.items() if holds_dates(cells)), None)
    date = date or next((name for name in sheet.names if DATE_NAME.fullmatch(name)), None)
    dates = None
    if date is not None:
        dates = to_dates(sheet.column(date), dayfirst, f"{sheet.name}, column {date!r}")
        if dates.hasnans:
            raise NicaError(f"{sheet.name}, row {dates.isna().argmax() + 1} has no date. Add it.")
    others = [name for name in sheet.names if name != date]
    symbol = next((name for name in others if _is_symbol(name, sheet, dates)), None)
    numbers = [
        name for name in others if name in sheet.numbers and name not in (symbol, sheet.index)
    ]
    if not numbers:
        raise NicaError(f"{sheet.name} has no prices; its columns are {listed(list(sheet.names))}.")

    price = _price_field(numbers, sheet)
    if symbol is not None and dates is not None:
        if price is None and (len(numbers) > 1 or _VOLUME.search(numbers[0])):
            raise _no_close(sheet, numbers)
        return _from_long(sheet, dates, symbol, price or numbers[0])
    columns = {stem: price} if price else _ticker_columns(numbers, sheet)
    if texts := [name for name in others if name in sheet.texts and not price]:
        warn(f"{sheet.name}: left out the text column(s) {listed(texts)}.")
    prices = pd.DataFrame(sheet.values(list(columns.values())), dates, list(columns))
    if price is None and (volumes := [t for t in columns if _moves_like_volume(prices[t])]):
        doubt = f"{sheet.name}: {listed(volumes)} moves like a volume, not like a price."
        if sheet.grid.names is None:
            raise NicaError(f"{doubt} Add a header that names the tickers, or Close and Volume.")
        warn(f"{doubt} If it is one, name it 'Volume' or pick the others with --data.tickers.")
    if dates is None:
        return prices
    return prices[_first_of_each(prices, sheet.name)].sort_index().rename_axis("Date")


def _moves_like_volume(column: pd.Series) -> bool:
    """Whether these are large whole numbers that mostly change by over 10% from row to row."""
    values = column[np.isfinite(column) & (column > 0)].to_numpy()
    if len(values) < 20 or (values % 1).any() or np.median(values) < 1000:
        return False
    return bool(np.median(np.abs(np.diff(np.log(values)))) > 0.1)


def _is_symbol(name: str, sheet: Sheet, dates: pd.DatetimeIndex | None) -> bool:
    """Whether the column says which ticker each row is about."""
    if dates is None:
        return False
    if dates.is_unique:
        return name in sheet.texts and name.casefold() in ("ticker", "symbol")
    if any(_TICKER.fullmatch(other) for other in sheet.names):
        return _TICKER.fullmatch(name) is not None
    return (
        name in sheet.texts and name.casefold() != "time" and 2 * dates.nunique() <= len(dates) + 1
    )


def _rank(name: str) -> int | None:
    """Which of `_FIELDS` the name is, if any. It may carry a unit or a footnote mark."""
    name = re.sub(r"^\d\. |\(.*\)$", "", name).strip(" *.<>")
    return next((i for i, field in enumerate(_FIELDS) if re.fullmatch(field, name, re.I)), None)


def _price_field(numbers: list[str], sheet: Sheet) -> str | None:
    """The column to use if the columns are fields of a quote; None if they are tickers."""
    ranks = {name: rank for name in numbers if (rank := _rank(name)) is not None}
    if "HIGH" not in ranks:  # LOW and OPEN are tickers too
        ranks = {name: rank for name, rank in ranks.items() if name not in ("LOW", "OPEN")}
    # Without a close, most columns must be fields: a wide table may have a stray volume.
    if 1 not in ranks.values() and 2 * len(ranks) <= len(numbers):
        return None
    return _best(ranks, sheet)


def _best(ranks: dict[str, int], sheet: Sheet) -> str:
    prices = [name for name, rank in ranks.items() if rank != _NO_PRICE]
    if not prices:
        raise _no_close(sheet, list(ranks))
    return min(prices, key=lambda name: (np.isnan(sheet.numbers[name]).all(), ranks[name]))


def _no_close(sheet: Sheet, names: list[str]) -> NicaError:
    return NicaError(
        f"{sheet.name} has no closing price among {listed(names)}. "
        "Name the column of prices 'Close' or 'Adj Close'."
    )


def _ticker_columns(numbers: list[str], sheet: Sheet) -> dict[str, str]:
    """Each ticker's column, from names like `AAPL`, `Close AAPL` or `AAPL_Volume`."""
    fields: dict[str, dict[str, int]] = {}
    for name in numbers:
        cuts = [(name[: gap.start()], name[gap.end() :]) for gap in re.finditer(r"[ _.:]+", name)]
        # The longest field wins: `Adj Close AAPL` is not a field `Adj` of `Close AAPL`.
        pairs = sorted([*cuts, *(cut[::-1] for cut in cuts)], key=lambda pair: -len(pair[0]))
        readings = [(t, rank) for f, t in pairs if t and (rank := _rank(f)) is not None]
        # In `LOW Open` either word may be the field; tickers are the ones in capitals.
        readings.sort(key=lambda reading: not reading[0].isupper())
        ticker, rank = readings[0] if readings else (name, 1)
        if not readings and _VOLUME.search(name):
            warn(f"{sheet.name}: left out {name!r}, since a volume is not a price.")
            continue
        fields.setdefault(ticker, {})[name] = rank
    priced = {t: ranks for t, ranks in fields.items() if min(ranks.values()) < _NO_PRICE}
    if not priced:
        raise _no_close(sheet, numbers)
    if unpriced := [name for t in fields if t not in priced for name in fields[t]]:
        warn(f"{sheet.name}: left out {listed(unpriced)}, which name no closing price.")
    return {ticker: _best(ranks, sheet) for ticker, ranks in priced.items()}


def _from_long(sheet: Sheet, dates: pd.DatetimeIndex, symbol: str, price: str) -> pd.DataFrame:
    cells = sheet.column(symbol)
    if cells.isna().any():
        raise NicaError(f"{sheet.name}, row {cells.isna().argmax() + 1} has no {symbol}. Add it.")
    tickers = cells.map("{:.15g}".format) if symbol in sheet.numbers else cells.astype(str)
    tickers = tickers.str.strip()
    tickers = tickers.groupby(tickers.str.casefold()).transform("first")  # aapl is AAPL
    check_size(sheet.name, dates.nunique(), tickers.nunique())
    long = pd.DataFrame(sheet.values([price]), pd.MultiIndex.from_arrays([dates, tickers]))
    wide = long[_first_of_each(long, sheet.name)][0].unstack()
    return wide[tickers.unique()].sort_index().rename_axis(index="Date", columns=None)


def _first_of_each(prices: pd.DataFrame, name: str) -> np.ndarray:
    """Mask out rows that repeat an earlier one. Two prices for one date are an error."""
    repeated = prices.index.duplicated()
    if repeated.any():
        same = pd.util.hash_pandas_object(prices).duplicated()
        if (clashes := repeated & ~same.to_numpy()).any():
            row = int(clashes.argmax())
            raise NicaError(
                f"{name}, row {row + 1} gives other prices for "
                f"{prices.index.get_level_values(0)[row]:%Y-%m-%d} than an earlier row. Keep one, "
                "or add a column 'Ticker' if they are different stocks."
            )
        warn(f"{name}: skipped {repeated.sum():,} row(s) that repeat an earlier date and price.")
    return ~repeated
