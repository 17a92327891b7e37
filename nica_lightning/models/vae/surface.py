"""The surface that a VAE's latents lie on, with the distances that its decoder gives it.

A VAE often spends more latents than there are factors, and bends them as it likes. How fast the
image changes along the surface does not depend on those choices.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import differential_entropy
from torch import Tensor

from nica_lightning.flow.contrast import oct_contrast
from nica_lightning.models.refinement import Subspace
from nica_lightning.observations import thinned
from nica_lightning.search.charts.graph import nearest

MOST_FACTORS, MOST_WIDTH = 6, 32
"""Thousands of images do not fill more dimensions; and more latents in use are not so few."""
FEWEST_ROWS, MOST_ROWS = 1000, 5000
"""Fewer show no tangents. Each row costs two decodings for each factor."""
_NEIGHBOURS, _TANGENT = 30, 0.38
"""A direction is tangent if so many neighbours spread along it by this share of their widest
spread. The last of five tangents has 0.5, and a bend 0.3 at most."""
_DECODED_STEP, _STEP = 0.2, 0.02
"""Of a latent's deviation. The first is long, to pass over the ripples of single pixels."""
_CONTRAST_WEIGHT = 0.5
"""Right sources can have a contrast of 0.3 more than the latents, and save 0.3 nats for it."""


@dataclass
class Surface:
    """Some images' latents in use, standardised.

    Attributes:
        subspace: What standardises all latents, and puts the `width` in use first.
        z: The rows, `(n, width)`.
        tangents: An orthonormal basis at each, `(n, width, k)`.
        steps: One that is orthonormal among the images instead.
    """

    subspace: Subspace
    z: Tensor
    tangents: Tensor
    steps: Tensor

    @property
    def width(self) -> int:
        return self.z.shape[1]

    @property
    def k(self) -> int:
        return self.steps.shape[2]

    def latents(self, z: Tensor) -> Tensor:
        """The VAE's own latents at points `(n, width)`."""
        return torch.from_numpy(_latents(self.subspace, z.numpy()))

    @torch.no_grad()
    def flaw(self, sources: Callable[[Tensor], Tensor]) -> float:
        """The mutual information of `k` functions of `z`, but for a constant, and their contrast.

        With `D` their gradients along `steps`, the first is `Σᵢ H(sᵢ) − E log |det D|`. The second
        is zero if they move the image in orthogonal ways (Gresele et al., 2021), which spurious
        solutions do not.
        """
        slopes = []
        for step in self.steps.unbind(2):
            size = _STEP / step.norm(dim=1, keepdim=True)
            slopes.append(
                (sources(self.z + size * step) - sources(self.z - size * step)) / size / 2
            )
        gradients = torch.stack(slopes, dim=2)
        entropy = differential_entropy(sources(self.z).numpy()).sum()
        logdet = gradients.slogdet().logabsdet
        return float(entropy + (_CONTRAST_WEIGHT * oct_contrast(gradients) - logdet).mean())

    def crowding(self) -> float:
        """How unevenly the images lie: the deviation of their log-density, over `√k`."""
        radii = nearest(self.z.numpy(), _NEIGHBOURS)[0][:, -1].clip(np.finfo(float).tiny)
        volumes = self.k * np.log(radii) - (self.tangents.mT @ self.steps).slogdet()[1].numpy()
        return float(volumes.std() / self.k**0.5)


def surface_of(
    latents: np.ndarray, noise: np.ndarray, squares: Callable[[np.ndarray], np.ndarray]
) -> Surface | None:
    """For `(n, K)` latents with the posterior variances `noise`; `None` unless factors are few.

    `squares` turns pairs of latents `(n, k, 2, K)` into the `(n, k, k)` inner products of the
    differences between their images.
    """
    ratios = latents.var(0) / noise
    width = int((ratios > 1).sum())
    if len(latents) < FEWEST_ROWS or not 1 < width <= MOST_WIDTH:
        return None
    centre = latents.mean(0)
    axes = np.diag((latents.var(0) + noise) ** -0.5)[:, np.argsort(-ratios)]
    every = (latents - centre) @ axes[:, :width]
    rows = thinned(np.arange(len(every)), MOST_ROWS)
    around = every[nearest(every, _NEIGHBOURS)[1][rows]]
    _, spreads, directions = np.linalg.svd(around - around.mean(1, keepdims=True), False)
    k = int((np.median(spreads, axis=0) > _TANGENT * np.median(spreads[:, 0])).sum())
    if not 1 < k <= MOST_FACTORS:
        return None
    subspace = Subspace(centre, axes, k)
    ends = every[rows, None, None] + _DECODED_STEP * directions[:, :k, None] * [[1], [-1]]
    metric = squares(_latents(subspace, ends)).astype(float) / (2 * _DECODED_STEP) ** 2
    sizes, turns = np.linalg.eigh(metric)
    if not sizes[:, 0].min() > 0:
        return None
    tangents = directions[:, :k].swapaxes(1, 2)
    steps = tangents @ turns / np.sqrt(sizes)[:, None]
    return Surface(subspace, *map(torch.tensor, (every[rows], tangents, steps)))


def _latents(subspace: Subspace, z: np.ndarray) -> np.ndarray:
    return z @ np.linalg.inv(subspace.axes)[: z.shape[-1]] + subspace.centre
