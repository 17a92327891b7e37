"""The flat surface: principal components, with an exact density."""

import math
from typing import Self

import torch
from torch import Tensor

from nica_lightning.flow.surfaces.base import LogDensity, Surface

_DEGREES = (3.0, 4.0, 6.0, 10.0, 20.0, 50.0, 1000.0)
"""The degrees of freedom to choose from. The last is Gaussian for all purposes."""
_LEAST_VARIANCE = 1e-12
"""Of the largest. A direction without any would have an infinite density."""


class Plane(Surface):
    """The first principal components are the coordinates, and the others the noise.

    The noise is multivariate Student-t with its full covariance. So a plane loses nothing to a
    curved rival because the channels' noise is correlated, or has heavy tails. In a plane
    that has moved, the coordinates' `axes` span those components without being orthogonal.
    """

    name = "linear"

    mean: Tensor
    axes: Tensor
    deviations: Tensor
    degrees: Tensor

    def __init__(self, channels: int, sources: int) -> None:
        super().__init__(channels, sources)
        self.register_buffer("mean", torch.zeros(channels, dtype=torch.float64))
        self.register_buffer("axes", torch.eye(channels, dtype=torch.float64))
        self.register_buffer("deviations", torch.ones(channels, dtype=torch.float64))
        self.register_buffer("degrees", torch.tensor(_DEGREES[-1], dtype=torch.float64))

    @classmethod
    def fitted(cls, x: Tensor, sources: int) -> Self:
        plane = cls(x.shape[1], sources)
        x = x.double()
        variances, axes = torch.linalg.eigh(torch.atleast_2d(x.T.cov(correction=0)))
        plane.mean = x.mean(0)
        plane.axes = axes.flip(1)
        plane.deviations = variances.flip(0).clamp_min(_LEAST_VARIANCE * variances[-1]).sqrt()
        noise = plane.split(x)[1]
        options = torch.tensor(_DEGREES, dtype=torch.float64)
        plane.degrees = max(options, key=lambda each: float(_student(noise, each).sum())).clone()
        return plane

    def moved_to(self, x: Tensor) -> "Plane":
        """The plane of the rows `x`, with the coordinates that come nearest to this one's.

        They get the mean and the covariance that these have on `x`, and are turned to agree with
        them (orthogonal Procrustes). A flow on the old coordinates then suits the new ones.
        """
        plane = Plane.fitted(x, self.sources)
        k = self.sources
        old = self.encode(x)
        new = plane.encode(x)
        centre = old.mean(0)
        variances, axes = torch.linalg.eigh(torch.atleast_2d(old.T.cov(correction=0)))
        root = axes * variances.clamp_min(_LEAST_VARIANCE * variances[-1]).sqrt() @ axes.T
        left, _, right = torch.linalg.svd(new.T @ (old - centre) @ root)
        unmixing = plane.axes[:, :k] / plane.deviations[:k] @ left @ right @ root
        plane.axes[:, :k] = unmixing * plane.deviations[:k]
        plane.mean = plane.decode(-centre[None])[0]
        return plane

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates `(n, sources)` and the noise `(n, channels − sources)`, both white."""
        white = (x.double() - self.mean) @ (self.axes / self.deviations)
        return white[:, : self.sources], white[:, self.sources :]

    def encode(self, x: Tensor) -> Tensor:
        return self.split(x)[0]

    def decode(self, z: Tensor, noisy: bool = False) -> Tensor:
        noise = z.new_zeros(len(z), self.channels - self.sources)
        if noisy:
            squares = torch.distributions.Chi2(self.degrees.cpu()).sample((len(z), 1)).to(z)
            noise = torch.randn(noise.shape).to(z) * ((self.degrees - 2) / squares).sqrt()
        mixing = torch.linalg.inv_ex(self.axes / self.deviations).inverse
        return torch.cat([z, noise], dim=1).double() @ mixing + self.mean

    def log_prob(self, x: Tensor, prior: LogDensity, quick: bool = False) -> Tensor:
        z, noise = self.split(x)
        logdet = torch.linalg.slogdet(self.axes).logabsdet - self.deviations.log().sum()
        return prior(z) + _student(noise, self.degrees) + logdet


def _student(white: Tensor, degrees: Tensor) -> Tensor:
    """The log-density `(n,)` of the multivariate t whose covariance is the identity."""
    d = white.shape[1]
    peak = ((degrees + d) / 2).lgamma() - (degrees / 2).lgamma()
    decay = (degrees + d) / 2 * (white.square().sum(1) / (degrees - 2)).log1p()
    return peak - d / 2 * (math.pi * (degrees - 2)).log() - decay
