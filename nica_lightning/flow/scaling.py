"""The fixed step between a table's own units and a flow."""

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning._support.errors import require
from nica_lightning.flow.rank import independent, lost_to_rounding
from nica_lightning.observations import thinned

_MOST_ROWS = 100_000
_SORTED_ROWS = 1000
"""Enough to tell columns apart that are mostly at rest."""
_MOST_DECADES = 16
"""Beyond 1e16 and 1e-16, a sum of squares leaves the range of float32."""


def own_order(z: np.ndarray) -> np.ndarray:
    """An order of the standardised columns `z` that follows from their values alone.

    A search from random starts then gives the same fit however a table's columns were arranged.
    Rounding to float32 keeps a change of unit from breaking a tie.
    """
    return np.lexsort(thinned(z, _SORTED_ROWS).astype(np.float32))


class Scaling(nn.Module):
    """Centres and scales columns in float64, and sets aside those that repeat others.

    A constant or collinear column has no density, and one that is collinear but for rounding
    would give a source of rounding error. It is left out on the way in, and restored from the other
    columns on the way out.
    """

    project: Tensor
    shift: Tensor
    scale: Tensor
    restore: Tensor

    def __init__(self, columns: int, kept: int) -> None:
        super().__init__()
        self.register_buffer("project", torch.eye(columns, kept, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(kept, dtype=torch.float64))
        self.register_buffer("restore", torch.eye(kept, columns, dtype=torch.float64))

    @classmethod
    def fitted(
        cls,
        values: np.ndarray,
        rows: np.ndarray,
        mode: str = "each",
        recorded: np.ndarray | None = None,
        sort: bool = False,
    ) -> "Scaling":
        """For `values[rows]`. `mode`: scale `each` column, all `alike`, or `none`.

        If the values are filtered, only those that were `recorded` show how they were rounded.
        With `sort`, the channels come out in `own_order`.
        """
        rows = thinned(rows, _MOST_ROWS)
        x = torch.tensor(values[rows], dtype=torch.float64)
        varies = x.amax(0) > x.amin(0)
        require(bool(varies.any()), "Every column is constant, so there is nothing to unmix.")
        # Dividing by a power of two is exact, and keeps the squares of 1e160 or 1e-170 in range.
        unit = torch.from_numpy(np.ldexp(0.5, np.frexp(x.abs().amax(0).numpy())[1]))
        shift = torch.where(varies, (x / unit).mean(0) * unit, x[0])
        deviation = torch.where(varies, (x / unit).std(0, correction=0) * unit, 1.0)
        require(
            mode != "none" or bool((deviation.log10().abs() < _MOST_DECADES).all()),
            "The values are too large or too small for float32, in which a flow is trained. "
            "Leave --model.standardize true, or change their unit.",
        )
        z = (x - shift) / deviation
        gram = z.T @ z / len(z)
        lost = lost_to_rounding(x.numpy() if recorded is None else recorded[rows].astype(float))
        keep = torch.from_numpy(np.setdiff1d(independent(gram.numpy()), lost))
        if sort:
            keep = keep[own_order(z[:, keep].numpy())]
        scaling = cls(x.shape[1], len(keep))
        scaling.project = torch.eye(x.shape[1], dtype=torch.float64)[:, keep]
        if mode != "none":
            scaling.shift = shift
            scaling.scale = deviation[keep]
        if mode == "alike":
            most = unit[keep].max()
            scaling.scale = ((scaling.scale / most).square().mean().sqrt() * most).repeat(len(keep))
        weights = torch.linalg.solve(gram[keep][:, keep], gram[keep])
        weights[:, keep] = torch.eye(len(keep), dtype=torch.float64)
        scaling.restore = weights * deviation / deviation[keep, None]
        if mode == "alike":  # Leaving a column out would be an oblique projection.
            left, _, right = torch.linalg.svd(scaling.restore, full_matrices=False)
            scaling.restore = left @ right
            scaling.project = scaling.restore.T.clone()
        if mode == "none":
            scaling.shift = shift - shift[keep] @ scaling.restore
        return scaling

    def follow(self, x: Tensor) -> None:
        """Restore the columns that were set aside as the rows `x` on the CPU have them."""
        if len(self.scale) < len(self.shift) and len(x) > len(self.scale):
            z = self(x)
            slopes = torch.linalg.pinv(z - z.mean(0)) @ (x - x.mean(0))
            self.restore = slopes / self.scale[:, None]
            self.shift = x.mean(0) - z.mean(0) @ slopes

    @property
    def logdet(self) -> Tensor:
        return -self.scale.log().sum()

    def forward(self, x: Tensor) -> Tensor:
        """`(n, columns)` to `(n, kept)`."""
        return (x - self.shift) @ self.project / self.scale

    def inverse(self, z: Tensor) -> Tensor:
        return (z * self.scale) @ self.restore + self.shift
