"""Priors whose shape is learned for each source, together with the model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nica_lightning._support.errors import require
from nica_lightning.activations.learned import LearnedMap
from nica_lightning.layers.step import Step
from nica_lightning.priors.base import Prior
from nica_lightning.priors.kinked import Laplace
from nica_lightning.priors.smooth import Logistic, SoftBox


class Learned(Prior):
    """Any smooth shape: the density of `s` if a learned increasing map makes it logistic."""

    kinks: tuple[float, ...] = ()
    base: Prior

    def __init__(self, terms: int = 6) -> None:
        super().__init__()
        self.map = LearnedMap(terms)
        self.base = Laplace() if self.kinks else Logistic(scale=0.75)

    def resize(self, sources: int) -> None:
        self.map.resize(sources)

    def as_layers(self) -> tuple[list[Step], Prior]:
        return [self.map], self.base

    def log_prob(self, s: Tensor) -> Tensor:
        return self.rounded_log_prob(s, 0.0)

    def rounded_log_prob(self, s: Tensor, width: float) -> Tensor:
        u, log_slope = self.map.with_log_slope(s)
        return self.base.rounded_log_prob(u, width) + log_slope

    @torch.no_grad()
    def sample(self, shape: Sequence[int]) -> Tensor:
        return self.map.inverse(self.base.sample(shape).to(self.map.weight))


class LearnedKinked(Learned):
    """Any shape with one kink, which starts at zero: a learned map makes `s` Laplace."""

    kinks = (0.0,)


class LearnedEdges(Learned):
    """Any shape that may end at two sharp edges: a learned map makes `s` fill a `SoftBox`."""

    has_limits = True

    def __init__(self, terms: int = 6) -> None:
        super().__init__(terms)
        self.base = SoftBox()

    def resize(self, sources: int) -> None:
        super().resize(sources)
        self.base.resize(sources)


class GaussianMixture(Prior):
    """A mixture of Gaussians for each source, as in Kivva et al. (2022)."""

    kinks = ()

    def __init__(self, components: int = 2) -> None:
        super().__init__()
        require(components > 0, f"components must be 1 or more, not {components}.")
        self.components = components
        self.resize(1)

    def resize(self, sources: int) -> None:
        means = torch.arange(self.components) - (self.components - 1) / 2
        # Row i: source i's logits, means and log-deviations.
        row = torch.cat([torch.zeros_like(means), means, torch.zeros_like(means)])
        self.weight = nn.Parameter(row.repeat(sources, 1))

    def log_prob(self, s: Tensor) -> Tensor:
        logits, means, log_scales = self.weight.chunk(3, dim=-1)
        z = (s.unsqueeze(-1) - means) * (-log_scales).exp()
        terms = logits.log_softmax(-1) - log_scales - 0.5 * z * z
        return terms.logsumexp(-1) - math.log(2 * math.pi) / 2

    @torch.no_grad()
    def sample(self, shape: Sequence[int]) -> Tensor:
        logits, means, log_scales = self.weight.expand(*shape, -1).chunk(3, dim=-1)
        choice = torch.distributions.Categorical(logits=logits).sample().unsqueeze(-1)
        return (means + log_scales.exp() * torch.randn_like(means)).gather(-1, choice)[..., 0]
