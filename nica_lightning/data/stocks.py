"""Daily log returns of stocks."""

import re
from typing import Any

import pandas as pd

from nica_lightning.data.base import DataModule
from nica_lightning.data.files import log_returns, match_columns, read_prices
from nica_lightning.data.files.sheet import listed
from nica_lightning.data.yahoo import download
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.observations import Observations

PAPER_TICKERS = "AAPL MSFT NVDA AMZN ALL JPM PFE JNJ CVX WMT CAT DIS XOM AMD BRK-A"
PAPER_START, PAPER_END = "1999-01-22", "2026-08-31"


class Stocks(DataModule):
    """Log returns of adjusted closing prices, from Yahoo Finance or from your own files.

    Args:
        path: A file of prices, or a folder with one file per ticker. Without it, prices are
            downloaded and cached.
        tickers: The stocks to use; by default all in `path`, or the paper's 15 for a download.
        start: The first day, as 2024-01-31; by default the file's first, or the paper's.
        end: The last day, included; by default the file's last, or the paper's.
        decimal: The decimal mark, `.` or `,`, for a file whose numbers can be read either way.
        dayfirst: Whether 01/02/2024 is in February, for a file whose dates do not show it.
        batch_size: Rows per optimiser step over all devices together.
        holdout: Keep 15% of the rows for validation and 10% for testing.
    """

    def __init__(
        self,
        path: str | None = None,
        tickers: list[str] | str | None = None,
        start: str | None = None,
        end: str | None = None,
        decimal: str | None = None,
        dayfirst: bool | None = None,
        batch_size: int = 256,
        holdout: bool = True,
    ) -> None:
        super().__init__(batch_size, holdout)
        self.path, self.tickers, self.start, self.end = path, tickers, start, end
        self.decimal, self.dayfirst = decimal, dayfirst

    def prepare_data(self) -> None:
        if self.path is None:
            self._download()

    def read(self) -> Observations:
        return log_returns(self._download() if self.path is None else self._from_files())

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        """The returns of new prices, on all their dates."""
        prices = read_prices(source, decimal=self.decimal, dayfirst=self.dayfirst)
        matched = match_columns(Observations(prices.to_numpy(), list(prices.columns)), columns)
        return log_returns(pd.DataFrame(matched.values, prices.index, columns))

    def _download(self) -> pd.DataFrame:
        names = _names(PAPER_TICKERS if self.tickers is None else self.tickers)
        tickers = list(dict.fromkeys(name.upper() for name in names))
        _require_two(tickers, "--data.tickers")
        return download(tickers, *_period(self.start or PAPER_START, self.end or PAPER_END))

    def _from_files(self) -> pd.DataFrame:
        prices = read_prices(self.path, decimal=self.decimal, dayfirst=self.dayfirst)
        if self.tickers is not None:
            tickers = _names(self.tickers)
            _require_two(tickers, "--data.tickers")
            held = {ticker.casefold(): ticker for ticker in prices.columns}
            missing = [ticker for ticker in tickers if ticker.casefold() not in held]
            require(
                not missing,
                f"{self.path} has no prices for {listed(missing)}. "
                f"It has {listed(list(prices.columns), 30)}.",
            )
            prices = prices[list(dict.fromkeys(held[ticker.casefold()] for ticker in tickers))]
        if self.start or self.end:
            prices = self._within_period(prices)
        empty = prices.columns[prices.isna().all()]
        if len(empty):
            warn(f"Left out {listed(list(empty))}: no prices on any of the dates.")
        prices = prices.drop(columns=empty)
        _require_two(list(prices.columns), str(self.path))
        return prices

    def _within_period(self, prices: pd.DataFrame) -> pd.DataFrame:
        dates = prices.index
        if not isinstance(dates, pd.DatetimeIndex):
            raise NicaError(f"{self.path} has no dates, so start and end cannot apply to it.")
        start, end = _period(self.start or "1700", self.end or "2200")
        inside = (dates >= start) & (dates.normalize() <= end)
        require(
            inside.sum() >= 2,
            f"{self.path} runs from {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}, and has under "
            "two dates in the period asked for. Change --data.start or --data.end.",
        )
        return prices[inside]


def _names(tickers: list[str] | str) -> list[str]:
    names = re.findall(r"[^\s,\[\]]+", tickers) if isinstance(tickers, str) else tickers
    return list(dict.fromkeys(str(name).strip() for name in names))


def _require_two(tickers: list[str], where: str) -> None:
    require(
        len(tickers) >= 2,
        f"{where} has {f'one ticker, {tickers[0]!r}' if tickers else 'no ticker'}, but at least "
        "two are needed. Give several tickers, a file with several, or a folder of one file each.",
    )


def _period(start: str, end: str) -> tuple[pd.Timestamp, pd.Timestamp]:
    """The first and last day. A year or a month stands for the whole of it."""
    periods = []
    for option, text in (("start", str(start)), ("end", str(end))):
        mistake = NicaError(f"--data.{option} {text} is not a date. Write it like 2024-01-31.")
        if not re.fullmatch(r"\d{4}([-/]\d\d?){0,2}", text):
            raise mistake
        try:
            periods.append(pd.Period(text))
        except ValueError:
            raise mistake from None
    first, last = periods[0].start_time, periods[1].end_time.normalize()
    require(
        first < last,
        f"The start, {first:%Y-%m-%d}, is not before the end, {last:%Y-%m-%d}. "
        "Set both --data.start and --data.end.",
    )
    return first, last
