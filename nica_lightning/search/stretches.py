"""Comparing two models on held-out rows, whose neighbours are not independent.

Rows are scored in a few long stretches. Those are nearly independent, so their spread gives a
standard error, as in the method of batch means.
"""

import math
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from nica_lightning.search import settings

_WINSORISED = 0.1


def by_stretch(scores: Tensor) -> list[float]:
    """The mean of the rows' `scores`, `(n,)`, in each stretch."""
    stretches = scores.tensor_split(max(min(settings.STRETCHES, len(scores)), 1))
    return [float(stretch.mean()) for stretch in stretches if len(stretch)]


def clear_gain(differences: ArrayLike) -> dict[str, Any]:
    """The summary's figures for what a model gains over the linear one in each stretch.

    The tenth of the differences at each end is winsorised. One far row, on which either model can
    lose without bound, would otherwise make any gain look like chance.
    """
    differences = np.asarray(differences, float)
    ends = np.quantile(differences, [_WINSORISED, 1 - _WINSORISED])
    mean, error = mean_gain(differences.clip(*ends).tolist(), [0.0] * len(differences))
    error /= 1 - 2 * _WINSORISED  # Tukey and McLaughlin (1963).
    return {
        "gain_over_linear": mean,
        "gain_over_linear_se": error,
        "nonlinearity_helped": mean > 2 * error,
    }


def mean_gain(new: list[float], old: list[float]) -> tuple[float, float]:
    """The mean of `new − old` over the stretches, and its standard error."""
    differences = [a - b for a, b in zip(new, old, strict=True)]
    error = stdev(differences) / math.sqrt(len(differences)) if len(differences) > 1 else 0.0
    return fmean(differences), error
