"""The largest table that is read or fitted."""

from nica_lightning.errors import NicaError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000
# A file also holds labels, and a price file up to eight fields for each ticker.
MAX_TABLE_FIELDS = MAX_COLUMNS + 10
MAX_PRICE_FIELDS = 8 * MAX_COLUMNS + 10


def row_limit(columns: int) -> int:
    """The most rows that a table of this width may have."""
    return min(MAX_ROWS, MAX_CELLS // max(columns, 1))


def check_size(name: str, rows: int, columns: int, max_columns: int = MAX_COLUMNS) -> None:
    """Refuse a table past the limits. `rows` need only be counted until it passes them."""
    if columns > max_columns:
        raise NicaError(
            f"{name} has {columns:,} columns, past the limit of {MAX_COLUMNS:,} signals. "
            "Keep fewer, or transpose it if its observations run across the page."
        )
    if rows > row_limit(columns):
        raise NicaError(
            f"{name} has more than {row_limit(columns):,} rows, the limit for {columns:,} columns "
            f"(at most {MAX_ROWS:,} rows and {MAX_CELLS:,} cells). Use a part of it."
        )
