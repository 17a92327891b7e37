"""Prices in any usual layout, as one column per ticker, and their log returns."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, muted, require, warn
from nica_lightning.io.prices import crsp, zones
from nica_lightning.io.tables.archives import unpacked
from nica_lightning.io.tables.dates import holds_dates, to_dates
from nica_lightning.io.tables.limits import check_size
from nica_lightning.io.tables.reading import DATE_NAME
from nica_lightning.io.tables.sheet import Options, Sheet, listed
from nica_lightning.io.tables.source import READERS, read_sheet
from nica_lightning.observations import Observations

# The fields of a quote: those that give a price, best first, and then those that never do.
_FIELDS = (
    r"adj(?:usted)?[ _.]*(?:clos(?:e|ing))?(?:[ _.]?price)?|close[ _.]?adj(?:usted)?",
    r"clos(?:e|ing)(?:[ _.]?price|/last)?|schluss(?:kurs)?|cl[oô]ture|cierre|zamkniecie",
    r"(?:px_)?last(?:[ _.]?price)?|price|kurs|zuletzt|dernier|[uú]ltimo|nav|" + crsp.PRICE,
    r"(?:adj[ _.]*)?(?:open|high|low)(?:[ _.]?price)?|erster|er[oö]ffnung|hoch|tief|vwap"
    r"|(?:adj[ _.]*|px_)?volume?n?|vol|wolumen|umsatz|st[uü]cke|turnover|openint|change(?: %)?"
    r"|dividends?|stock splits|capital gains",
)
_NO_PRICE = len(_FIELDS) - 1
_VOLUME = re.compile(r"volume|^vol\W*$|wolumen|umsatz|turnover", re.IGNORECASE)
_CLOSE = "closing price, in a column named 'Close' or 'Adj Close'"
_IN_UTC = "{} has times from several time zones, so they are matched and labelled in UTC."
_NO_DATA = re.compile(r"\.|~\$|readme|license", re.IGNORECASE)
_TICKER = re.compile(r"<?(ticker|symbol|tic|name|stock|code|asset|permno)>?", re.IGNORECASE)


def read_prices(source: Any, unused: Collection[str] = (), **given: Any) -> pd.DataFrame:
    """Read a file, a folder of files, a DataFrame or an array as one column per ticker.

    The index holds the dates, oldest first, if the source has any. Stray words are no error among
    the prices of the `unused` tickers, which are in lower case. The options are those of `Stocks`.
    """
    options = Options(**given, dated=True)
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).expanduser().is_dir():
        return crsp.without_signs(_read_folder(Path(source).expanduser(), options, unused))
    sheet = read_sheet(source, options)
    prices = _from_sheet(sheet, unpacked(Path(source)).stem if is_path else "price", unused)[0]
    if not isinstance(prices.index, pd.DatetimeIndex) and (is_path or sheet.texts):
        warn(f"{sheet.name} has no column of dates, so its rows are taken to run oldest first.")
    return crsp.without_signs(prices)


def log_returns(prices: pd.DataFrame) -> Observations:
    """r[t] = log p[t] - log p[t - 1], dated t. A missing price leaves a gap in both its returns."""
    values = prices.to_numpy(dtype=np.float64, copy=True)
    dated = isinstance(prices.index, pd.DatetimeIndex)
    for ticker, column in zip(prices.columns, values.T, strict=True):
        if not len(bad := np.flatnonzero((column <= 0) | np.isinf(column))):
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
    require(len(values) > 1, f"A return needs prices on two dates, and there are {len(values)}.")
    returns = np.diff(np.log(values, out=values), axis=0)
    return Observations(returns, list(prices.columns), prices.index[1:] if dated else None)


def _read_folder(
    folder: Path, options: Options, unused: Collection[str], in_utc: bool = False
) -> pd.DataFrame:
    files = [path for path in folder.iterdir() if not _NO_DATA.match(path.name)]
    origin: dict[str, str] = {}
    tables = []
    offsets = []
    dates = pd.DatetimeIndex([])
    for path in sorted(files, key=lambda path: (path != unpacked(path), path)):
        try:
            known = unpacked(path).suffix.lower() in READERS.keys() - {".npy"}
            require(known or path != unpacked(path), "Save prices as .csv, .xlsx or .parquet.")
            sheet = read_sheet(path, options)
            prices, zone = _from_sheet(sheet, unpacked(path).stem, unused, in_utc)
            dated = isinstance(prices.index, pd.DatetimeIndex)
            require(dated, f"{path.name} has no column of dates to join it to the other files by.")
            if (twice := next((t for t in prices.columns if t in origin), None)) is not None:
                raise NicaError(f"{origin[twice]} and {path.name} both hold {twice!r}. Keep one.")
        except NicaError as error:
            if known and path == unpacked(path):  # An archive may be of the files beside it.
                raise
            warn(f"Left out {path.name}. {error}")
            continue
        origin |= dict.fromkeys(prices.columns, path.name)
        dates = pd.DatetimeIndex(prices.index.union(dates))
        check_size(str(folder), len(dates), len(origin))
        tables.append(prices)
        offsets.append(zone)
    if not in_utc and zones.clash(offsets):
        warn(_IN_UTC.format(folder))
        with muted():
            return _read_folder(folder, options, unused, in_utc=True)
    require(bool(tables), f"{folder} has no price files. Give each ticker one, as AAPL.csv.")
    return pd.concat(tables, axis=1, sort=True)[sorted(origin, key=origin.__getitem__)]


def _from_sheet(
    sheet: Sheet, stem: str, unused: Collection[str], in_utc: bool = False
) -> tuple[pd.DataFrame, pd.Series | None]:
    """The prices, and their `zones.intraday_offsets`.

    `stem` names the ticker of a sheet that holds one and does not say which.
    """
    date = next((name for name, cells in sheet.texts.items() if holds_dates(cells)), None)
    date = date or next((name for name in sheet.names if DATE_NAME.fullmatch(name)), None)
    date = date or next((name for name in sheet.names if name.casefold() in crsp.DATES), None)
    dates = None
    if date is not None:
        where = f"{sheet.name}, column {date!r}"
        dates = to_dates(sheet.column(date), sheet.options.dayfirst, where, sheet.grid.advice)
        require(not dates.hasnans, f"{sheet.name}, row {dates.isna().argmax() + 1} has no date.")
    others = [name for name in sheet.names if name != date]
    symbol = next((name for name in others if _is_symbol(name, sheet, dates)), None)
    offsets = None
    if date is not None and dates is not None:
        tickers = None if symbol is None else sheet.column(symbol)
        offsets = zones.intraday_offsets(sheet.column(date), dates, tickers)
    if offsets is not None and (in_utc or zones.clash([offsets])):
        require(
            not offsets.hasnans,
            f"{sheet.name}, row {offsets.isna().argmax() + 1} has no offset from UTC, and the "
            "other times are from several time zones. Write it like 2024-01-31 10:00-05:00.",
        )
        warn(_IN_UTC.format(sheet.name))
        dates = pd.DatetimeIndex(offsets.index - offsets.to_numpy())
    return _prices(sheet, dates, others, symbol, stem, unused), offsets


def _prices(
    sheet: Sheet,
    dates: pd.DatetimeIndex | None,
    others: list[str],
    symbol: str | None,
    stem: str,
    unused: Collection[str],
) -> pd.DataFrame:
    """Of a sheet whose `others` columns are not its `dates`. A `symbol` names each row's ticker."""
    numbers = [n for n in others if n in sheet.numbers and n not in (symbol, sheet.index)]
    if not numbers:
        raise sheet.lacks("prices")

    price = _price_field(numbers, sheet, is_long=symbol is not None)
    if symbol is not None and dates is not None:
        if price is None and (len(numbers) > 1 or _VOLUME.search(numbers[0])):
            raise sheet.lacks(_CLOSE)
        return _from_long(sheet, dates, symbol, price or numbers[0])
    columns = {stem: price} if price else _ticker_columns(numbers, sheet)
    if texts := [name for name in others if name in sheet.texts and not price]:
        warn(f"{sheet.name}: left out the text column(s) {listed(texts)}.")
    for ticker in [ticker for ticker in columns if ticker.casefold() in unused]:
        sheet.faults.pop(columns[ticker], None)
    prices = pd.DataFrame(crsp.price_values(sheet, list(columns.values())), dates, list(columns))
    volumes = [t for t in columns if t.casefold() not in unused and _moves_like_volume(prices[t])]
    if price is None and volumes:
        doubt = f"{sheet.name}: {listed(volumes)} moves like a volume, not like a price."
        if sheet.grid.names is None:
            raise NicaError(f"{doubt} Add a header that names the tickers, or Close and Volume.")
        warn(f"{doubt} If it is one, name it 'Volume' or leave it out with --data.exclude.")
    return prices if dates is None else _one_row_each(prices, sheet.name).rename_axis("Date")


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
        spelled = name in sheet.texts and name.casefold() in ("ticker", "symbol")
        return spelled or name.casefold() == "permno"
    if any(_TICKER.fullmatch(other) for other in sheet.names):
        return _TICKER.fullmatch(name) is not None
    dates_repeat = 2 * dates.nunique() <= len(dates) + 1
    return dates_repeat and name in sheet.texts and name.casefold() != "time"


