"""What the fitted rows were like, so that rows of another kind are noticed."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import torch

from nica_lightning._support.errors import NicaError, muted, require, warn
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.fitted import referencing, units
from nica_lightning.fitted.model import FittedModel
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import Data, probe_rows, thinned, usable, with_medians

FEW_VALUES = 10
"""A column with no more distinct values is not continuous."""
_DRAWS, _DRAWN_VALUES, _FEWEST_DRAWS = 4096, 5_000_000, 256
_FEWEST_SHIFTED = 20
"""Fewer rows than this can mostly lie outside the fitted range by chance."""
_COMPARED_VALUES, _LONG_ROWS = 2_000_000, 1000
_GAUSSIAN_SPREAD, _USUAL_CALM = 2.56, 3.0
"""For a profile that has only deviations: a spread in those, and a calm stretch's part of it."""


@dataclass
class Profile:
    """Each column's least and greatest value and standard deviation, and the sampling rate.

    Attributes:
        codes: Pairs of a column's position and the values that stood for a gap in it.
        spread, calm: How much each column varies overall and at its calmest, as `units` has them.
        covariance: As `referencing` has it, if the columns may share a reference.
        flags: The positions of the columns that mark the rows with a few whole numbers.
    """

    low: np.ndarray
    high: np.ndarray
    deviation: np.ndarray
    rate: float | None = None
    codes: list[tuple[int, list[float]]] = field(default_factory=list)
    spread: np.ndarray | None = None
    calm: np.ndarray | None = None
    covariance: np.ndarray | None = None
    flags: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        low = rows.min(0)
        high = rows.max(0)
        span = np.where(high > low, high - low, 1)  # Squares of the values could overflow.
        return cls(low, high, ((rows - low) / span).std(0) * span)

    @classmethod
    def of_training(cls, data: Data) -> Self:
        values = data.filled.values
        rows = probe_rows(data)
        return replace(
            cls.of(rows),
            rate=data.observations.rate,
            codes=list(data.codes.items()),
            spread=units.spread(rows),
            calm=units.calm(values[_stretches(usable(data), values.shape[1])]),
            covariance=referencing.covariance(_compared(data.observations.values)),
            flags=_flags(with_medians(data.observations.recorded), usable(data)),
        )

    @classmethod
    def from_plain(cls, stored: Any, columns: int) -> Self:
        """The inverse of `vars`, once a checkpoint has made lists of the arrays."""

        def array(key: str, *shape: int) -> Any:
            return None if stored.get(key) is None else np.array(stored[key], float).reshape(shape)

        try:
            parts = [np.array(stored[key], float) for key in ("low", "high", "deviation")]
            low, high, deviation = (part.reshape(columns) for part in parts)
            return cls(
                low,
                high,
                deviation,
                rate=stored["rate"] and float(stored["rate"]),
                codes=[(range(columns)[j], [*map(float, x)]) for j, x in stored.get("codes", [])],
                spread=array("spread", columns),
                calm=array("calm", columns),
                covariance=array("covariance", columns, columns),
                flags=[range(columns)[j] for j in stored.get("flags", [])],
            )
        except (LookupError, TypeError, ValueError) as error:
            raise NicaError(
                "The checkpoint's account of its data is damaged. Fit again."
            ) from error

    @property
    def constant(self) -> np.ndarray:
        return self.low == self.high

    def check(self, values: np.ndarray, columns: list[str], linear: bool) -> None:
        """Refuse `(n, m)` values in another unit or reference, and name those that lie far out."""
        rows = _compared(values)
        self._check_units(_some(values), columns)
        if self.covariance is not None and (new := referencing.covariance(rows)) is not None:
            sign = referencing.other_reference(self.covariance, new)
            require(
                sign is None,
                f"These rows have another reference than the model was fitted to: {sign}. Give "
                "them the same reference, or fit them anew.",
            )
        self.warn_if_far(values, columns, linear)

    def _check_units(self, rows: np.ndarray, columns: list[str]) -> None:
        fitted = _GAUSSIAN_SPREAD * self.deviation if self.spread is None else self.spread
        calm = fitted / _USUAL_CALM if self.calm is None else self.calm
        new = units.spread_of_present(rows)
        judged = np.flatnonzero((new > 0) & (fitted > 0))
        if not len(judged):
            return
        orders = np.log10(new[judged]) - np.log10(fitted[judged])

        def described(mask: np.ndarray) -> str:
            factor = 10 ** np.median(orders[mask])
            return (
                f"Column(s) {listed([columns[j] for j in judged[mask]])} vary {factor:.2g} times "
                "as much as in the fitted rows"
            )

        beyond = units.decades(new[judged], fitted[judged], calm[judged])
        if (refused := units.refused(beyond)).any():
            raise NicaError(
                f"{described(refused)}, so they are in another unit or on another scale, as volts "
                "are to a model of microvolts. Convert them, or fit these rows anew."
            )
        # A long input is no calm stretch, however calm the fitted rows' short ones were.
        noted = np.abs(beyond if len(rows) < _LONG_ROWS else orders) > np.log10(units.NOTED)
        if noted.any():
            warn(f"{described(noted)}. Check their unit or scale.")

    def warn_if_far(self, values: np.ndarray, columns: list[str], linear: bool) -> None:
        """Name the columns in which some of the `(n, m)` values lie far outside the fitted range.

        A value is far if it is outside by more than the range's own width, which new rows of the
        same kind all but never are. If most of a column lies outside, any distance counts.
        """
        width = self.high - self.low
        outside = (values < self.low) | (values > self.high)
        shifted = (2 * outside.sum(0) > len(values)) & (len(values) >= _FEWEST_SHIFTED)
        reach = np.where(self.constant, np.inf, np.where(shifted, 0, width))
        beyond = (values < self.low - reach) | (values > self.high + reach)
        if (far := beyond.any(1)).any():
            j = int(beyond.sum(0).argmax())
            i = int(beyond[:, j].argmax())
            effect = "Their sources will be extreme" if linear else "Their sources may be wrong"
            warn(
                f"{far.sum():,} of {len(values):,} rows lie far outside the fitted range, in "
                f"{listed(list(compress(columns, beyond.any(0))))}. Row {i + 1} "
                f"has {values[i, j]:.4g} in {columns[j]!r}, which was fitted "
                f"from {self.low[j]:.4g} to {self.high[j]:.4g}. {effect}: check for an offset, "
                "another unit, or a filter that only the fitted rows went through."
            )


