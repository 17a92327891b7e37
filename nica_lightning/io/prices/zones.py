"""Intraday prices whose times carry different offsets from UTC.

A daily close keeps its market's own date. Within a day, 10:00 in London is not 10:00 in New York.
"""

from collections.abc import Sequence

import pandas as pd

from nica_lightning.io.tables.dates import OFFSET


def intraday_offsets(
    cells: pd.Series, local: pd.DatetimeIndex, tickers: pd.Series | None
) -> pd.Series | None:
    """Each row's offset from UTC, indexed by its `local` time; NaT where it gives none.

    None if no ticker has two times in a day.
    """
    stamps = pd.DataFrame({"time": local, "ticker": 0 if tickers is None else tickers.to_numpy()})
    stamps = stamps.drop_duplicates()
    if not stamps.assign(time=stamps["time"].dt.normalize()).duplicated().any():
        return None
    written = cells.astype("string").str.strip().str.extract(f"({OFFSET})")[0].dropna()
    offsets = written.str.extract(r"([+-])(\d\d):?(\d\d)?$").fillna("0")
    minutes = 60 * offsets[1].astype(int) + offsets[2].astype(int)
    minutes = minutes.where(offsets[0] != "-", -minutes).reindex(cells.index)
    return pd.Series(pd.to_timedelta(minutes.to_numpy(float), unit="min"), local)


def clash(offsets: Sequence[pd.Series | None]) -> bool:
    """Whether some day has times under two offsets, so that only UTC can order them."""
    known = [each.dropna() for each in offsets if each is not None]
    if not known:
        return False
    rows = pd.concat(known)
    return bool((rows.groupby(pd.DatetimeIndex(rows.index).date).nunique() > 1).any())
