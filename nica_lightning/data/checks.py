"""What is wrong with a table of numbers, and which of its rows can be fitted."""

import math
import shlex
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from nica_lightning.data.files.limits import check_size
from nica_lightning.data.files.sheet import listed
from nica_lightning.errors import NicaError, require, warn

WILD = 10.0
FEW_VALUES = 10
ROWS_PER_COLUMN = 20
MOST_SOURCES = 1_000
"""Without `n_components` each column is a source, and a fit's time grows with their cube."""
# Shares of a column's variance that the others leave unexplained. Below the first a flow sets the
# column aside. Below the second what is left is probably the rounding of a computed column.
COLLINEAR, NEARLY_COLLINEAR = 1e-10, 1e-6
_COLUMNS_PER_ACCIDENT = 1_000
"""Among so many heavy-tailed columns a row has one wild value by chance, and is not wild for it."""
_BLOCK_CELLS = 2_000_000


def require_few_columns(m: int) -> None:
    """Refuse a table that is too wide to give each column a source."""
    if m > MOST_SOURCES:
        raise NicaError(
            f"The data has {m:,} columns, past the limit of {MOST_SOURCES:,} for one source each. "
            "Ask for fewer sources with n_components (--model.n_components 10, say), or choose "
            "columns with --data.columns. If its observations run across the page, transpose it."
        )


def usable_rows(
    values: np.ndarray,
    columns: Sequence[str],
    reduced: bool = False,
    marked_bad: np.ndarray | None = None,
) -> np.ndarray:
    """The indices of the rows of (n, m) `values` to fit on: those with no gap or wild value.

    Warns of each row left out and of each column that will make the sources less trustworthy,
    and raises `NicaError` if no fit is possible. `reduced` says that fewer sources than columns
    are wanted, so that neither few rows nor collinear columns are a fault.
    """
    n, m = values.shape
    check_size("The data", n, m)
    if m == 0:
        raise NicaError(f"The data has 0 feature(s) (shape={values.shape}); it needs columns.")
    infinite = np.isinf(values)
    if infinite.any():
        raise NicaError(
            f"Infinite values (inf) in column(s) {_named(columns, infinite.any(axis=0))}, first in "
            f"row {infinite.any(axis=1).argmax() + 1}. Correct or empty those cells."
        )
    rows = _complete_rows(values, columns)
    if marked_bad is not None:
        rows = rows[~marked_bad[rows]]
        require(len(rows) > 1, "Too few rows to fit: the file marks the others as bad.")
    rows = rows[~_wild_rows(values, rows, columns)]
    if len(rows) < ROWS_PER_COLUMN * m and not reduced:
        warn(
            f"Too few rows to trust the sources: {len(rows):,} for {m} columns. "
            f"Use at least {ROWS_PER_COLUMN * m:,} rows, fewer columns, or n_components."
        )
    _check_columns(values, rows, columns, rank=not reduced and m <= MOST_SOURCES)
    return rows


