"""The mean correlation coefficient between two sets of sources."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from nica_lightning._support.errors import warn

Method = Literal["pearson", "spearman"]


def varying(true: ArrayLike, kind: str = "factor") -> np.ndarray:
    """Which columns of `(n, k)` true factors vary, with a warning of those that do not."""
    columns = np.asarray(true)
    varies = (columns != columns[:1]).any(0)
    if not varies.all():
        numbers = ", ".join(str(i + 1) for i in np.flatnonzero(~varies))
        warn(f"A constant {kind} is left out of the scores: number {numbers} of {len(varies)}.")
    return varies


def correlations(found: ArrayLike, true: ArrayLike, method: Method = "pearson") -> np.ndarray:
    """`(k_true, k_found)` correlations between columns. A constant column has none."""

    def unit(values: ArrayLike) -> np.ndarray:
        columns = np.asarray(values, dtype=np.float64)
        if method == "spearman":
            columns = rankdata(columns, axis=0)
        columns = columns - columns.mean(0)
        return columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)

    return np.nan_to_num(unit(true).T @ unit(found))


def match(
    found: ArrayLike, true: ArrayLike, method: Method = "pearson"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best one-to-one pairing: true columns, their found columns, signed correlations."""
    table = correlations(found, true, method)
    rows, columns = linear_sum_assignment(np.abs(table), maximize=True)
    return rows, columns, table[rows, columns]


def mcc(found: ArrayLike, true: ArrayLike, method: Method = "pearson") -> float:
    """Mean absolute correlation of the paired columns of `(n, k_found)` and `(n, k_true)`.

    A constant true column is left out; 0 if none is left.
    """
    paired = match(found, np.asarray(true)[:, varying(true)], method)[2]
    return float(np.abs(paired).mean()) if len(paired) else 0.0


class Paired(Metric):
    """A score of all rows passed to `update(found, true)`."""

    higher_is_better = True
    full_state_update = False
    found: list[Tensor]
    true: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("found", default=[], dist_reduce_fx="cat")
        self.add_state("true", default=[], dist_reduce_fx="cat")

    def update(self, found: Tensor, true: Tensor) -> None:
        self.found.append(found.detach().double())
        self.true.append(true.detach().double())

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        return dim_zero_cat(self.found).cpu().numpy(), dim_zero_cat(self.true).cpu().numpy()


class MCC(Paired):
    """`mcc` over all rows passed to `update(found, true)`."""

    def __init__(self, method: Method = "pearson", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.method = method

    def compute(self) -> Tensor:
        return torch.tensor(mcc(*self.rows(), self.method), device=self.device)
