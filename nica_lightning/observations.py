"""What a datamodule reads, and what a model may ask of a datamodule."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

Items = TypeVar("Items", bound=Any)
Fingerprint = dict[str, Any] | list[float]
"""A list is that of checkpoint format 1."""
_BLOCK_CELLS = 2_000_000
_HASHED_BITS = 16
_OFF_GRID = 0.381966
"""Far from any short binary or decimal fraction, so that no round number lies on an edge."""
_SAME_UNIT = 10.0
"""Sensors of one kind seldom differ in deviation by more, and units seldom by less."""
_GREY_LEVELS = 1.0
"""JPEG decoders differ by less in the mean of half an image."""


def thinned(rows: Items, most: int) -> Items:
    """At most `most` of `rows`, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]


def in_even_runs(rows: np.ndarray, most: int, length: int) -> np.ndarray:
    """About `most` of `rows` at most, in evenly spread runs of neighbours of that `length`."""
    return rows[np.arange(len(rows)) // length % max(1, -(-len(rows) // most)) == 0]


def validation_start(rows: int) -> int:
    """Where no rows were held out, the first of the last 15%, which then stand in for them."""
    return rows * 85 // 100


def unnamed_columns(m: int) -> list[str]:
    """The names that a table without a header gets."""
    return [f"x{j + 1}" for j in range(m)]


def share_a_unit(deviations: np.ndarray, known: bool = False) -> bool:
    """Whether the variances of columns with these `deviations` may be summed as they are."""
    varying = deviations[deviations > 0]
    return known or not len(varying) or bool(varying.max() / _SAME_UNIT <= varying.min())


def has_gaps(values: np.ndarray) -> bool:
    """Whether some row of a table lacks some of its cells, but not all."""
    gaps = np.isnan(values)
    return bool((gaps.any(axis=1) & ~gaps.all(axis=1)).any())


def with_medians(values: np.ndarray) -> np.ndarray:
    """`(n, m)` values with each column's median in its gaps, for checks that need every cell."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    some = np.sort(thinned(values, 100_000), axis=0)  # NaN comes last.
    middle = np.count_nonzero(~np.isnan(some), axis=0) // 2
    return np.where(gaps, np.nan_to_num(some[middle, np.arange(len(middle))]), values)


def column_blocks(values: np.ndarray, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Copies of `values[rows]` for rising `rows`: a few columns, transposed, and their place."""
    step = max(_BLOCK_CELLS // max(len(values), 1), 4)
    for start in range(0, values.shape[1], step):
        place = slice(start, start + step)
        block = np.array(values[:, place].T, dtype=np.float64, order="C")
        yield place, block if len(rows) == len(values) else block.take(rows, axis=1)


@dataclass
class Observations:
    """Every row of a data set, in input order.

    Attributes:
        values: A table `(n, m)` with NaN in its gaps, or uint8 images `(n, C, H, W)`.
        columns: A table's column names. Defaults to `x1` … `xm`.
        labels: One label per row (a date, a file name), as a named index.
        sources: The true sources `(n, k)`, where they are known. Used for scores only.
        attributes: Known yes/no properties of each row. Used for scores only.
        split: Row indices for `train`, `val` and `test`, where the data dictates them.
        condition: Each row's label as a number from 0, `(n,)`; −1 where it has none. `read` may
            give labels of any other type than integers instead, which `setup` then numbers.
        marked_bad: Whether the file marks each row as bad, `(n,)`. Such rows are not fitted.
        rate: Rows a second, if they were sampled steadily.
        breaks: The rising indices of the rows that come just after a pause or a join. Nothing is
            filtered or predicted from the row before one of them to that row.
        one_unit: The columns are known to share a unit.
    """

    values: np.ndarray
    columns: list[str] = field(default_factory=list)
    labels: pd.Index | None = None
    sources: np.ndarray | None = None
    attributes: pd.DataFrame | None = None
    split: dict[str, np.ndarray] | None = None
    condition: np.ndarray | None = None
    marked_bad: np.ndarray | None = None
    rate: float | None = None
    breaks: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    one_unit: bool = False

    def __post_init__(self) -> None:
        if not self.columns and self.values.ndim == 2:
            self.columns = unnamed_columns(self.values.shape[1])

    @property
    def are_images(self) -> bool:
        return self.values.ndim == 4

    @property
    def recorded(self) -> np.ndarray:
        """The values before any high-pass."""
        return self.values

    def fingerprint(self) -> dict[str, Any]:
        """What tells other data from this: a hash of each column, and one of the condition.

        Images have the brightness of the upper and the left half of some of them instead.
        """
        labels = None if self.condition is None else _hash(self.condition.astype("<i4"))
        shared = {"rows": len(self.values), "labels": labels}
        if not self.are_images:
            return shared | {"columns": _column_hashes(self.values)}
        some = thinned(self.values, 64)
        (height, width) = self.values.shape[2:]
        halves = some[:, :, : (height + 1) // 2], some[:, :, :, : (width + 1) // 2]
        means = np.concatenate([half.mean(axis=(1, 2, 3)) for half in halves])
        return shared | {"brightness": means.round(2).tolist()}

    def difference(self, then: dict[str, Any]) -> str | None:
        """How this data differs from that with the fingerprint `then`; None if it does not."""
        now = self.fingerprint()
        if now["rows"] != then["rows"]:
            return f"it has {now['rows']:,} rows, not {then['rows']:,}"
        if self.are_images:
            pair = now["brightness"], then.get("brightness", np.nan)
            if not np.allclose(*pair, rtol=0, atol=_GREY_LEVELS):
                return "its images differ"
        elif now["columns"] != then.get("columns"):
            hashes = zip(self.columns, now["columns"], then.get("columns", []), strict=False)
            changed = [repr(name) for name, new, old in hashes if new != old]
            more = f" and {len(changed) - 5:,} more" if len(changed) > 5 else ""
            return f"column(s) {', '.join(changed[:5])}{more} differ"
        return None if now["labels"] == then["labels"] else "its labels differ"


def _hash(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


@np.errstate(all="ignore")
def _column_hashes(values: np.ndarray) -> list[str]:
    """Hash every cell, to `_HASHED_BITS` binary places of its column's usual step between rows.

    The last bits are left out since another machine may round a logarithm differently.
    """
    hashes: list[str] = []
    for _, block in column_blocks(values, np.arange(len(values))):
        some = thinned(block.T, 1000).T
        steps = _OFF_GRID * np.diff(some, prepend=0)
        moves = np.isfinite(steps) & (np.abs(steps) > 1e-14 * np.abs(some))
        usual = (np.frexp(steps)[1] * moves).sum(axis=1) / np.maximum(moves.sum(axis=1), 1)
        exponent = np.floor(usual + _OFF_GRID).astype(np.int32)[:, None]
        cells = np.floor(np.ldexp(block, _HASHED_BITS - exponent) + _OFF_GRID)
        cells[np.isnan(cells)] = np.inf  # NaN has many bit patterns.
        hashes += map(_hash, np.hstack([exponent, cells]).astype("<f8", copy=False))
    return hashes


class Data(Protocol):
    """A datamodule after `setup`, as a model sees it."""

    observations: Observations
    filled: Observations
    """The same with a draw in each gap of the usable rows: what a model is fitted to."""
    rows: dict[str, np.ndarray]
    """Indices of the usable rows in `train`, `val` and `test`. The last two may be empty."""
    late_rows: np.ndarray
    """Rows with gaps that are in none of those, and only join a fit at its end."""
    gaussian: Any
    """The `RowGaussian` of those draws; `None` if there were no gaps."""
    codes: dict[int, list[float]]
    """The missing-value codes of each column that has any, by its position."""

    @property
    def lends_test_rows(self) -> bool:
        """Whether a model that has been scored may be finished on all of those rows."""
        ...


def usable(data: Data) -> np.ndarray:
    """The indices of all rows that can be fitted, held out or not, in rising order."""
    return np.sort(np.concatenate(list(data.rows.values())))


def probe_index(data: Data) -> np.ndarray:
    """A table's usable rows or the training images; an even share, where they are many."""
    if data.observations.are_images:
        return thinned(data.rows["train"], 4096)
    return thinned(usable(data), 100_000)


def probe_rows(data: Data) -> np.ndarray:
    """The values of those."""
    return data.filled.values[probe_index(data)]
