"""Daily log returns of stocks."""

import re
from dataclasses import replace

import pandas as pd

from nica_lightning._support.errors import NicaError, muted, require, warn
from nica_lightning.data.base import DataModule
from nica_lightning.data.checks import require_few_columns
from nica_lightning.io.codes import as_gaps
from nica_lightning.io.prices.input import PriceInput, ticker_names
from nica_lightning.io.prices.reading import log_returns, read_prices
from nica_lightning.io.prices.yahoo import download
from nica_lightning.io.tables.sheet import Options, as_list, listed
from nica_lightning.observations import Observations

PAPER_TICKERS = "AAPL MSFT NVDA AMZN ALL JPM PFE JNJ CVX WMT CAT DIS XOM AMD BRK-A"
PAPER_START, PAPER_END = "1999-01-22", "2026-08-31"


class Stocks(PriceInput, DataModule):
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
        exclude: Tickers to leave out.
        na_values: Values that stand for a missing price, such as 9999. With the empty list, no
            positive price is taken for a code or a glitch.
        encoding: A text file's encoding, such as cp1252 or utf-16; by default UTF-8.
        skip_rows: How many lines at the top of each file to skip.
        max_rows: The most rows to read of each file.
        sheet: The sheet of a workbook; by default the first with dates and numbers.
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
        exclude: list[str] | str | None = None,
        na_values: list[float | str] | float | str | None = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        max_rows: int | None = None,
        sheet: str | None = None,
    ) -> None:
        DataModule.__init__(self, batch_size, holdout)
        super().__init__(
            path=path,
            exclude=exclude,
            decimal=decimal,
            dayfirst=dayfirst,
            sheet=sheet,
            na_values=na_values,
            encoding=encoding,
            skip_rows=skip_rows,
            max_rows=max_rows,
        )
        self.tickers = tickers
        self.start = start
        self.end = end

    def prepare_data(self) -> None:
        if self.path is None:
            self._download()

    def read(self) -> Observations:
        prices = self._download() if self.path is None else self._from_files()
        returns = replace(self._returns(prices), one_unit=True)
        with muted():
            self.unmended = log_returns(prices)
        return returns

    def _download(self) -> pd.DataFrame:
        names = ticker_names(PAPER_TICKERS if self.tickers is None else self.tickers)
        tickers = list(dict.fromkeys(name.upper() for name in names))
        left_out = _among(tickers, self.exclude, "The list of tickers")
        tickers = [ticker for ticker in tickers if ticker not in left_out]
        _require_two(tickers, "--data.tickers")
        if self.purpose == "fit" and not self.reduced:
            require_few_columns(len(tickers))  # Before hours of downloading.
        prices = download(tickers, *_period(self.start or PAPER_START, self.end or PAPER_END))
        codes = dict.fromkeys(range(len(tickers)), Options(na_values=self.na_values).codes)
        return pd.DataFrame(as_gaps(prices.to_numpy(), codes), prices.index, prices.columns)

    def _from_files(self) -> pd.DataFrame:
        prices = read_prices(self.path, **self._options())
        left_out = _among(list(prices.columns), self.exclude, str(self.path))
        if self.tickers is not None:
            _require_two(ticker_names(self.tickers), "--data.tickers")
            prices = prices[_among(list(prices.columns), self.tickers, str(self.path))]
        prices = prices.drop(columns=left_out, errors="ignore")
        if self.start or self.end:
            prices = self._within_period(prices)
        empty = prices.columns[(prices.fillna(0) == 0).all()]
        if len(empty):
            warn(f"Left out {listed(list(empty))}: no prices but 0 on any of the dates.")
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


def _among(held: list[str], wanted: list[str] | str | None, where: str) -> list[str]:
    """The `wanted` tickers as `held` spells them."""
    spelling = {ticker.casefold(): ticker for ticker in held}
    names = [name for name in as_list(wanted) if name]  # As "VOD LN", a name may have a space.
    names = names if all(name.casefold() in spelling for name in names) else ticker_names(wanted)
    missing = [ticker for ticker in names if ticker.casefold() not in spelling]
    require(not missing, f"{where} has no prices for {listed(missing)}. It has {listed(held, 30)}.")
    return list(dict.fromkeys(spelling[ticker.casefold()] for ticker in names))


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
    first = periods[0].start_time
    last = periods[1].end_time.normalize()
    require(
        first < last,
        f"The start, {first:%Y-%m-%d}, is not before the end, {last:%Y-%m-%d}. "
        "Set both --data.start and --data.end.",
    )
    return first, last