def _rank(name: str) -> int | None:
    """Which of `_FIELDS` the name is, if any. It may carry a unit or a footnote mark."""
    name = re.sub(r"^\d\. |\(.*\)$", "", name).strip(" *.<>")
    return next((i for i, field in enumerate(_FIELDS) if re.fullmatch(field, name, re.I)), None)


def _price_field(numbers: list[str], sheet: Sheet, is_long: bool) -> str | None:
    """The column to use if the columns are fields of a quote; None if they are tickers."""
    ranks = {name: rank for name in numbers if (rank := _rank(name)) is not None}
    if "HIGH" not in ranks:  # LOW and OPEN are tickers too
        ranks = {name: rank for name, rank in ranks.items() if name not in ("LOW", "OPEN")}
    # Without a close, most columns must be fields: a wide table may have a stray volume.
    are_fields = 1 in ranks.values() or 2 * len(ranks) > len(numbers)
    if not (are_fields or (is_long and ranks)):
        return None
    return _best(ranks, sheet)


def _best(ranks: dict[str, int], sheet: Sheet) -> str:
    prices = [name for name, rank in ranks.items() if rank != _NO_PRICE]
    if not prices:
        raise sheet.lacks(_CLOSE)
    return min(prices, key=lambda name: (np.isnan(sheet.numbers[name]).all(), ranks[name]))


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
        raise sheet.lacks(_CLOSE)
    if unpriced := [name for t in fields if t not in priced for name in fields[t]]:
        warn(f"{sheet.name}: left out {listed(unpriced)}, which name no closing price.")
    return {ticker: _best(ranks, sheet) for ticker, ranks in priced.items()}


