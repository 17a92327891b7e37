"""Comparing two models on held-out rows, whose neighbours are not independent.

Rows are scored in a few long stretches. Those are nearly independent, so their spread gives a
standard error, as in the method of batch means.
"""

import math
from statistics import fmean, stdev

from torch import Tensor

from nica_lightning.search import settings


def by_stretch(scores: Tensor) -> list[float]:
    """The mean of the rows' `scores`, `(n,)`, in each stretch."""
    stretches = scores.tensor_split(max(min(settings.STRETCHES, len(scores)), 1))
    return [float(stretch.mean()) for stretch in stretches if len(stretch)]


def mean_gain(new: list[float], old: list[float]) -> tuple[float, float]:
    """The mean of `new − old` over the stretches, and its standard error."""
    differences = [a - b for a, b in zip(new, old, strict=True)]
    error = stdev(differences) / math.sqrt(len(differences)) if len(differences) > 1 else 0.0
    return fmean(differences), error
