"""Sliding a chart along its surface, until each axis has an effect of its own.

A topographic map moves each row a little at a time, and stays where it is if the surface's corners
are blunt. Here whole regions move at once: `u = start + Φ W`, for smooth functions `Φ` of the rows.
Adam lowers the sum of four terms, of which the first three change when the box is turned:

- what an additive model of `u` leaves of the channels;
- what a model with few interactions leaves of the geodesic coordinates;
- `Σᵢ log mean √|uᵢ − uᵢ′|` over neighbours, which is low if they differ in one source at a time;
- how far `u` is from filling the box evenly, by the means of products of cosines.

The result is only a start. These terms bend a right chart a little, which the map then undoes.
"""

import torch
from torch import Tensor

from nica_lightning.search.charts import box

_STEPS, _RATE, _BETAS = 80, 0.015, (0.8, 0.95)
"""A face then moves by up to about its own length."""
_DEGREE, _CROSS = 8, 8
"""Of the additive model and of the test for evenness; and the size of the other model."""
_FLOOR = 0.01
"""On the regressions' variance. `u` is made from the rows, and could gain by copying one view."""
_NEIGHBOUR_WEIGHT, _ROUNDING = 8.0, 0.01
"""The neighbours' term then varies among starts as the regressions do; and its cusp's width."""
_EVENNESS = (10.0, 60.0)
"""The last term's weight at the first step and the last. Corners can only slide while it is low."""
_OUTSIDE = 10.0
"""Within that term, for the squared distance by which points leave the box."""


@torch.enable_grad()
def aligned(
    starts: Tensor, smooth: Tensor, channels: Tensor, geodesic: Tensor, neighbours: Tensor
) -> Tensor:
    """Each of the charts `starts`, `(charts, n, k)`, after sliding.

    Args:
        starts: Points that fill the box.
        smooth: `Φ`, `(n, functions)`.
        channels: A view of the rows, `(n, d)`.
        geodesic: Another.
        neighbours: Indices of rows, `(n, count)`.
    """
    charts, _, k = starts.shape
    weights = torch.zeros(charts, smooth.shape[1], k, requires_grad=True)
    optimiser = torch.optim.Adam([weights], _RATE, betas=_BETAS)
    models = [(channels, box.main_terms(k, _DEGREE)), (geodesic, box.cross_terms(k, _CROSS))]
    uneven = box.terms(k, lambda term: 0 < sum(term) <= _DEGREE + 4 - 2 * k, _DEGREE)
    first, last = _EVENNESS
    for step in range(_STEPS):
        progress = step / _STEPS
        free = starts + smooth @ weights
        u = free.clamp(0, 1)
        waves = box.cosines(u, _DEGREE)
        loss = _NEIGHBOUR_WEIGHT * _spread(u, neighbours)
        for view, terms in models:
            loss += box.misfit(torch.cat([box.products(waves, terms), u], -1), view, _FLOOR)
        unevenness = _unevenness(waves, uneven) + _OUTSIDE * (free - u).square().mean((1, 2))
        loss += first * (last / first) ** progress * unevenness
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 - 2 * progress)
        optimiser.zero_grad()
        loss.sum().backward()
        optimiser.step()
    return free.detach()


def _spread(u: Tensor, neighbours: Tensor) -> Tensor:
    by_row = u.transpose(0, 1).contiguous()
    steps = by_row.index_select(0, neighbours.flatten()).unflatten(0, neighbours.shape)
    sizes = ((steps - by_row[:, None]).square() + _ROUNDING**2).sqrt().sqrt()
    return sizes.mean((0, 1)).log().sum(1)


def _unevenness(waves: Tensor, terms: Tensor) -> Tensor:
    """Each term's squared mean over its frequency. One product of matrices gives all the means."""
    charts, n, k, size = waves.shape
    leading = torch.ones(charts, n, 1)
    for axis in range(k - 1):
        leading = (leading[..., None] * waves[:, :, axis, None]).flatten(2)
    means = (leading.mT @ waves[:, :, -1] / n).view(charts, *[size] * k)[:, *terms.T]
    return (means.square() / terms.float().norm(dim=1)).sum(1)
