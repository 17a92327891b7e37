"""Analytic priors on the whole line."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from nica_lightning.priors.base import Prior, open_uniform, require_positive


class _LocationScale(Prior):
    kinks = ()

    def __init__(self, loc: float = 0.0, scale: float = 1.0) -> None:
        super().__init__()
        require_positive(scale=scale)
        self.loc, self.scale = loc, scale


class Gaussian(_LocationScale):
    """The normal distribution, under which no model is identifiable."""

    def log_prob(self, s: Tensor) -> Tensor:
        z = (s - self.loc) / self.scale
        return -0.5 * z * z - math.log(self.scale * math.sqrt(2 * math.pi))

    def sample(self, shape: Sequence[int]) -> Tensor:
        return self.loc + self.scale * torch.randn(tuple(shape))


class Logistic(_LocationScale):
    """Laplace's tails with a smooth peak."""

    def log_prob(self, s: Tensor) -> Tensor:
        z = (s - self.loc) / self.scale
        return -z - 2 * F.softplus(-z) - math.log(self.scale)

    def sample(self, shape: Sequence[int]) -> Tensor:
        return self.loc + self.scale * open_uniform(shape).logit()


class StudentT(Prior):
    """Student's t with `df` degrees of freedom."""

    kinks = ()

    def __init__(self, df: float = 4.0) -> None:
        super().__init__()
        require_positive(df=df)
        self.df = df

    def log_prob(self, s: Tensor) -> Tensor:
        df = self.df
        constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
        return constant - (df + 1) / 2 * (s * s / df).log1p()

    def sample(self, shape: Sequence[int]) -> Tensor:
        return torch.distributions.StudentT(float(self.df)).sample(tuple(shape))
