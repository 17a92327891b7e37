"""Adjusted closing prices from Yahoo Finance, downloaded once."""

import hashlib
import time
from pathlib import Path
from typing import Any

import pandas as pd

from nica_lightning._support.cache import cache_dir
from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.tables import write_table
from nica_lightning.io.tables.limits import check_size
from nica_lightning.io.tables.sheet import listed

_DAY = pd.Timedelta(days=1)
_PAUSES = (5, 20, 60)
"""Seconds before each retry after a rate limit. A longer ban is not worth a job's time."""

_OWN_FILES = "or give your own prices with --data.path."


def download(
    tickers: list[str], start: pd.Timestamp, end: pd.Timestamp, session: Any = None
) -> pd.DataFrame:
    """One column of prices per ticker, from `start` to `end` included.

    Tickers that arrive before a failure are kept, so that the next call asks only for the rest.
    `session` is the HTTP session for yfinance to use instead of its own.
    """
    check_size("The list of tickers", 0, len(tickers))
    # Today's bar still moves, and a period that ends in the future would go stale in the cache.
    end = min(end, pd.Timestamp.now("America/New_York").tz_localize(None).normalize() - _DAY)
    require(start < end, f"There are no returns yet after {start:%Y-%m-%d}. Change --data.start.")
    path = _cached(tickers, start, end)
    if path.exists():
        return _read(path, tickers)
    parts = {ticker: _cached([ticker], start, end) for ticker in tickers}
    closes = {}
    for ticker, part in parts.items():
        if part.exists():
            closes[ticker] = _read(part, [ticker])
        elif len(close := _fetch(ticker, start, end, session)) >= 2:
            closes[ticker] = close.rename_axis("Date").to_frame(ticker)
            write_table(closes[ticker], part)
    missing = [ticker for ticker in tickers if ticker not in closes]
    require(
        not missing,
        f"Yahoo has no prices for {listed(missing)} from {start:%Y-%m-%d} to {end:%Y-%m-%d}. "
        "Check the dates, and the spelling on finance.yahoo.com (BRK-A, SAP.DE, ^GSPC).",
    )
    write_table(pd.concat(closes.values(), axis=1, sort=True), path)
    for part in set(parts.values()) - {path}:  # So that deleting one file starts afresh.
        part.unlink(missing_ok=True)
    return _read(path, tickers)


def _cached(tickers: list[str], start: pd.Timestamp, end: pd.Timestamp) -> Path:
    key = hashlib.sha256(" ".join(sorted(tickers)).encode()).hexdigest()[:16]
    return cache_dir() / "yahoo" / f"{start:%Y%m%d}-{end:%Y%m%d}-{key}.parquet"


def _read(path: Path, tickers: list[str]) -> pd.DataFrame:
    try:
        return pd.read_parquet(path).set_index("Date")[tickers]
    except (OSError, ValueError, KeyError):
        raise NicaError(f"The cached prices are damaged. Delete {path} and run again.") from None


def _fetch(ticker: str, start: pd.Timestamp, end: pd.Timestamp, session: Any) -> pd.Series:
    """One ticker's closes; none if Yahoo does not know it."""
    from yfinance.exceptions import YFException, YFRateLimitError, YFTickerMissingError

    for pause in (*_PAUSES, None):
        try:
            return _closes(ticker, start, end, session)
        except YFRateLimitError:
            if pause is not None:
                warn(f"Yahoo's rate limit was reached at {ticker}. Trying again in {pause} s.")
                time.sleep(pause)
        except YFTickerMissingError:
            return pd.Series(dtype=float)
        except (YFException, ValueError, KeyError, TypeError) as error:
            raise NicaError(
                f"Yahoo's reply for {ticker} could not be read ({_brief(error)}). "
                f"Check the ticker and try again later, {_OWN_FILES}"
            ) from None
        except OSError as error:
            raise NicaError(
                f"Could not reach Yahoo for {ticker} ({_brief(error)}). "
                f"Check the network connection, {_OWN_FILES}"
            ) from None
    raise NicaError(
        f"Yahoo's rate limit stopped the download at {ticker}. The tickers before it are kept. "
        f"Try again later, {_OWN_FILES}"
    )


def _closes(ticker: str, start: pd.Timestamp, end: pd.Timestamp, session: Any) -> pd.Series:
    import yfinance as yf

    # `yfinance.download` turns every failure into an empty column, and so does `history` unless
    # this is off.
    hidden = yf.config.debug.hide_exceptions
    yf.config.debug.hide_exceptions = False
    try:
        bars = yf.Ticker(ticker, session=session).history(
            start=f"{start:%Y-%m-%d}", end=f"{end + _DAY:%Y-%m-%d}", auto_adjust=True
        )
    finally:
        yf.config.debug.hide_exceptions = hidden
    # Each exchange's own calendar date, so that markets in different zones line up.
    days = pd.DatetimeIndex(bars.index).tz_localize(None).normalize()
    close = bars["Close"].set_axis(days).dropna()
    return close[~close.index.duplicated(keep="last")].loc[start:end]


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:80]}"
