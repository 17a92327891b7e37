"""A VAE's factorised posterior: its draws and its KL divergence from the prior."""

import math

import torch
from torch import Tensor

from nica_lightning.priors import Prior
from nica_lightning.priors.kinked import Laplace
from nica_lightning.priors.smooth import Gaussian


def laplace_kl(loc: Tensor, log_scale: Tensor) -> Tensor:
    """`KL(Laplace(a, b) ‖ Laplace(0, 1)) = -log b + b exp(-|a| / b) + |a| - 1`."""
    distance = loc.abs()
    return (log_scale - distance * (-log_scale).exp()).exp() + distance - log_scale - 1


def gaussian_kl(loc: Tensor, log_scale: Tensor) -> Tensor:
    """`KL(N(a, b²) ‖ N(0, 1)) = -log b + (a² + b² - 1) / 2`."""
    return (loc.square() + (2 * log_scale).exp() - 1) / 2 - log_scale


class Posterior:
    """Gaussian under a Gaussian prior and otherwise Laplace, mapped onto the prior's support.

    Args:
        prior: The prior.
        loc: Locations `(b, k)`, before that map.
        log_scale: The logarithms of their scales.
    """

    def __init__(self, prior: Prior, loc: Tensor, log_scale: Tensor) -> None:
        self.prior = prior
        self.gaussian = isinstance(prior, Gaussian)
        self.loc = loc
        self.log_scale = log_scale

    @property
    def median(self) -> Tensor:
        return self.prior.to_support(self.loc)[0]

    @property
    def variance(self) -> Tensor:
        """The variance of each latent, to first order in the map onto the support."""
        log_slope = self.prior.to_support(self.loc)[1]
        return (1 if self.gaussian else 2) * (2 * (self.log_scale + log_slope)).exp()

    def draw(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Latents `(b, k)` from uniform noise in (0, 1), and each one's KL divergence in nats.

        The divergence is exact for a Laplace or Gaussian prior, and else an unbiased estimate.
        """
        if self.gaussian:
            noise = torch.special.ndtri(uniform)
        else:
            noise = (uniform - 0.5).sign() * -(2 * uniform.minimum(1 - uniform)).log()
        z, log_slope = self.prior.to_support(self.loc + self.log_scale.exp() * noise)
        prior = self.prior
        # A subclass may have another density.
        if type(prior) is Laplace or type(prior) is Gaussian:
            exact = gaussian_kl if self.gaussian else laplace_kl
            loc = (self.loc - prior.loc) / prior.scale
            return z, exact(loc, self.log_scale - math.log(prior.scale))
        entropy = math.log(2 * math.pi * math.e) / 2 if self.gaussian else math.log(2 * math.e)
        return z, -(entropy + self.log_scale + log_slope) - prior.log_prob(z)
