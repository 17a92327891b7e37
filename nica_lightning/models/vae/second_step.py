"""Which form a VAE's second step takes, and, for few factors, whether it is better than none."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.linalg import block_diag
from torch import Tensor

from nica_lightning import registry
from nica_lightning.fitted.vae.model import FittedVAE
from nica_lightning.fitted.vae.refinement import Refinement
from nica_lightning.fitted.vae.unfolding import Unfolding, Waves
from nica_lightning.models.refinement import (
    Subspace,
    continued,
    given_subspace,
    informative_subspace,
    unmixed,
)
from nica_lightning.models.vae.chart import Chart, moments, slowest
from nica_lightning.models.vae.surface import Surface, surface_of
from nica_lightning.priors.smooth import Gaussian

_MOST_REPEATS, _DECIMALS = 5, 4
"""Of one image, whose latents vary by rounding with the batch that it is in."""
_EVEN = 0.62
"""Of `Surface.crowding`. Uniform factors give 0.2 to 0.55, and Laplace ones 0.7 and more."""
_FOLDED_CHART, _FOLDED_PLANE = 0.2, 0.05
"""The share of the latents' variance that coordinates may leave unexplained. A chart of Laplace
factors leaves 0.25 and more; a projection has no noise of its own, and leaves next to nothing."""


def second_step(
    vae: FittedVAE,
    views: np.ndarray,
    noise: np.ndarray,
    earlier: Refinement | None,
    effects: Callable[[], np.ndarray] | None = None,
) -> Refinement | None:
    """For training images' latents `(n, views, K)`, whose posteriors have the variances `noise`.

    `None` keeps the latents as they are. An `earlier` refinement goes on while it suits them, since
    a new one may find other sources. `effects` is as for `informative_subspace`.
    """
    prior = vae.arguments["prior"]
    views = _without_repeats(views)
    latents = views.reshape(-1, views.shape[-1])
    if earlier is not None and earlier.suits(latents):
        return continued(latents, earlier, vae.max_depth)
    unmix = partial(unmixed, views, prior=prior, max_depth=vae.max_depth)
    if vae.given:
        return unmix(given_subspace(latents, noise, vae.given))
    if isinstance(vae.prior, Gaussian):  # Any rotation fits as well, so a flow could only mix them.
        return None
    surface = surface_of(latents, noise, partial(_inner_products, vae))
    if surface is None or surface.k > vae.max_refined:
        return unmix(informative_subspace(latents, noise, vae.max_refined, effects))
    may_have_limits = prior == "auto" or registry.build("priors", prior).has_limits
    if may_have_limits and vae.max_depth != 0 and (unfolding := _unfolding(surface)):
        return unmix(surface.subspace, unfolding=unfolding, max_depth=0)
    return _by_flow(surface, informative_subspace(latents, noise, surface.width).unmixed, unmix)


def _without_repeats(views: np.ndarray) -> np.ndarray:
    """Blank frames, say, would count as a point of infinite density, which draws every fit."""
    kinds = np.unique(views[:, 0].round(_DECIMALS), axis=0, return_inverse=True)[1]
    return views[pd.Series(kinds).groupby(kinds).cumcount().to_numpy() < _MOST_REPEATS]


def _unfolding(surface: Surface) -> Unfolding | None:
    """The chart of sources with limits, if the images lie evenly and it covers their surface."""
    has_room = len(surface.subspace.axes) >= surface.width + surface.k
    if not has_room or surface.crowding() > _EVEN:
        return None
    unfolding = Unfolding(surface.width, surface.k)
    try:
        unfolding.coordinates = Chart(surface).coordinates()
    except (np.linalg.LinAlgError, torch.linalg.LinAlgError):  # Clusters have too few functions.
        return None
    u = unfolding.coordinates(surface.z)
    unfolding.surface.fit(u, surface.z)
    left = (surface.z - unfolding.surface(u)).var(0).mean()
    return unfolding if left < _FOLDED_CHART else None


def _by_flow(
    surface: Surface, strong: int, unmix: Callable[..., Refinement | None]
) -> Refinement | None:
    """A flow on `k` directions that determine all `strong` latents, if it has the lesser flaw.

    The directions are the strongest latents, or else those that change most slowly with the image.
    """
    z = surface.z
    k = surface.k
    centre, axes, _ = surface.subspace

    def flaw(refinement: Refinement) -> float:
        return surface.flaw(lambda points: refinement(surface.latents(points))[:, :k])

    if _determine(z[:, :k], z[:, :strong]):
        found = unmix(surface.subspace, flaw=flaw)
        return found if found and flaw(found) < surface.flaw(lambda z: z[:, :k]) else None
    turn = slowest(moments(z), moments(surface.steps.mT), surface.width)
    turn /= (z @ turn).std(0)
    if not _determine(z @ turn[:, :k], z[:, :strong]):
        return None
    turned = axes @ block_diag(turn.numpy(), np.eye(len(axes) - surface.width))
    return unmix(Subspace(centre, turned, k), flaw=flaw)


def _determine(u: Tensor, z: Tensor) -> bool:
    """Whether the standardised columns `z` are smooth functions of `u`."""
    function = Waves(u.shape[1], z.shape[1])
    function.fit(u, z)
    return bool((z - function(u)).var(0).max() < _FOLDED_PLANE)


def _inner_products(vae: FittedVAE, pairs: np.ndarray) -> np.ndarray:
    """`(n, k, k)`, among the differences between the images of pairs of latents `(n, k, 2, K)`."""

    def products(some: Tensor) -> Tensor:
        images = vae.net.decode(some.flatten(0, 2).float()).reshape(*some.shape[:3], -1)
        differences = images[:, :, 0] - images[:, :, 1]
        return differences @ differences.mT

    return vae.in_chunks(products, pairs, size=vae.chunk_rows // (2 * pairs.shape[1]))
