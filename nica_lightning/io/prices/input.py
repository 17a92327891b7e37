"""Reading prices with the options of a run."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nica_lightning.io.inputs import Input
from nica_lightning.io.new_input import options_for
from nica_lightning.io.prices.markets import comparable_returns
from nica_lightning.io.prices.reading import read_prices
from nica_lightning.io.tables import match_columns
from nica_lightning.io.tables.sheet import as_list
from nica_lightning.observations import Observations


@dataclass(eq=False)
class PriceInput(Input):
    """`Stocks`, which describes the options, as far as it reads new prices."""

    path: str | None = None
    exclude: list[str] | str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    sheet: str | None = None
    na_values: list[float | str] | float | str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    max_rows: int | None = None

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        """The returns of new prices, on all their dates."""
        prices = read_prices(source, **options_for(source, self.path, self._options(), read_prices))
        matched = match_columns(Observations(prices.to_numpy(), list(prices.columns)), columns)
        return self._returns(pd.DataFrame(matched.values, prices.index, columns))

    def _returns(self, prices: pd.DataFrame) -> Observations:
        told_of_none = self.na_values is not None and not any(as_list(self.na_values))
        return comparable_returns(prices, keep_all=told_of_none)

    def _options(self) -> dict[str, Any]:
        names = ("decimal", "dayfirst", "na_values", "encoding", "skip_rows", "max_rows", "sheet")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return given | {
            "unused": {t.casefold() for t in [*self._excluded(), *ticker_names(self.exclude)]}
        }

    def _excluded(self) -> list[str]:
        return as_list(self.exclude or None)


def ticker_names(tickers: list[str] | str | None) -> list[str]:
    """Each ticker once, from a list or from text with commas or spaces between them."""
    names = re.findall(r"[^\s,\[\]]+", tickers) if isinstance(tickers, str) else tickers
    return list(dict.fromkeys(str(name).strip() for name in names or []))
