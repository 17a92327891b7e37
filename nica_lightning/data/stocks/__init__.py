"""Stock returns, from a user's prices or from Yahoo Finance."""

from nica_lightning.data.stocks.datamodule import Stocks

__all__ = ["Stocks"]
