"""Analytic priors on the whole line."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nica_lightning.priors.base import Prior, open_uniform, require_positive

_FIRST_DF = 5.0
"""Where learned degrees of freedom start: tails about as heavy as Laplace's."""
_HALF_BOX, _FIRST_WIDTH, _LEAST_WIDTH = math.sqrt(3), 0.2, 0.01
"""The box has unit variance. Its edges start soft enough for a rough source to be drawn inside,
and keep a width that gives them a gradient."""


class _LocationScale(Prior):
    kinks = ()

    def __init__(self, loc: float = 0.0, scale: float = 1.0) -> None:
        super().__init__()
        require_positive(scale=scale)
        self.loc = loc
        self.scale = scale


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


class SoftBox(Prior):
    """Uniform on `(−h, h)`, plus logistic noise whose scale `w` each source learns:

        ρ(s) = [σ((s + h) / w) − σ((s − h) / w)] / 2h

    Its edges can become as sharp as the rows', yet a row beyond them keeps a finite loss.
    """

    kinks = ()

    def __init__(self) -> None:
        super().__init__()
        self.resize(1)

    def resize(self, sources: int) -> None:
        self.log_width = nn.Parameter(torch.full((sources,), math.log(_FIRST_WIDTH)))

    def log_prob(self, s: Tensor) -> Tensor:
        # σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), in which nothing cancels.
        width = self.log_width.exp() + _LEAST_WIDTH
        edges = F.logsigmoid((_HALF_BOX + s) / width) + F.logsigmoid((_HALF_BOX - s) / width)
        return edges + (-(-2 * _HALF_BOX / width).expm1() / (2 * _HALF_BOX)).log()

    @torch.no_grad()
    def sample(self, shape: Sequence[int]) -> Tensor:
        width = self.log_width.cpu().exp() + _LEAST_WIDTH
        return _HALF_BOX * (2 * open_uniform(shape) - 1) + width * open_uniform(shape).logit()


class StudentT(Prior):
    """Student's t with `df` degrees of freedom. With `None`, each source learns its own."""

    kinks = ()

    def __init__(self, df: float | None = 4.0) -> None:
        super().__init__()
        require_positive(df=_FIRST_DF if df is None else df)
        self.df = df
        self.resize(1)

    def resize(self, sources: int) -> None:
        if self.df is None:
            self.log_df = nn.Parameter(torch.full((sources,), math.log(_FIRST_DF)))

    def degrees(self, like: Tensor) -> Tensor:
        """The degrees of freedom: one number, or one for each source."""
        return self.log_df.exp() if self.df is None else like.new_tensor(self.df)

    def log_prob(self, s: Tensor) -> Tensor:
        df = self.degrees(s)
        half = df.double() / 2  # The constant is a small difference of large numbers.
        constant = (half + 0.5).lgamma() - half.lgamma() - (2 * math.pi * half).log() / 2
        return constant.to(s) - (df + 1) / 2 * (s * s / df).log1p()

    @torch.no_grad()
    def sample(self, shape: Sequence[int]) -> Tensor:
        df = self.degrees(torch.empty(0)).expand(*shape)
        return torch.distributions.StudentT(df).sample()
