"""The fixed step between a table's own units and a flow."""

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning.errors import require
from nica_lightning.observations import thinned

_MOST_ROWS = 100_000
# A column that others explain to within this share of its deviation adds only rounding error.
_REDUNDANT = 1e-5


class Scaling(nn.Module):
    """Centres and scales columns in float64, and sets aside those that repeat others.

    A constant or collinear column has no density. It is left out on the way in, and restored
    from the other columns on the way out.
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
    def fitted(cls, values: np.ndarray, rows: np.ndarray, mode: str = "each") -> "Scaling":
        """For `values[rows]`. `mode`: scale `each` column, all `alike`, or `none`."""
        x = torch.tensor(values[thinned(rows, _MOST_ROWS)], dtype=torch.float64)
        varies = x.amax(0) > x.amin(0)
        require(bool(varies.any()), "Every column is constant, so there is nothing to unmix.")
        shift = torch.where(varies, x.mean(0), x[0])
        deviation = torch.where(varies, x.std(0, correction=0), 1.0)
        z = (x - shift) / deviation
        gram = z.T @ z / len(z)
        keep = _independent(gram)
        scaling = cls(x.shape[1], len(keep))
        scaling.project = torch.eye(x.shape[1], dtype=torch.float64)[:, keep]
        if mode != "none":
            scaling.shift, scaling.scale = shift, deviation[keep]
        if mode == "alike":
            scaling.scale = scaling.scale.square().mean().sqrt().repeat(len(keep))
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

    @property
    def logdet(self) -> Tensor:
        return -self.scale.log().sum()

    def forward(self, x: Tensor) -> Tensor:
        """`(n, columns)` to `(n, kept)`."""
        return (x - self.shift) @ self.project / self.scale

    def inverse(self, z: Tensor) -> Tensor:
        return (z * self.scale) @ self.restore + self.shift


def _independent(gram: Tensor) -> Tensor:
    """The columns that the ones before them do not explain, by Gaussian elimination."""
    left, keep = gram.clone(), []
    for i in range(len(gram)):
        if left[i, i] > _REDUNDANT**2:
            keep.append(i)
            left -= torch.outer(left[i], left[i]) / left[i, i]
    return torch.tensor(keep)