def _flags(values: np.ndarray, rows: np.ndarray) -> list[int]:
    """The columns that hold a few whole numbers, such as a class or a trigger, among signals."""
    some = values[thinned(rows, _COMPARED_VALUES // values.shape[1] + 2 * FEW_VALUES)]
    distinct = 1 + np.count_nonzero(np.diff(np.sort(some, axis=0), axis=0), axis=0)
    few = distinct <= min(FEW_VALUES, len(some) // 2)
    if 2 * few.sum() > len(few):  # A mixture of switches, or a coarse converter.
        return []
    return np.flatnonzero(few & (distinct > 1) & (some % 1 == 0).all(axis=0)).tolist()


def _compared(values: np.ndarray) -> np.ndarray:
    """An even share of the rows that have no gap."""
    rows = _some(values)
    return rows[np.isfinite(rows).all(axis=1)]


def _some(values: np.ndarray) -> np.ndarray:
    most = max(_COMPARED_VALUES // values.shape[1], _FEWEST_DRAWS)
    return thinned(values, most).astype(float, copy=False)


def _stretches(rows: np.ndarray, columns: int) -> np.ndarray:
    """Evenly spread runs of neighbouring `rows`."""
    runs = np.array_split(rows, max(len(rows) // _FEWEST_DRAWS, 1))
    return np.concatenate(thinned(runs, max(_COMPARED_VALUES // columns // _FEWEST_DRAWS, 1)))


@torch.no_grad()
def drawn_rows(model: FittedModel) -> np.ndarray | None:
    """Rows to stand in for those of a model that was saved without an account of them."""
    (columns,) = model.structure()["shape"]
    with seeded(0), drawing(), muted():
        try:
            rows = model.sample(int(np.clip(_DRAWN_VALUES // columns, _FEWEST_DRAWS, _DRAWS)))
        except NicaError:
            return None
    return rows[rows.isfinite().all(1)].double().cpu().numpy()
