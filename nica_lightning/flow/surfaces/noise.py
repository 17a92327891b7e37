"""What a VAE needs to know about a table: the noise of each channel."""

import math

import torch
from torch import Tensor, nn

_FIRST_DEGREES, _FEWEST_DEGREES = 6.0, 2.1
"""With more than two degrees of freedom, noise has a variance."""
_LEAST_SCALE = 1e-3
"""In deviations. Likelihood has no bound on a channel that the latents can copy."""


class ChannelNoise(nn.Module):
    """Student-t noise, with a scale and degrees of freedom for each channel.

    Under Gaussian noise a decoder would gain by curving towards outliers.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(channels))
        excess = math.log(_FIRST_DEGREES - _FEWEST_DEGREES)
        self.log_excess_degrees = nn.Parameter(torch.full((channels,), excess))

    def distribution(self) -> torch.distributions.StudentT:
        # Beyond e⁵ degrees the noise is Gaussian, and float32 could not tell the gamma terms apart.
        degrees = self.log_excess_degrees.clamp_max(5).exp() + _FEWEST_DEGREES
        scale = self.log_scale.exp() + _LEAST_SCALE
        return torch.distributions.StudentT(degrees, torch.zeros_like(scale), scale, False)

    def log_prob(self, residual: Tensor) -> Tensor:
        """The log-density `(n,)` of residuals `(n, channels)`.

        `StudentT.log_prob` gives the same, in three times as many passes over the rows.
        """
        t = self.distribution()
        peak = ((t.df + 1) / 2).lgamma() - (t.df / 2).lgamma()
        width = t.df * t.scale.square()
        normaliser = (peak - (math.pi * width).log() / 2).sum()
        return normaliser - (residual.square() / width).log1p() @ ((t.df + 1) / 2)

    def sample(self, n: int) -> Tensor:
        """`(n, channels)` draws, made on the CPU, where a fit's seed applies."""
        t = self.distribution()
        return t.scale * torch.distributions.StudentT(t.df.cpu()).sample((n,)).to(t.scale)
