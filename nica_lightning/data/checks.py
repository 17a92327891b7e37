"""What is wrong with a table of numbers, and which of its rows can be fitted."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.data.columns import check_columns
from nica_lightning.data.glitches import glitches
from nica_lightning.io.codes import Codes, as_gaps, find_codes, turns_search_off
from nica_lightning.io.tables.limits import check_size
from nica_lightning.io.tables.sheet import as_list
from nica_lightning.io.wording import named, option
from nica_lightning.observations import with_medians
from nica_lightning.search.surfaces.preparation import MOST_SOURCES, ROWS_PER_SOURCE

_FEWEST_CELLS = 10
"""With fewer values, the draws in a column's gaps would be all that a fit saw of it."""


@dataclass
class Checks:
    """The checks before a fit, with the settings that bear on them.

    Attributes:
        reduced: Fewer sources than columns are wanted, so that neither few rows nor collinear
            columns are a fault.
        exclude, na_values: The user's options of these names, which advice must add to. An empty
            `na_values` says that there are no codes.
        settled: The data has been fitted before, so a value that may be a code is none.
    """

    columns: Sequence[str]
    reduced: bool = False
    exclude: Any = None
    na_values: Any = None
    settled: bool = False

    def run(
        self, values: np.ndarray, marked_bad: np.ndarray | None = None
    ) -> tuple[np.ndarray, Codes]:
        """The rows of `(n, m)` values that have enough cells and no glitch, and the codes.

        Warns of each row left out and of each column that will make the sources less trustworthy,
        and raises `NicaError` if no fit is possible.
        """
        values, rows, codes = self._sound_rows(values, marked_bad)
        m = values.shape[1]
        if len(rows) < ROWS_PER_SOURCE * m and not self.reduced:
            warn(
                f"Too few rows to trust the sources: {len(rows):,} for {m} columns. "
                f"Use at least {ROWS_PER_SOURCE * m:,} rows, fewer columns, or n_components."
            )
        rank = not self.reduced and m <= MOST_SOURCES
        check_columns(values, rows, self.columns, rank, as_list(self.exclude))
        return rows, codes

    def _sound_rows(
        self, values: np.ndarray, marked_bad: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, Codes]:
        """The values with gaps for their codes, the sound rows, and the codes."""
        check_size("The data", *values.shape)
        require(
            values.shape[1] > 0,
            f"The data has 0 feature(s) (shape={values.shape}); it needs columns.",
        )
        if (infinite := np.isinf(values)).any():
            raise NicaError(
                f"Infinite values (inf) in column(s) {named(self.columns, infinite.any(axis=0))}, "
                f"first in row {infinite.any(axis=1).argmax() + 1}. Correct or empty those cells."
            )
        rows = _rows_with_cells(values, np.arange(len(values)), self.columns)
        if marked_bad is not None:
            rows = rows[~marked_bad[rows]]
            require(len(rows) > 1, "Too few rows to fit: the file marks the others as bad.")
        codes: Codes = {}
        unclear: Codes = {}
        if not turns_search_off(self.na_values):
            codes, unclear = find_codes(with_medians(values), rows)
        if unclear and self.na_values is None and not self.settled:
            raise NicaError(
                f"{self._described(values, unclear)} lies far from all other values, and the other "
                "columns do not show whether it is a measurement or a code for a gap. If it is a "
                f"code, {self._remedy(unclear)}. If it was measured, add --data.na_values '[]'. "
                "In Python the parameter is na_values."
            )
        if codes:
            self._warn_of_codes(values, codes)
            values = as_gaps(values, codes)
            rows = _rows_with_cells(values, rows, self.columns)
        self._warn_of_gaps(values, rows, marked_bad)
        return values, self._without_glitches(values, rows), codes

    def _warn_of_gaps(
        self, values: np.ndarray, rows: np.ndarray, marked_bad: np.ndarray | None
    ) -> None:
        gaps = np.isnan(values)
        counts = gaps.sum(axis=0, where=np.isin(np.arange(len(values)), rows)[:, None])
        if counts.any():
            warn(
                f"{counts.sum():,} cell(s) are gaps, most in {_most(counts, self.columns)}. "
                "Their rows get sources from the cells that are there."
            )
        marked = 0 if marked_bad is None else marked_bad.sum()
        if (left := len(values) - marked - len(rows)) > 0:
            warn(
                f"{left:,} of {len(values):,} rows are empty, or have gaps in most of their "
                "cells, and are left out of the fit."
            )

    def _without_glitches(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found, culprits = glitches(values, rows)
        if not len(found):
            return rows
        where = ", ".join(str(row + 1) for row in found[:8]) + (", …" if len(found) > 8 else "")
        warn(
            f"{len(found):,} row(s) with wild values that no mixing explains are left out of the "
            f"fit: row {where}, in {named(self.columns, culprits)}. They still get sources."
        )
        return np.setdiff1d(rows, found, assume_unique=True)

    def _warn_of_codes(self, values: np.ndarray, codes: Codes) -> None:
        warn(
            "Some cells hold wild values that look like codes for a gap: "
            f"{self._described(values, codes)}. They count as gaps, unless na_values is the empty "
            f"list []. To make them gaps in every column, {self._remedy(codes)}"
        )

    def _described(self, values: np.ndarray, codes: Codes) -> str:
        """`-200 in 'b' (60 rows), 'c' (3 rows)`, with the commonest first."""
        counts = Counter(
            {(code, j): int((values[:, j] == code).sum()) for j in codes for code in codes[j]}
        )
        places: dict[float, list[str]] = {}
        for (code, j), count in counts.most_common(8):
            places.setdefault(code, []).append(f"{self.columns[j]!r} ({count:,})")
        text = "; ".join(f"{_spelling(code)} in {', '.join(at)}" for code, at in places.items())
        return text + (f" and {len(counts) - 8:,} more" if len(counts) > 8 else "")

    def _remedy(self, codes: Codes) -> str:
        spellings = Counter(_spelling(code) for found in codes.values() for code in found)
        items = [*as_list(self.na_values), *dict(spellings.most_common(8))]
        return f"give NaN in its place, or add {option('na_values', items)}"


def usable_rows(values: np.ndarray, columns: Sequence[str], reduced: bool = False) -> np.ndarray:
    """The indices of the rows to fit on, after all of `Checks`."""
    return Checks(columns, reduced).run(values)[0]


def require_few_columns(m: int) -> None:
    """Refuse a table that is too wide to give each column a source."""
    require(
        m <= MOST_SOURCES,
        f"The data has {m:,} columns, past the limit of {MOST_SOURCES:,} for one source each. "
        "Ask for fewer sources with n_components (--model.n_components 10, say), or choose "
        "some with --data.columns or --data.tickers. If its observations run across the page, "
        "transpose it.",
    )


def _spelling(code: float) -> str:
    """Enough digits for `na_values` to match, and no more than a float32 has."""
    short = f"{code:.0f}" if code % 1 == 0 and abs(code) < 1e12 else f"{code:.7g}"
    return short if math.isclose(float(short), code, rel_tol=9e-8) else f"{code:.9g}"


def _rows_with_cells(values: np.ndarray, rows: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """Those of `rows` with at least half as many cells as the median row that is not empty."""
    present = ~np.isnan(values)
    counts = present.sum(axis=1)[rows]
    rows = rows[2 * counts >= np.median(counts[counts > 0])] if counts.any() else rows[:0]
    require(len(rows) > 1, f"Too few rows to fit: {len(rows)} sample(s) (n_samples={len(rows)}).")
    scarce = present[rows].sum(axis=0) < min(_FEWEST_CELLS, len(rows) // 2)
    require(
        not scarce.any(),
        f"Column(s) {named(columns, scarce)} are nearly all gaps (NaN), with too few values to "
        "fit. Leave them out, as --data.exclude does.",
    )
    return rows


def _most(counts: np.ndarray, columns: Sequence[str]) -> str:
    worst = np.argsort(-counts, kind="stable")[:3]
    return ", ".join(f"{columns[j]!r} ({counts[j]:,})" for j in worst if counts[j])
