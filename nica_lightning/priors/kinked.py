"""Priors on the whole line with a kink: those that make an analytic model identifiable."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nica_lightning._support.errors import require
from nica_lightning.priors.base import Prior, open_uniform, require_positive, rounded_abs


class Kinked(Prior):
    """A prior whose exact density is its rounded one at zero width."""

    def log_prob(self, s: Tensor) -> Tensor:
        return self.rounded_log_prob(s, 0.0)


class Laplace(Kinked):
    """`exp(-|s - loc| / scale) / (2 scale)`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0) -> None:
        super().__init__()
        require_positive(scale=scale)
        self.loc = loc
        self.scale = scale
        self.kinks = (loc,)

    def rounded_log_prob(self, s: Tensor, width: float) -> Tensor:
        return -rounded_abs((s - self.loc) / self.scale, width) - math.log(2 * self.scale)

    def sample(self, shape: Sequence[int]) -> Tensor:
        return self.loc + self.scale * (open_uniform(shape) / open_uniform(shape)).log()


class AsymmetricLaplace(Kinked):
    """Exponential tails of scale `left` below zero and `right` above."""

    kinks = (0.0,)

    def __init__(self, left: float = 0.5, right: float = 1.5) -> None:
        super().__init__()
        require_positive(left=left, right=right)
        self.left = left
        self.right = right

    def rounded_log_prob(self, s: Tensor, width: float) -> Tensor:
        size = rounded_abs(s, width)
        tails = (size - s) / (2 * self.left) + (size + s) / (2 * self.right)
        return -tails - math.log(self.left + self.right)

    def sample(self, shape: Sequence[int]) -> Tensor:
        return self.left * open_uniform(shape).log() - self.right * open_uniform(shape).log()


class LaplaceMixture(Kinked):
    """A mixture of Laplace densities; by default the one of Manring and Huang's Table 2."""

    def __init__(
        self,
        locs: Sequence[float] = (0.0, 1.0),
        scales: Sequence[float] = (1.0, 1.0),
        weights: Sequence[float] = (0.75, 0.25),
    ) -> None:
        super().__init__()
        require(
            len(locs) == len(scales) == len(weights) > 0,
            "locs, scales and weights must be lists of the same length.",
        )
        for weight in weights:
            require_positive(weights=weight)
        self.parts = [Laplace(loc, scale) for loc, scale in zip(locs, scales, strict=True)]
        self.weights = [weight / sum(weights) for weight in weights]
        self.kinks = tuple(sorted(set(locs)))

    def rounded_log_prob(self, s: Tensor, width: float) -> Tensor:
        terms = [
            part.rounded_log_prob(s, width) + math.log(weight)
            for part, weight in zip(self.parts, self.weights, strict=True)
        ]
        return torch.stack(terms).logsumexp(0)

    def sample(self, shape: Sequence[int]) -> Tensor:
        choice = torch.distributions.Categorical(torch.tensor(self.weights)).sample((1, *shape))
        return torch.stack([part.sample(shape) for part in self.parts]).gather(0, choice)[0]


class SpikeAndSlab(LaplaceMixture):
    """A narrow Laplace (the spike, with probability `weight`) and a wide one, both at zero."""

    def __init__(self, spike: float = 0.2, slab: float = 1.5, weight: float = 0.5) -> None:
        require(0 < weight < 1, f"weight must lie between 0 and 1, not {weight}.")
        super().__init__((0.0, 0.0), (spike, slab), (weight, 1 - weight))
