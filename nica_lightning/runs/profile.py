"""What the fitted rows were like, so that rows of another kind are noticed."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import torch

from nica_lightning.data.base import DataModule
from nica_lightning.data.files.sheet import listed
from nica_lightning.errors import NicaError, muted, warn
from nica_lightning.models.base import Model
from nica_lightning.randomness import drawing, seeded

_DRAWS, _DRAWN_VALUES, _FEWEST_DRAWS = 4096, 5_000_000, 256
_FEWEST_SHIFTED = 20
"""Fewer rows than this can mostly lie outside the fitted range by chance."""


@dataclass
class Profile:
    """Each column's least and greatest value and standard deviation, and the sampling rate.

    `codes` pairs a column's position with the values that stood for a gap in it.
    """

    low: np.ndarray
    high: np.ndarray
    deviation: np.ndarray
    rate: float | None = None
    codes: list[tuple[int, list[float]]] = field(default_factory=list)

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        low, high = rows.min(0), rows.max(0)
        span = np.where(high > low, high - low, 1)  # Squares of the values could overflow.
        return cls(low, high, ((rows - low) / span).std(0) * span)

    @classmethod
    def of_training(cls, data: DataModule) -> Self:
        rate, codes = getattr(data.observations, "rate", None), list(data.codes.items())
        return replace(cls.of(Model.probe_rows(data)), rate=rate, codes=codes)

    @classmethod
    def from_plain(cls, stored: Any, columns: int) -> Self:
        """The inverse of `vars`, once a checkpoint has made lists of the arrays."""
        try:
            parts = [np.array(stored[key], float) for key in ("low", "high", "deviation")]
            low, high, deviation = (part.reshape(columns) for part in parts)
            codes = [(range(columns)[j], [*map(float, x)]) for j, x in stored.get("codes", [])]
            return cls(low, high, deviation, stored["rate"] and float(stored["rate"]), codes)
        except (LookupError, TypeError, ValueError) as error:
            raise NicaError(
                "The checkpoint's account of its data is damaged. Fit again."
            ) from error

    @property
    def constant(self) -> np.ndarray:
        return self.low == self.high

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


@torch.no_grad()
def drawn_rows(model: Model) -> np.ndarray | None:
    """Rows to stand in for those of a model that was saved without an account of them."""
    (columns,) = model.structure()["shape"]
    with seeded(0), drawing(), muted():
        try:
            rows = model.sample(int(np.clip(_DRAWN_VALUES // columns, _FEWEST_DRAWS, _DRAWS)))
        except NicaError:
            return None
    return rows[rows.isfinite().all(1)].double().cpu().numpy()
