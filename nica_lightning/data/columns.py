"""Warnings about columns that will make the sources less trustworthy."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from nica_lightning._support.errors import NicaError, warn
from nica_lightning.fitted.profile import FEW_VALUES
from nica_lightning.flow.rank import REDUNDANT, lost_to_rounding
from nica_lightning.io.tables.sheet import listed
from nica_lightning.io.wording import named, option
from nica_lightning.observations import column_blocks, thinned, with_medians

NEARLY_COLLINEAR = 1e-6
"""If the others leave less of a column's variance unexplained, it was probably computed."""
SPLIT = 100.0
"""Values this many ranges beyond a column's majority were not measured in the same way."""
_MOST_ADVISED = 30


def check_columns(
    values: np.ndarray, rows: np.ndarray, columns: Sequence[str], rank: bool, left_out: list[str]
) -> None:
    """Judge `values[rows]`, and their `rank` if asked. The user has `left_out` some already."""
    varies, few, split = np.zeros((3, len(columns)), dtype=bool)
    for place, block in column_blocks(with_medians(values), rows):
        size = np.abs(block).max(axis=1, keepdims=True)
        block = np.ldexp(block, -np.frexp(size)[1])  # Exact, and no sum can then overflow.
        block.sort()
        gaps = np.diff(block)
        distinct = 1 + np.count_nonzero(gaps, axis=1)
        varies[place] = distinct > 1
        few[place] = (distinct > 1) & (distinct <= min(FEW_VALUES, len(rows) // 2))
        split[place] = _is_split(block, gaps)
    if not varies.any():
        raise NicaError(f"Every column is constant ({listed(columns)}): there is nothing to unmix.")
    if not varies.all():
        warn(f"Constant column(s) {named(columns, ~varies)} carry no source.")
    doubted = [*left_out, *compress(columns, few | split)]
    remedy = "Leave them out"
    if len(doubted) <= len(left_out) + _MOST_ADVISED:
        remedy += f"; on the command line, add {option('exclude', doubted)}"
    for mask, finding in (
        (
            few,
            f"have at most {FEW_VALUES} distinct values, but the model is for continuous signals",
        ),
        (
            split,
            "each have a group of values far beyond the others, as after a fault or a change of "
            "unit, and that difference will be a source",
        ),
    ):
        if mask.any():
            warn(f"Column(s) {named(columns, mask)} {finding}. {remedy}")
    some = values[thinned(rows, 100_000)] if rank else values[:0]
    some = some[~np.isnan(some).any(axis=1)]
    if len(some) > len(columns):  # With fewer rows any columns are collinear.
        varies = some.max(axis=0) > some.min(axis=0)
        _check_rank(some[:, varies], list(compress(columns, varies)))


def _is_split(ordered: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Mask the sorted rows whose widest gap sets over 1% of the values apart from a majority."""
    n = ordered.shape[1]
    each = np.arange(len(ordered))
    below = gaps.argmax(axis=1) + 1
    low, high = np.where(2 * below > n, (0 * below, below - 1), (below, 0 * below + n - 1))
    width = ordered[each, high] - ordered[each, low]
    many = (np.minimum(below, n - below) > max(n // 100, 2)) & (n >= 20)
    return many & (width > 0) & (gaps.max(axis=1) > SPLIT * width)


def _check_rank(x: np.ndarray, columns: list[str]) -> None:
    """Name each column that the ones before it determine, by Gram-Schmidt on the correlations."""
    rounded = lost_to_rounding(x)
    if len(rounded):
        warn(
            "The columns are collinear but for rounding, as after an average reference: the "
            f"others determine {listed([columns[j] for j in rounded])}. That leaves {len(rounded)} "
            "source(s) fewer to find."
        )
        x = np.delete(x, rounded, axis=1)
        columns = np.delete(columns, rounded).tolist()
    z = x / np.abs(x).max(axis=0)
    z -= z.mean(axis=0)
    z /= np.linalg.norm(z, axis=0)
    m = len(columns)
    correlation = z.T @ z
    basis = np.zeros((m, m))  # row i: an orthonormal direction, as weights on the columns
    exact: list[str] = []
    near: list[str] = []
    for j in range(m):
        loadings = basis[:j] @ correlation[j]
        weights = loadings @ basis[:j]
        unexplained = 1.0 - loadings @ loadings
        if unexplained > REDUNDANT:
            basis[j] = (np.eye(1, m, j)[0] - weights) / math.sqrt(unexplained)
        if unexplained <= NEARLY_COLLINEAR:
            involved = np.abs(weights) > 1e-3 * np.abs(weights).max()
            relation = "duplicates" if involved.sum() == 1 else "is collinear with"
            findings = near if unexplained > REDUNDANT else exact
            findings.append(f"{columns[j]!r} {relation} {named(columns, involved)}")
    for findings, ending in (
        (exact, f". That leaves {len(exact)} source(s) fewer to find."),
        (near, ", all but exactly. Leave such a column out, or a source may be rounding error."),
    ):
        if findings:
            more = f"; and {len(findings) - 5} more" if len(findings) > 5 else ""
            warn(f"Column {'; '.join(findings[:5])}{more}{ending}")
