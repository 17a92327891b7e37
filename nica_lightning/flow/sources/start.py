"""Matching sources and a prior by their quantiles, for a start. Sources `u` are `(n, k)`."""

from typing import Any

import torch
from torch import Tensor

from nica_lightning.activations.learned import quantiles
from nica_lightning.priors import Prior
from nica_lightning.priors.quadrature import on_grid


def scale_and_shift(prior: Prior, u: Tensor, reshaped: bool) -> tuple[Tensor, Tensor]:
    """What takes the deciles of `u` near the prior's, or a Gaussian's if a map will follow.

    The scale is negative where that puts a source's long tail on the side of a skewed prior's.
    """
    levels = torch.tensor([0.1, 0.5, 0.9]).to(u)
    low, middle, high = quantiles(u, levels)
    wanted, shape = _prior_quantiles(prior, levels, u.shape[1])
    if reshaped:
        wanted = torch.special.ndtri(levels)[:, None]
    scale = (wanted[2] - wanted[0]) / (high - low).clamp_min(0.1 * u.std(0))
    skew = (shape[2] + shape[0] - 2 * shape[1]) / (shape[2] - shape[0])
    scale *= 1 - 2 * (skew * (high + low - 2 * middle).sign() < -0.01)
    return scale, wanted[1] - scale * middle


def reshape(layer: Any, prior: Prior, u: Tensor) -> None:
    """Make a learned map give `u` the quantiles of `prior`, before the map onto its support."""
    layer.match_quantiles(u, _prior_quantiles(prior, layer.levels, u.shape[1])[0])


def _prior_quantiles(prior: Prior, levels: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`(levels, k)` quantiles before the map onto the support and after, by quadrature."""
    columns = k if prior.state_dict() else 1  # Without parameters, all sources are alike.
    t = torch.linspace(-9, 9, 3601).to(levels)[:, None].expand(-1, columns)
    u, s, log_density = on_grid(prior, t)
    cdf = log_density.nan_to_num(-torch.inf).T.softmax(1).cumsum(1)
    index = torch.searchsorted(cdf, levels.repeat(columns, 1)).T.clamp_max(len(t) - 1)
    return u.gather(0, index).expand(-1, k), s.gather(0, index).expand(-1, k)