def _blocks(values: np.ndarray, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """`values[rows]`, a few columns at a time and transposed, with the place of those columns."""
    step = max(_BLOCK_CELLS // len(rows), 8)
    for start in range(0, values.shape[1], step):
        place = slice(start, start + step)
        yield place, np.ascontiguousarray(values[rows, place].T, dtype=np.float64)


def _named(columns: Sequence[str], mask: Sequence[bool] | np.ndarray) -> str:
    return listed(list(compress(columns, mask)))


def _complete_rows(values: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    gaps = np.isnan(values)
    rows = np.flatnonzero(~gaps.any(axis=1))
    counts = gaps.sum(axis=0)
    worst = np.argsort(-counts, kind="stable")[:3]
    most = ", ".join(f"{columns[j]!r} ({counts[j]:,})" for j in worst if counts[j])
    if len(rows) < 2:
        raise NicaError(
            f"Too few rows to fit: {len(rows)} sample(s) (n_samples={len(rows)})"
            + (f" without gaps (NaN). Leave out the columns with most: {most}." if most else ".")
        )
    if most:
        warn(
            f"{len(values) - len(rows):,} of {len(values):,} rows have gaps and are left out of "
            f"the fit. Most gaps are in {most}."
        )
    return rows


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
    culprits, hits = np.zeros(m, dtype=bool), np.zeros(n, dtype=int)
    for place, block in _blocks(values, rows):
        distance = np.abs(block - np.median(block, axis=1, keepdims=True))
        scale = stretch * np.partition(distance, n - 1 - above)[:, [n - 1 - above]]
        # A column that is almost constant has no scale by which a value is wild.
        far = (distance > WILD * scale) & (scale > 0)
        culprits[place] = far.any(axis=1)
        hits += far.sum(axis=0)
    wild = hits > m // _COLUMNS_PER_ACCIDENT
    count = int(wild.sum())
    if count > max(2 * above, n // 50):
        warn(
            f"{count:,} rows hold wild values, in {_named(columns, culprits)}. That is too many "
            "to be accidents, so they stay in the fit, and may dominate it."
        )
        return np.zeros(n, dtype=bool)
    if count:
        where = ", ".join(str(row + 1) for row in rows[wild][:8]) + (", …" if count > 8 else "")
        warn(
            f"{count:,} row(s) with wild values are left out of the fit: row {where}, in "
            f"{_named(columns, culprits)}. They still get sources."
        )
    return wild


def _check_columns(
    values: np.ndarray, rows: np.ndarray, columns: Sequence[str], rank: bool
) -> None:
    m = values.shape[1]
    centres, spans = np.zeros(m), np.zeros(m)
    few, counters = np.zeros(m, dtype=bool), np.zeros(m, dtype=bool)
    for place, block in _blocks(values, rows):
        centres[place], spans[place] = block.mean(axis=1), np.ptp(block, axis=1)
        distinct = 1 + np.count_nonzero(np.diff(np.sort(block)), axis=1)
        few[place] = distinct <= min(FEW_VALUES, len(rows) // 2)
        steps = np.diff(block)
        counters[place] = (len(rows) >= 20) & ((steps.min(axis=1) > 0) | (steps.max(axis=1) < 0))
    varies = spans > 0
    if not varies.any():
        raise NicaError(f"Every column is constant ({listed(columns)}): there is nothing to unmix.")
    if not varies.all():
        warn(f"Constant column(s) {_named(columns, ~varies)} carry no source.")
    if (few := few & varies).any():
        warn(
            f"Column(s) {_named(columns, few)} have at most {FEW_VALUES} distinct values, but the "
            f"model is for continuous signals. {_how_to_exclude(columns, few)}"
        )
    if counters.any():
        warn(
            f"Column(s) {_named(columns, counters)} only rise or only fall, like a count of time "
            f"or rows, and are being fitted as signals. {_how_to_exclude(columns, counters)}"
        )
    if rank and len(rows) > m:  # with fewer rows any columns are collinear
        kept = np.flatnonzero(varies)
        gram = np.zeros((len(kept), len(kept)))
        for block in np.array_split(rows, len(rows) * m // 1_000_000 + 1):
            scaled = (values[block] - centres)[:, kept] / spans[kept]
            gram += scaled.T @ scaled
        norms = np.sqrt(np.diag(gram))
        _check_rank(gram / np.outer(norms, norms), list(compress(columns, varies)))


def _how_to_exclude(columns: Sequence[str], mask: np.ndarray) -> str:
    names = ",".join(compress(columns, mask))
    return f"Leave them out; for a table file, add --data.exclude {shlex.quote(names)}"


def _check_rank(correlation: np.ndarray, columns: Sequence[str]) -> None:
    """Name each column that the ones before it determine, by Gram-Schmidt on the correlations."""
    m = len(columns)
    basis = np.zeros((m, m))  # row i: an orthonormal direction, as weights on the columns
    exact: list[str] = []
    near: list[str] = []
    for j in range(m):
        loadings = basis[:j] @ correlation[j]
        weights = loadings @ basis[:j]
        unexplained = 1.0 - loadings @ loadings
        if unexplained > COLLINEAR:
            basis[j] = (np.eye(1, m, j)[0] - weights) / math.sqrt(unexplained)
        if unexplained <= NEARLY_COLLINEAR:
            involved = np.abs(weights) > 1e-3 * np.abs(weights).max()
            relation = "duplicates" if involved.sum() == 1 else "is collinear with"
            findings = near if unexplained > COLLINEAR else exact
            findings.append(f"{columns[j]!r} {relation} {_named(columns, involved)}")
    for findings, ending in (
        (exact, f". That leaves {len(exact)} source(s) fewer to find."),
        (near, ", all but exactly. Leave such a column out, or a source may be rounding error."),
    ):
        if findings:
            more = f"; and {len(findings) - 5} more" if len(findings) > 5 else ""
            warn(f"Column {'; '.join(findings[:5])}{more}{ending}")
