"""How new rows are read for a fitted model. The datamodules read theirs the same way."""

from dataclasses import replace
from typing import Any

from nica_lightning.io.codes import Codes, as_gaps, turns_search_off
from nica_lightning.io.tables import read_matching
from nica_lightning.observations import Observations


class Input:
    """Reads a table by its columns' names."""

    codes: Codes = {}  # noqa: RUF012 (It is replaced, and never changed.)
    """The missing-value codes that were found in the fitted rows."""

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        """New rows for a model that was fitted on `columns`, from a path, frame or array."""
        return read_matching(source, columns)

    def without_codes(self, rows: Observations) -> Observations:
        """`rows` with gaps in the place of `codes`, unless `na_values` says that there are none."""
        if not self.codes or turns_search_off(getattr(self, "na_values", None)):
            return rows
        return replace(rows, values=as_gaps(rows.values, self.codes))
