"""CRSP's prices. On a day without trades it gives minus the midpoint of the bid and the ask."""

import math
import re

import numpy as np
import pandas as pd

from nica_lightning._support.errors import warn
from nica_lightning.io.tables.sheet import Sheet, listed

PRICE = r"(?:dly|mth|alt)?prc"
DATES = ("caldt", "dlycaldt", "mthcaldt")
_SPLIT_FACTORS = ("cfacpr", "dlycumfacpr", "mthcumfacpr")
_IN_LINE = math.log(1.1)
"""A midpoint mostly lies this near the price before it. A price that truly crosses zero, a return
or a code such as -1 changes its size far more as it changes its sign."""
_FEWEST_CHANGES = 6
"""Three negative days in a file show a custom, where one may be a slip."""


def price_values(sheet: Sheet, columns: list[str]) -> np.ndarray:
    """The columns as `(n, m)`. Under CRSP's names they lose their sign and their splits."""
    values = sheet.values(columns)
    for j, name in enumerate(columns):
        if any(re.fullmatch(PRICE, word, re.I) for word in re.split(r"[ _.:]+", name)):
            values[:, j] = np.abs(values[:, j])
    factors = [name for name in sheet.numbers if name.casefold() in _SPLIT_FACTORS]
    if factors and len(columns) == 1 and re.fullmatch(PRICE, columns[0], re.I):
        factor = sheet.values(factors[:1])
        return values / np.where(factor > 0, factor, np.nan)
    return values


def without_signs(prices: pd.DataFrame) -> pd.DataFrame:
    """Under other names, midpoints are known by lying in line with the days around them."""
    changes = {}
    for ticker in prices.columns[(prices < 0).any()]:
        column = prices[ticker].to_numpy()
        column = column[np.isfinite(column) & (column != 0)]
        steps = np.abs(np.diff(np.log(np.abs(column))))[np.diff(column < 0)]
        if len(steps) and np.median(steps) < _IN_LINE:
            changes[ticker] = len(steps)
    if sum(changes.values()) < _FEWEST_CHANGES:
        return prices
    warn(
        f"The negative prices of {listed(list(changes))} lie in line with the others but for their "
        "sign, as CRSP's bid/ask midpoints do. They are read without it."
    )
    return prices.mask(prices.columns.isin(changes) & (prices < 0), -prices)
