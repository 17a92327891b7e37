"""The search among charts: several starts are thinned to a few, aligned, and thinned to one.

Charts are fitted to the geodesic coordinates, and not to the channels. There a fold always costs,
whereas among the channels it can pay to follow one sensor's sharp peak.
"""

import math
from typing import TypedDict

import torch
from torch import Tensor

from nica_lightning.flow.contrast import column_contrast
from nica_lightning.search.charts import box, topographic
from nica_lightning.search.charts.aligning import aligned
from nica_lightning.search.charts.views import Views

MOST_SOURCES, MOST_ROWS = 3, 2000
"""A grid in more dimensions would be too coarse. More rows would hardly move a chart."""
_SIZES = {1: (6, 16), 2: (6, 16), 3: (4, 12)}
"""Of a map's polynomial, by the number of sources: stiff at first, and then 50 to 70 terms."""
_STIFF_STEPS, _STEPS = 4, 8
_ALIGNED, _KEPT = 4, 2
"""The best maps that are aligned; and those that also compete as they are, and turned by 45°."""
_AGREEMENT = 0.9
"""The rank correlation, on every axis, from which two charts count as the same solution."""
_MAIN_DEGREE, _GEODESIC_FLOOR, _RANKED_FLOOR = 10, 0.03, 0.1
"""Of the additive models. Without a floor on their noise, copying one column would decide."""
_CONTRAST_WEIGHT = 10.0
"""The contrast then varies among a rig's charts about half as much as each other term does."""
_PROBES, _STEP = 500, 1e-2
"""Rows at which a surface's slopes are taken, and the step of the difference."""
_FACE, _SLICES, _STIFF_SIZE = 0.01, 12, 8
"""`stretch` cuts the box into slices between these two ends, on a surface too stiff to ripple."""


class Chart(TypedDict):
    """Coordinates `(n, k)` that fill the unit box, and `stretch` of them."""

    u: Tensor
    stretch: float


def best_chart(x: Tensor, k: int, components: bool) -> Chart:
    """For rows `(n, channels)` in random order. `components` is as for `Views`."""
    views = Views(x, components)
    target = torch.cat(views.geodesics, 1)
    stiff, supple = _SIZES[k]
    starts = views.starts(k)
    starts += _diagonal(starts)
    sizes = [stiff] * _STIFF_STEPS + [supple] * _STEPS
    maps = [topographic.fitted(target, start, sizes) for start in starts]
    maps.sort(key=lambda each: -each.likelihood)
    best = [box.ranks(each.u) for each in maps[:_ALIGNED]]
    rounded = [torch.special.ndtri(0.05 + 0.9 * u) for u in best[:_KEPT]]
    loose = box.ranks(torch.stack(best + _diagonal(rounded)))
    slid = aligned(loose, views.smooth, views.ranked, views.geodesics[0], views.neighbours)
    finalists = [topographic.fitted(target, u, [supple] * _STEPS) for u in (*best[:_KEPT], *slid)]
    finalists.sort(key=lambda each: -_merit(each, views))
    u = consensus([box.ranks(each.u) for each in finalists])
    return Chart(u=u, stretch=stretch(box.ranks(u), views.plain))


def consensus(charts: list[Tensor]) -> Tensor:
    """The mean of the first of `charts` and those that agree with it. Their flaws differ."""
    first = charts[0] - 0.5
    k = first.shape[1]
    agreeing = []
    for u in charts:
        correlations = torch.cat([first, u], 1).T.corrcoef()[:k, k:]
        sizes, partners = correlations.abs().max(1)
        if sizes.min() > _AGREEMENT:
            agreeing.append((u[:, partners] - 0.5) * correlations[range(k), partners].sign())
    return torch.stack(agreeing).mean(0) + 0.5


def _diagonal(charts: list[Tensor]) -> list[Tensor]:
    """Those of two sources, turned by 45°. Blunt corners make the two ways hard to tell apart."""
    return [z @ box.rotation(torch.tensor(math.pi / 4)) for z in charts if z.shape[1] == 2]


def _merit(chart: topographic.Map, views: Views) -> float:
    """Its likelihood shows folds, but hardly changes when the box is turned. The other two do.

    They are the likelihood of additive models, and the OCT contrast of the surface's columns
    (Buchholz, Besserve and Schölkopf, 2022).
    """
    u = box.ranks(chart.u)
    k = u.shape[1]
    main = box.basis(u, box.main_terms(k, _MAIN_DEGREE))
    additive = -box.misfit(main, views.geodesics[0], _GEODESIC_FLOOR)
    additive -= box.misfit(main, views.ranked, _RANKED_FLOOR)
    terms = box.cross_terms(k, _SIZES[k][1])
    weights = box.regression(box.basis(u, terms), views.ranked)
    ahead, behind = (u[:_PROBES, None] + side * _STEP * torch.eye(k) for side in (1, -1))
    columns = (box.basis(ahead, terms) - box.basis(behind, terms)) @ weights
    contrast = column_contrast(columns).mean()
    return chart.likelihood + float(additive - _CONTRAST_WEIGHT * contrast)


def stretch(u: Tensor, y: Tensor) -> float:
    """How much thicker the box's outer slices are than its typical one, among the rows `y`.

    It is the median over the faces. Uniform sources have about 1, and sources without limits
    have 3 and more. Sensors that saturate lower that: to 1.8 for Laplace, and 1 for Gaussian ones.
    """
    k = u.shape[1]
    terms = box.cross_terms(k, _STIFF_SIZE)
    weights = box.regression(box.basis(u, terms), y)
    faces = []
    for axis in range(k):
        moved = u[:_PROBES].repeat(_SLICES + 1, 1, 1)
        moved[..., axis] = torch.linspace(_FACE, 1 - _FACE, _SLICES + 1)[:, None]
        thickness = (box.basis(moved, terms) @ weights).diff(dim=0).norm(dim=2).quantile(0.5, 1)
        faces.append(thickness[[0, -1]] / thickness.quantile(0.5))
    return float(torch.cat(faces).quantile(0.5))
