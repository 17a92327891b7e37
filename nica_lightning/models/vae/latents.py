"""What a trained VAE's latents hold: every image's code, or a collapse to the prior."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning._support.team import Team
from nica_lightning.fitted.vae.model import Encoded, FittedVAE
from nica_lightning.models.refinement import informative_axes
from nica_lightning.models.vae.appearance import appearance, cells
from nica_lightning.observations import Data, thinned

MOST_REFINED_IMAGES = 20_000
"""For the second step: as many rows as a flow's search uses."""
_MOST_LOOKED_AT = 8000
"""The covariances of so many images are known to about 0.01."""
_FEW_IN_USE, _LITTLE_EXPLAINED = 0.25, 0.5
"""Latents have collapsed if fewer than this share are in use, and yet the reconstructions explain
less than this share of the variance. Either alone may be right for the data."""


def encoded(vae: FittedVAE, data: Data, team: Team) -> Encoded:
    """Each member of the `team` encodes its share of the images, and all get the whole."""
    images = data.observations.values

    def moments(x: Tensor) -> Tensor:
        views = [vae.posterior(view) for view in vae.observed.views(x)]
        return torch.stack([torch.stack([q.median, q.variance]) for q in views], 2).movedim(0, 1)

    def shared(function: Any, rows: np.ndarray) -> np.ndarray:
        own = np.array_split(rows, team.size)[team.rank]
        parts = team.gather(vae.in_chunks(function, images, own) if len(own) else None)
        return np.concatenate([part for part in parts if part is not None])

    rows = thinned(data.rows["train"], MOST_REFINED_IMAGES)
    views, variances = shared(moments, rows).swapaxes(0, 1)
    latents = np.empty((len(images), vae.inferred), np.float32)
    latents[rows] = views[:, 0]
    if len(others := np.setdiff1d(np.arange(len(images)), rows)):
        latents[others] = shared(lambda x: vae.posterior(x).median, others)
    if vae.pretrained:
        given = shared(vae.pretrained, np.arange(len(images)))
        latents = np.hstack([given, latents])
        views = latents[rows, None]
    noise = np.r_[np.zeros(vae.given), variances.mean((0, 1), float)]
    return Encoded(images, latents, views.astype(float), noise)


def effects(vae: FittedVAE, data: Data, found: Encoded) -> np.ndarray:
    """The covariances `(k, features)` of the latents with the training images' `appearance`.

    An image and its mirror image count as one, so no direction is chosen for telling them apart.
    """
    assert vae.focus is not None
    some = thinned(np.arange(len(found.views)), _MOST_LOOKED_AT)
    rows = thinned(data.rows["train"], MOST_REFINED_IMAGES)[some]
    looks = appearance(torch.from_numpy(vae.in_chunks(cells, found.images, rows)), vae.focus)
    return found.views[some].mean(1).T @ looks.numpy()


def is_sound(found: Encoded) -> bool:
    """Whether these latents have a covariance."""
    return (
        len(found.views) > 1 and np.isfinite(found.views).all() and np.isfinite(found.noise).all()
    )


def usage(vae: FittedVAE, data: Data, found: Encoded) -> dict[str, Any]:
    """For the summary: `active_latents`, and the warning `collapsed` if they are too few."""
    if vae.refinement and vae.refinement.unfolding:
        return {"active_latents": vae.refinement.active}
    k = vae.inferred
    active = informative_axes(found.views.reshape(-1, k), found.noise)[1] if is_sound(found) else 0
    active = max(active, vae.refinement.active if vae.refinement else 0)
    if active and (active >= _FEW_IN_USE * k or _explained(vae, data) >= _LITTLE_EXPLAINED):
        return {"active_latents": active}
    warning = (
        f"The latents have collapsed: {active} of {k} carry information, and the "
        "reconstructions are little better than the mean image. Lower --model.kl_weight or "
        "--model.lr, or train for longer."
    )
    return {"active_latents": active, "collapsed": warning}


def _explained(vae: FittedVAE, data: Data) -> float:
    """The share of the variance of some training images that their reconstructions hold."""
    rows = np.array(data.observations.values[thinned(data.rows["train"], vae.chunk_rows)])
    x = torch.from_numpy(rows).to(vae.device)
    target = vae.observed.scaled(x)
    decoded = vae.net.decode(vae.latents(x))
    return 1 - float((decoded - target).square().mean() / target.var(0, correction=0).mean())
