"""Users' tables and prices, read from the files they have and written to the ones they want."""

from nica_lightning.data.files.prices import log_returns, read_prices
from nica_lightning.data.files.tables import match_columns, read_matching, read_table
from nica_lightning.data.files.writer import write_table

__all__ = [
    "log_returns",
    "match_columns",
    "read_matching",
    "read_prices",
    "read_table",
    "write_table",
]
