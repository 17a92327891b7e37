"""The largest table that is read, and the formats."""

from nica_lightning._support.errors import NicaError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 250_000_000
"""A table is held in memory as float64: 2 GB at this size, and twice that while it is read."""
FORMATS = (
    "Save it as .csv, .xlsx, .parquet or .npy, of which only text may be compressed. Recordings "
    "may also be EDF, BDF, GDF, FIF, EEGLAB, BrainVision, SNIRF, CNT, KIT, MATLAB, WAV, FLAC, Ogg, "
    "AIFF or MP3 files, under their usual suffix. Images go to images.yaml."
)
"""The remedy for a file of any other format."""


def row_limit(columns: int) -> int:
    """The most rows that a table of this width may have."""
    return min(MAX_ROWS, MAX_CELLS // max(columns, 1))


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a table past the limits. `rows` need only be counted until it passes them."""
    if columns > MAX_COLUMNS + 100:  # a file also holds labels
        raise NicaError(
            f"{name} has {columns:,} columns, past the limit of {MAX_COLUMNS:,} signals. "
            "Keep fewer, or transpose it if its observations run across the page."
        )
    if rows > row_limit(columns):
        raise NicaError(
            f"{name} has more than {row_limit(columns):,} rows, the limit for {columns:,} columns "
            f"(at most {MAX_ROWS:,} rows and {MAX_CELLS:,} cells). Use a part of it; for a file, "
            f"add --data.max_rows {row_limit(columns)}"
        )
