"""A model as a pair of matrices: exact if it is linear, and else its best linear approximation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nica_lightning.fitted.model import FittedModel
from nica_lightning.observations import share_a_unit, thinned

_DECODED_ROWS = 2000
_ROUNDING = 1e-9
"""A model is linear if its loadings miss no more than this share of its variance."""


@dataclass
class Loadings:
    """`x ≈ mean + mixing @ s` and `s ≈ unmixing @ (x − mean)`, for a row `x` with sources `s`.

    Attributes:
        mixing: `(m, k)`, in the columns' units for one unit of each source.
        unmixing: `(k, m)`.
        mean: `(m,)`: the row whose sources are all zero.
        shares: `(k,)`: each source's share of the summed variance of the columns.
        r2: The share of the model's own rows that `mixing` explains, as a mean over the columns.
        standardised: The same shares of standardised columns, if they differ in unit.
    """

    mixing: np.ndarray
    unmixing: np.ndarray
    mean: np.ndarray
    shares: np.ndarray
    r2: float
    standardised: np.ndarray | None

    @property
    def exact(self) -> bool:
        return self.r2 == 1

    def figures(self) -> dict[str, Any]:
        """For `summary.json`."""
        figures = {"explained_variance_ratio": self.shares.tolist(), "loadings_r2": self.r2}
        if self.standardised is None:
            return figures
        return figures | {"standardised_variance_ratio": self.standardised.tolist()}


def loadings_of(model: FittedModel, x: np.ndarray, one_unit: bool = False) -> Loadings:
    """The loadings of `model` over the `(n, m)` rows `x`. Nothing of size `(m, m)` is formed."""
    s = model.in_chunks(model.to_sources, x).astype(np.float64)
    x, s = (part[np.isfinite(s).all(1)] for part in (x, s))
    few = thinned(s, max(_DECODED_ROWS, 4 * s.shape[1]))
    decoded = model.in_chunks(model.to_data, few)
    few, decoded = (part[np.isfinite(decoded).all(1)] for part in (few, decoded))
    span = np.ptp(x, axis=0)
    varies = span > 0
    unit = np.where(span > 0, span, 1)

    mixing, mean = _regression(few, decoded)
    missed = ((decoded - mean - few @ mixing.T) / unit).var(0)
    whole = (decoded / unit).var(0)
    r2 = 1 - float(np.mean(missed[varies & (whole > 0)] / whole[varies & (whole > 0)]))
    if r2 > 1 - _ROUNDING and model.summary().get("depth") == 0:
        r2 = 1.0
        unmixing = _jacobian(model, mean, s.shape[1])
    else:
        mixing, mean = _regression(s, x)
        # Least squares of the sources on the rows, within the k directions of the loadings.
        directions = mixing / unit[:, None] / unit[:, None]
        unmixing = np.linalg.lstsq((x - mean) @ directions, s, rcond=None)[0].T @ directions.T
    mixing[~varies] = 0

    deviations = (x / unit).std(0) * span
    standardised = None
    if not share_a_unit(deviations, one_unit):
        sizes = np.where(varies, deviations, np.inf)
        standardised = _shares(x / sizes, s, mixing / sizes[:, None])
    shares = _shares(x / span.max(), s, mixing / span.max())
    return Loadings(mixing, unmixing, mean, shares, r2, standardised)


def _shares(x: np.ndarray, s: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """`‖aⱼ‖² var(sⱼ)`, rescaled so that slightly correlated sources sum to what they explain."""
    own = (mixing**2).sum(0) * s.var(0)
    explained = 1 - (x - s @ mixing.T).var(0).sum() / x.var(0).sum()
    return own / own.sum() * max(explained, 0)


def _regression(s: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `A` and `b` that bring `A s + b` closest to `x`."""
    slopes = np.linalg.pinv(s - s.mean(0)) @ (x - x.mean(0))
    return slopes.T.copy(), x.mean(0) - s.mean(0) @ slopes


def _jacobian(model: FittedModel, x: np.ndarray, k: int) -> np.ndarray:
    """`∂s/∂x` at the row `x`, `(k, m)`: source j of the jth of k copies, in one backward pass."""
    copies = torch.tensor(x, device=model.device).repeat(k, 1)
    return (
        torch.func.grad(lambda rows: model.to_sources(rows).trace())(copies).detach().cpu().numpy()
    )
