"""From the prices of several markets to returns that can be compared."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nica_lightning._support.errors import warn
from nica_lightning.io.prices.faults import without_codes, without_glitches
from nica_lightning.io.prices.reading import log_returns
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import Observations

_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6
_FEWEST_WEEKS = 8
"""Holidays can close a market on the same weekday a few weeks in a row, but not this many."""
_OPEN_SHARE = 0.1
"""A market with prices on fewer of its Saturdays, say, is closed on Saturdays."""


def comparable_returns(prices: pd.DataFrame, keep_all: bool = False) -> Observations:
    """Log returns between shared trading days. Codes and glitches give gaps, unless `keep_all`."""
    if not keep_all:
        prices = without_codes(prices)
    if isinstance(prices.index, pd.DatetimeIndex):
        prices = _shared_days(_by_day(prices))
    returns = log_returns(prices)
    return replace(returns, values=without_glitches(returns, prices, keep_all))


def _by_day(prices: pd.DataFrame) -> pd.DataFrame:
    """Put daily closes that are stamped with different times into one row for each date."""
    times = pd.DatetimeIndex(prices.index)
    counts = prices.groupby(times.normalize()).count()
    if len(counts) == len(prices) or counts.max().max() > 1:  # One row a day, or intraday prices.
        return prices
    daily = prices.groupby(times.normalize()).first()
    # East of Greenwich, a date's midnight falls on the day before in UTC: Sunday, but never Friday.
    days = counts.groupby(pd.DatetimeIndex(counts.index).day_of_week).sum()
    days = days.reindex(range(7), fill_value=0)
    after_noon = prices[times.hour >= 13].count() > prices.count() / 2
    early = (after_noon & (days.loc[_SUNDAY] > 0) & (days.loc[_FRIDAY] == 0)).to_numpy().ravel()
    moved = ""
    if early.any():
        later = daily.loc[:, early].shift(freq="D")
        daily = daily.loc[:, ~early].join(later, how="outer")[prices.columns].dropna(how="all")
        names = listed(list(later.columns))
        moved = f" Those of {names} run from Sunday evening, and are dated a day later."
    warn(f"The closes have different times of day, and are matched by date.{moved}")
    return daily


def _shared_days(prices: pd.DataFrame) -> pd.DataFrame:
    """Drop the weekdays on which some market never trades, and then those markets' holidays.

    Otherwise a ticker that trades on Sundays would leave all others without a return on Mondays.
    """
    priced = prices.notna()
    is_listed = priced.cummax() & priced[::-1].cummax()[::-1]
    weekday = pd.DatetimeIndex(prices.index).day_of_week
    chances = is_listed.groupby(weekday).sum()
    trades = priced.groupby(weekday).sum()
    fewest = np.where(chances.index >= _SATURDAY, 1, _FEWEST_WEEKS)
    closed = chances.ge(fewest, axis=0) & (trades < _OPEN_SHARE * chances)
    resting = closed.any()
    if not resting.any():
        return prices
    shared = ~weekday.isin(closed.index[closed.any(axis=1)]) & priced.loc[:, resting].any(axis=1)
    if (extra := priced[~shared].any()).any():
        warn(
            f"Returns run between the days on which all markets trade, without the other "
            f"{priced[~shared].any(axis=1).sum():,} date(s) of {listed(list(extra.index[extra]))}."
        )
    return prices[shared]
