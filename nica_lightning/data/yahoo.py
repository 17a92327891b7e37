"""Adjusted closing prices from Yahoo Finance, downloaded once."""

import hashlib
from typing import Any

import pandas as pd

from nica_lightning.data.cache import cache_dir
from nica_lightning.data.files import write_table
from nica_lightning.data.files.limits import check_size
from nica_lightning.data.files.sheet import listed
from nica_lightning.errors import NicaError, require

_DAY = pd.Timedelta(days=1)
_OWN_FILES = "or give your own prices with --data.path."


def download(
    tickers: list[str], start: pd.Timestamp, end: pd.Timestamp, session: Any = None
) -> pd.DataFrame:
    """One column of prices per ticker, from `start` to `end` included. All are cached, or none.

    `session` is the HTTP session for yfinance to use instead of its own.
    """
    check_size("The list of tickers", 0, len(tickers))
    # Today's bar still moves, and a period that ends in the future would go stale in the cache.
    end = min(end, pd.Timestamp.now("America/New_York").tz_localize(None).normalize() - _DAY)
    require(start < end, f"There are no returns yet after {start:%Y-%m-%d}. Change --data.start.")
    key = hashlib.sha256(" ".join(sorted(tickers)).encode()).hexdigest()[:16]
    path = cache_dir() / "yahoo" / f"{start:%Y%m%d}-{end:%Y%m%d}-{key}.parquet"
    if not path.exists():
        write_table(_fetch(tickers, start, end, session), path)
    try:
        return pd.read_parquet(path).set_index("Date")[tickers]
    except (OSError, ValueError, KeyError):
        raise NicaError(f"The cached prices are damaged. Delete {path} and run again.") from None


def _fetch(
    tickers: list[str], start: pd.Timestamp, end: pd.Timestamp, session: Any
) -> pd.DataFrame:
    import yfinance as yf
    from yfinance.exceptions import YFException, YFRateLimitError, YFTickerMissingError

    closes, missing = {}, []
    # `yfinance.download` turns every failure into an empty column, and so does `history` unless
    # this is off.
    hidden, yf.config.debug.hide_exceptions = yf.config.debug.hide_exceptions, False
    try:
        for ticker in tickers:
            try:
                bars = yf.Ticker(ticker, session=session).history(
                    start=f"{start:%Y-%m-%d}", end=f"{end + _DAY:%Y-%m-%d}", auto_adjust=True
                )
            except YFRateLimitError:
                raise NicaError(
                    f"Yahoo's rate limit stopped the download. Try again later, {_OWN_FILES}"
                ) from None
            except YFTickerMissingError:
                missing.append(ticker)
                continue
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
            # Each exchange's own calendar date, so that markets in different zones line up.
            days = pd.DatetimeIndex(bars.index).tz_localize(None).normalize()
            close = bars["Close"].set_axis(days).dropna()
            closes[ticker] = close[~close.index.duplicated(keep="last")].loc[start:end]
            if len(closes[ticker]) < 2:
                missing.append(ticker)
    finally:
        yf.config.debug.hide_exceptions = hidden
    require(
        not missing,
        f"Yahoo has no prices for {listed(missing)} from {start:%Y-%m-%d} to {end:%Y-%m-%d}. "
        "Check the dates, and the spelling on finance.yahoo.com (BRK-A, SAP.DE, ^GSPC).",
    )
    return pd.concat(closes, axis=1, sort=True).rename_axis("Date")


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:80]}"
