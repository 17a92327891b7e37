"""Users' tables, read from the files they have and written to the ones they want."""

from nica_lightning.io.tables.reading import match_columns, read_matching, read_table
from nica_lightning.io.tables.writer import write_table

__all__ = ["match_columns", "read_matching", "read_table", "write_table"]
