"""What a trained VAE's latents hold: the directions worth unmixing, or a collapse to the prior."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning.fitted.vae.model import FittedVAE
from nica_lightning.models.refinement import (
    Subspace,
    given_subspace,
    informative_axes,
    informative_subspace,
)
from nica_lightning.observations import Data, thinned

MOST_REFINED_IMAGES = 20_000
"""For the second step: as many rows as a flow's search uses."""
_JUDGED_IMAGES = 512
"""Enough to tell a direction with some signal from one with none."""
_FEW_IN_USE, _LITTLE_EXPLAINED = 0.25, 0.5
"""Latents have collapsed if fewer than this share are in use, and yet the reconstructions explain
less than this share of the variance. Either alone may be right for the data."""


def to_unmix(vae: FittedVAE, data: Data) -> tuple[np.ndarray, Subspace] | None:
    """Training images' latents `(n, views, k)`, and the part of them for the second step."""
    views, noise = _moments(vae, data, MOST_REFINED_IMAGES)
    if len(views) < 2 or not _finite(views, noise):
        return None
    latents = views.reshape(-1, views.shape[-1])
    if vae.given:
        return views, given_subspace(latents, noise, vae.given)

    def salient(z: Tensor) -> Tensor:
        return vae.observed.salient(vae.net.decode(z.float()))

    effect = partial(vae.in_chunks, salient) if vae.focus else None
    return views, informative_subspace(latents, noise, vae.max_refined, effect)


def usage(vae: FittedVAE, data: Data) -> dict[str, Any]:
    """For the summary: `active_latents`, and the warning `collapsed` if they are too few."""
    (views, noise) = _moments(vae, data, _JUDGED_IMAGES)
    k = vae.inferred
    active = informative_axes(views.reshape(-1, k), noise)[1] if _finite(views, noise) else 0
    active = max(active, vae.refinement.active if vae.refinement else 0)
    if active and (active >= _FEW_IN_USE * k or _explained(vae, data) >= _LITTLE_EXPLAINED):
        return {"active_latents": active}
    warning = (
        f"The latents have collapsed: {active} of {k} carry information, and the "
        "reconstructions are little better than the mean image. Lower --model.kl_weight or "
        "--model.lr, or train for longer."
    )
    return {"active_latents": active, "collapsed": warning}


def _moments(vae: FittedVAE, data: Data, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Training images' latents `(n, views, k)`, and each latent's mean posterior variance."""

    def moments(x: Tensor) -> Tensor:
        views = [vae.posterior(view) for view in vae.observed.views(x)]
        return torch.stack([torch.stack([q.median, q.variance]) for q in views], 2).movedim(0, 1)

    values = data.observations.values
    rows = thinned(data.rows["train"], most)
    latents, variances = vae.in_chunks(moments, values, rows).astype(np.float64).swapaxes(0, 1)
    if vae.pretrained:
        given = vae.in_chunks(vae.pretrained, values, rows)
        latents = np.concatenate([given[:, None], latents], axis=2)
    return latents, np.r_[np.zeros(vae.given), variances.mean((0, 1))]


def _explained(vae: FittedVAE, data: Data) -> float:
    """The share of the variance of some training images that their reconstructions hold."""
    rows = np.array(data.observations.values[thinned(data.rows["train"], vae.chunk_rows)])
    x = torch.from_numpy(rows).to(vae.device)
    target = vae.observed.scaled(x)
    decoded = vae.net.decode(vae.latents(x))
    return 1 - float((decoded - target).square().mean() / target.var(0, correction=0).mean())


def _finite(*arrays: np.ndarray) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
