"""Priors on an interval or a half-line."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nica_lightning._support.errors import require
from nica_lightning.priors.base import Prior, open_uniform, require_positive
from nica_lightning.priors.kinked import Laplace


class _Restricted(Prior):
    """Zero density outside the support, and `inside` within it."""

    def inside(self, s: Tensor) -> Tensor:
        raise NotImplementedError

    def log_prob(self, s: Tensor) -> Tensor:
        low, high = self.support
        return self.inside(s).masked_fill((s < low) | (s > high), -math.inf)


class Gamma(_Restricted):
    """The gamma distribution; by default the one of Manring and Huang's Table 2."""

    support = (0.0, math.inf)
    kinks = ()

    def __init__(self, concentration: float = 5.0, rate: float = 5.0) -> None:
        super().__init__()
        require_positive(concentration=concentration, rate=rate)
        self.concentration = float(concentration)
        self.rate = float(rate)

    def inside(self, s: Tensor) -> Tensor:
        constant = self.concentration * math.log(self.rate) - math.lgamma(self.concentration)
        return torch.xlogy(self.concentration - 1, s) - self.rate * s + constant

    def sample(self, shape: Sequence[int]) -> Tensor:
        return torch.distributions.Gamma(self.concentration, self.rate).sample(tuple(shape))


class Exponential(Gamma):
    """`rate exp(-rate s)` for positive `s`."""

    def __init__(self, rate: float = 1.0) -> None:
        super().__init__(1.0, rate)


class LogLaplace(_Restricted):
    """The exponential of a Laplace variable of the given scale."""

    support = (0.0, math.inf)
    kinks = (1.0,)

    def __init__(self, scale: float = 0.3) -> None:
        super().__init__()
        self.logarithm = Laplace(0.0, scale)

    def inside(self, s: Tensor) -> Tensor:
        log_s = s.clamp_min(torch.finfo(s.dtype).tiny).log()
        return self.logarithm.log_prob(log_s) - log_s

    def sample(self, shape: Sequence[int]) -> Tensor:
        return self.logarithm.sample(shape).exp()


class Uniform(_Restricted):
    """Constant between `low` and `high`."""

    kinks = ()

    def __init__(self, low: float = -1.0, high: float = 1.0) -> None:
        super().__init__()
        require(low < high, f"low ({low}) must be below high ({high}).")
        self.support = (low, high)

    def inside(self, s: Tensor) -> Tensor:
        return 0 * s - math.log(self.support[1] - self.support[0])

    def sample(self, shape: Sequence[int]) -> Tensor:
        low, high = self.support
        return low + (high - low) * open_uniform(shape)


class Triangular(_Restricted):
    """Rises linearly from `low` to `mode` and falls to `high`."""

    def __init__(self, low: float = -1.0, mode: float = 0.0, high: float = 1.0) -> None:
        super().__init__()
        require(low < mode < high, f"Expected low < mode < high, not {low}, {mode}, {high}.")
        self.support = (low, high)
        self.mode = mode
        self.kinks = (mode,)

    def inside(self, s: Tensor) -> Tensor:
        low, high = self.support
        height = torch.minimum((s - low) / (self.mode - low), (high - s) / (high - self.mode))
        return (2 * height / (high - low)).log()

    def sample(self, shape: Sequence[int]) -> Tensor:
        (low, high) = self.support
        u = open_uniform(shape)
        rising = low + (u * (high - low) * (self.mode - low)).sqrt()
        falling = high - ((1 - u) * (high - low) * (high - self.mode)).sqrt()
        return torch.where(rising < self.mode, rising, falling)


class TruncatedLaplace(_Restricted):
    """A Laplace density cut off at `±bound`."""

    kinks = (0.0,)

    def __init__(self, scale: float = 1.0, bound: float = 2.0) -> None:
        super().__init__()
        require_positive(scale=scale, bound=bound)
        self.scale = scale
        self.support = (-bound, bound)
        self.mass = -math.expm1(-bound / scale)

    def inside(self, s: Tensor) -> Tensor:
        return -s.abs() / self.scale - math.log(2 * self.scale * self.mass)

    def sample(self, shape: Sequence[int]) -> Tensor:
        u = 2 * open_uniform(shape) - 1
        return -self.scale * u.sign() * (-self.mass * u.abs()).log1p()