def _from_long(sheet: Sheet, dates: pd.DatetimeIndex, symbol: str, price: str) -> pd.DataFrame:
    cells = sheet.column(symbol)
    require(not cells.hasnans, f"{sheet.name}, row {cells.isna().argmax() + 1} has no {symbol}.")
    tickers = cells.map("{:.15g}".format) if symbol in sheet.numbers else cells.astype(str)
    # One name has several spellings in Unicode, and fixed-width exports pad it with zeros.
    tickers = tickers.str.normalize("NFKC").str.replace("\0", "").str.strip()
    tickers = tickers.groupby(tickers.str.casefold()).transform("first")  # aapl is AAPL
    check_size(sheet.name, dates.nunique(), tickers.nunique())
    index = pd.MultiIndex.from_arrays([dates, tickers], names=["Date", None])
    long = pd.DataFrame(crsp.price_values(sheet, [price]), index)
    return _one_row_each(long, sheet.name)[0].unstack()[tickers.unique()]


def _one_row_each(prices: pd.DataFrame, name: str) -> pd.DataFrame:
    """Sort the rows, and merge those of one date. Two prices for one date are an error."""
    groups = prices.groupby(level=list(range(prices.index.nlevels)))
    clashes = (prices.notna() & (prices != groups.transform("first"))).any(axis=1).to_numpy()
    if clashes.any():
        row = int(clashes.argmax())
        raise NicaError(
            f"{name}, row {row + 1} gives other prices for "
            f"{prices.index.get_level_values(0)[row]:%Y-%m-%d} than an earlier row. Keep one, "
            "or add a column 'Ticker' if they are different stocks."
        )
    if repeats := prices.index.duplicated().sum():
        warn(f"{name}: merged {repeats:,} row(s) that repeat an earlier date.")
    return groups.first()
