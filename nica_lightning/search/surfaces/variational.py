"""Starting and training a curved surface. Rows are `(n, channels)`, in float32 on the CPU."""

import math

import torch
from torch import Generator, Tensor

from nica_lightning._support.randomness import LEAST_UNIFORM
from nica_lightning.activations.learned import quantiles
from nica_lightning.flow.surfaces.base import LogDensity
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.search import settings
from nica_lightning.search.linear import fastica, whitened
from nica_lightning.search.optimisers.soap import Soap

_GAUSSIAN_SIZE = math.sqrt(2 / math.pi)
"""The mean of `|s|` for a standard normal `s`. Laplace has 0.71, and uniform 0.87."""
_GAUSSIAN_CENTRE = 0.198
"""The width of its central 20% over that of its central 80%. Laplace has 0.14, and uniform 0.25."""
_ANCHOR_SLACK = 0.2
"""How far a latent may leave its anchor: a 25th of the box, and about a chart's own error."""


def rough_coordinates(x: Tensor, k: int, components: bool, swapped: bool = False) -> Tensor:
    """`k` principal components of `x`. Unless its channels are `components` already, each is first
    made Gaussian by its ranks, which undoes much of its distortion (Ziehe et al., 2003).

    If `swapped`, the next component takes the place of the last.
    """
    if not components:
        x = torch.special.ndtri((x.argsort(0).argsort(0) + 1) / (len(x) + 1))
    if swapped:
        return Plane.fitted(x, k + 1).encode(x)[:, [*range(k - 1), k]].float()
    return Plane.fitted(x, k).encode(x).float()


def unmixed(z: Tensor, random: Generator) -> Tensor:
    """FastICA's sources of `z`: of a few starts, those that are the least Gaussian."""
    white = whitened(z)[0]
    k = z.shape[1]
    starts = torch.randn(settings.SURFACE_STARTS, k, k, generator=random)
    found = (white @ fastica(white, start).T for start in starts)
    return max(found, key=lambda s: (s.abs().mean(0) - _GAUSSIAN_SIZE).square().sum())


def suits_laplace(sources: Tensor) -> bool:
    """Whether `sources` are, on average, more peaked than a Gaussian.

    If not, a Laplace prior would turn the latents away from them: a sum of two uniform sources
    is nearer to Laplace than either is. Their tails say little, since channels saturate.
    """
    low, below, above, high = quantiles(sources, torch.tensor([0.1, 0.4, 0.6, 0.9]))
    return bool(((above - below) / (high - low)).mean() < _GAUSSIAN_CENTRE)


@torch.enable_grad()
def train(
    surface: Curved,
    x: Tensor,
    steps: int,
    rate: float,
    random: Generator,
    anchors: Tensor | None = None,
    flow: LogDensity | None = None,
) -> None:
    """Maximise the ELBO on minibatches. The rate warms up, and falls over the second half.

    The ELBO hardly changes if the latents slide along the surface. `anchors`, `(n, k)`, hold them.
    """
    optimiser = Soap(surface.parameters())
    shape = (settings.SURFACE_BATCH, surface.sources)
    for step in range(steps):
        rows = torch.randint(len(x), shape[:1], generator=random)
        uniform = torch.rand(shape, generator=random).clamp_min(LEAST_UNIFORM)
        loss, latents = surface.loss(x[rows], uniform, flow)
        if anchors is not None:
            loss += ((latents - anchors[rows]) / _ANCHOR_SLACK).square().sum(1) / 2
        loss.mean().backward()
        optimiser.step(rate * min((step + 1) / settings.SURFACE_WARM_UP, 1, 2 - 2 * step / steps))
