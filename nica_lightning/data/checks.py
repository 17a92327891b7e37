"""What is wrong with a table of numbers, and which of its rows can be fitted."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nica_lightning.data.codes import Codes, coded_rows, find_codes
from nica_lightning.data.columns import check_columns, named, option
from nica_lightning.data.files.limits import check_size
from nica_lightning.data.files.sheet import as_list
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.observations import column_blocks
from nica_lightning.surfaces.preparation import MOST_SOURCES, ROWS_PER_SOURCE

WILD = 10.0
_COLUMNS_PER_ACCIDENT = 1_000
"""Among so many heavy-tailed columns a row has one wild value by chance, so in a wider table it
needs more of them, or one that lies further out in proportion."""


@dataclass
class Checks:
    """The checks before a fit, with the settings that bear on them.

    Attributes:
        reduced: Fewer sources than columns are wanted, so that neither few rows nor collinear
            columns are a fault.
        exclude, na_values: The user's options of these names, which advice must add to. An empty
            `na_values` says that there are no codes.
    """

    columns: Sequence[str]
    reduced: bool = False
    exclude: Any = None
    na_values: Any = None

    def run(
        self, values: np.ndarray, marked_bad: np.ndarray | None = None
    ) -> tuple[np.ndarray, Codes]:
        """The rows of `(n, m)` values with no gap, code or wild value, and the codes.

        Warns of each row left out and of each column that will make the sources less trustworthy,
        and raises `NicaError` if no fit is possible.
        """
        rows, codes = self._sound_rows(values, marked_bad)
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
    ) -> tuple[np.ndarray, Codes]:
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
        rows = _complete_rows(values, self.columns)
        if marked_bad is not None:
            rows = rows[~marked_bad[rows]]
            require(len(rows) > 1, "Too few rows to fit: the file marks the others as bad.")
        told_of_none = self.na_values is not None and not any(as_list(self.na_values))
        codes, doubtful = ({}, {}) if told_of_none else find_codes(values, rows)
        if codes:
            rows = self._without_codes(values, rows, codes)
        rows = rows[~_wild_rows(values, rows, self.columns)]
        doubtful = {
            j: found for j, found in doubtful.items() if np.isin(values[rows, j], found).any()
        }
        if doubtful:
            warn(
                f"{self._described(values, doubtful)} lies far from all other values, and is being "
                f"fitted. If it stands for a missing value, {self._remedy(codes, doubtful)}"
            )
        return rows, codes

    def _without_codes(self, values: np.ndarray, rows: np.ndarray, codes: Codes) -> np.ndarray:
        kept = rows[~coded_rows(values, codes)[rows]]
        found = f"wild values that look like codes for a gap: {self._described(values, codes)}"
        require(
            len(kept) > 1,
            f"Too few rows to fit: all but {len(kept)} hold {found}. "
            "Leave out the columns with most, as --data.exclude does.",
        )
        warn(
            f"{len(rows) - len(kept):,} row(s) are left out of the fit, since they hold {found}. "
            "They count as gaps, unless na_values is the empty list []. To make them gaps in every "
            f"column, {self._remedy(codes)}"
        )
        return kept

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

    def _remedy(self, *found: Codes) -> str:
        spellings = Counter(_spelling(c) for codes in found for j in codes for c in codes[j])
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


def _complete_rows(values: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    gaps = np.isnan(values)
    rows = np.flatnonzero(~gaps.any(axis=1))
    counts = gaps.sum(axis=0)
    worst = np.argsort(-counts, kind="stable")[:3]
    most = ", ".join(f"{columns[j]!r} ({counts[j]:,})" for j in worst if counts[j])
    if len(rows) < 2:
        raise NicaError(
            f"Too few rows to fit: {len(rows)} sample(s) (n_samples={len(rows)})"
            + (
                f" without gaps (NaN). Leave out those with most (--data.exclude): {most}."
                if most
                else "."
            )
        )
    if most:
        warn(
            f"{len(values) - len(rows):,} of {len(values):,} rows have gaps and are left out of "
            f"the fit. Most gaps are in {most}."
        )
    return rows


@np.errstate(over="ignore")
def _wild_rows(values: np.ndarray, rows: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """Mask the rows where |x - median| is over `WILD` times its 99th percentile in a column.

    A tail quantile, unlike a quartile, lets spiky signals such as heartbeats through. Of under
    500 rows the top 1% would be the outliers themselves, so a lower quantile is taken, and
    stretched to the 99th as for a Laplace tail, whose quantile at 1 - p is proportional to -log p.
    """
    n, m = len(rows), values.shape[1]
    if n < 20:
        return np.zeros(n, dtype=bool)
    above = max(n // 100, min(5, n // 10))
    stretch = max(1.0, math.log(100) / math.log(n / above))
    accidents = m // _COLUMNS_PER_ACCIDENT
    culprits, hits = np.zeros(m, dtype=bool), np.zeros(n, dtype=int)
    for place, block in column_blocks(values, rows):
        distance = np.abs(block - np.median(block, axis=1, keepdims=True))
        scale = stretch * np.partition(distance, n - 1 - above)[:, [n - 1 - above]]
        # A column that is almost constant has no scale by which a value is wild.
        far = (distance > WILD * scale) & (scale > 0)
        culprits[place] = far.any(axis=1)
        hits += far.sum(axis=0) + accidents * (far & (distance > WILD * accidents * scale)).any(0)
    wild = hits > accidents
    count = int(wild.sum())
    if count > max(2 * above, n // 50):
        warn(
            f"{count:,} rows hold wild values, in {named(columns, culprits)}. That is too many "
            "to be accidents, so they stay in the fit, and may dominate it."
        )
        return np.zeros(n, dtype=bool)
    if count:
        where = ", ".join(str(row + 1) for row in rows[wild][:8]) + (", …" if count > 8 else "")
        warn(
            f"{count:,} row(s) with wild values are left out of the fit: row {where}, in "
            f"{named(columns, culprits)}. They still get sources."
        )
    return wild
