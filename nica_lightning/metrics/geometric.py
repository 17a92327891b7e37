"""Scores of a flow's geometry, and of its distance from a known mixing."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from nica_lightning.flow.contrast import oct_contrast
from nica_lightning.metrics.mcc import MCC, match


def amari_distance(unmixing_jacobian: Tensor, mixing_jacobian: Tensor) -> Tensor:
    """The nonlinear Amari distance at each point, `(n,)`, from two `(n, d, d)` Jacobians.

    With `P` their product, it is `(1/2d) [Σᵢ(Σⱼ P²ᵢⱼ / maxⱼ P²ᵢⱼ - 1) + the same over columns]`:
    zero where the true sources are found up to order and a map of each.
    """
    power = (unmixing_jacobian @ mixing_jacobian).square()
    rows, columns = (power.sum(axis) / power.amax(axis) - 1 for axis in (-1, -2))
    return (rows.mean(-1) + columns.mean(-1)) / 2


class _RowMean(Metric):
    """The mean over all rows of a score that each row has."""

    higher_is_better = False
    full_state_update = False
    total: Tensor
    rows: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def _add(self, scores: Tensor) -> None:
        self.total += scores.detach().double().sum()
        self.rows += len(scores)

    def compute(self) -> Tensor:
        return self.total / self.rows


class OCTContrast(_RowMean):
    """Mean `C_OCT` of the mixing, from the `(n, d, d)` Jacobians of the *unmixing*."""

    def update(self, unmixing_jacobian: Tensor) -> None:
        self._add(oct_contrast(unmixing_jacobian.double()))


class AmariDistance(_RowMean):
    """Mean `amari_distance` between a fitted unmixing and the true mixing."""

    def update(self, unmixing_jacobian: Tensor, mixing_jacobian: Tensor) -> None:
        self._add(amari_distance(unmixing_jacobian.double(), mixing_jacobian.double()))


class ForwardKL(_RowMean):
    """`KL(true ‖ model)` in nats, from both log-densities `(n,)` at draws from the true one."""

    def update(self, model_log_prob: Tensor, true_log_prob: Tensor) -> None:
        self._add(true_log_prob - model_log_prob)


class L1Error(MCC):
    """Mean over rows of `Σₖ |foundₖ - trueₖ|`, for sources `(n, k)` collected as by `MCC`.

    Args:
        align: First pair the sources, and give each found one the sign, mean and deviation of
            its true one. Only a fit that started from the truth can do without this.
    """

    higher_is_better = False

    def __init__(self, align: bool = False, **kwargs: Any) -> None:
        super().__init__("spearman", **kwargs)
        self.align = align

    def compute(self) -> Tensor:
        found = dim_zero_cat(self.found)
        true = dim_zero_cat(self.true)
        if self.align:
            rows, columns, correlation = match(found.cpu(), true.cpu(), self.method)
            true = true[:, rows]
            found = found[:, columns] * found.new_tensor(correlation).sign()
            deviation = found.std(0).clamp_min(torch.finfo(found.dtype).tiny)
            found = (found - found.mean(0)) / deviation * true.std(0) + true.mean(0)
        return (found - true).abs().sum(1).mean()
