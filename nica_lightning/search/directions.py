"""Finds the directions along which a fitted flow still has a nonlinearity to undo."""

import torch
from torch import Tensor

from nica_lightning.search import settings


def curved_directions(z: Tensor, g: Tensor, random: torch.Generator) -> tuple[Tensor, float]:
    """`(k, k)` independent unit rows `v` for which a move `z → z + u φ(v·z)` gains most.

    `z`, `(n, k)`, is white, and `g` is the gradient of each row's loss by it. Many random
    directions climb the statistic of `_score_test` at once, and the best distinct ones win.
    The mean statistic comes with them.
    """
    k = z.shape[1]
    g = g.nan_to_num(0.0, 0.0, 0.0)
    information = g.double().T @ g.double() / len(z)
    information.diagonal().mul_(1 + 1e-6).add_(1e-4)
    decorrelate = torch.linalg.cholesky(information).inverse().to(z)
    v = _unit(torch.randn(settings.DIRECTIONS_PER_SOURCE * k, k, generator=random).to(z))
    for _ in range(settings.DIRECTION_STEPS):
        with torch.enable_grad():
            statistic = _score_test(_unit(v.requires_grad_()), z, g, decorrelate)
            (ascent,) = torch.autograd.grad(statistic.log().sum(), v)
        ascent = ascent.nan_to_num()
        v = _unit(v.detach() + ascent / (4 + 2 * ascent.norm(dim=1, keepdim=True)))
    strength = _score_test(v, z, g, decorrelate).nan_to_num()

    chosen, outside = [], torch.eye(k).to(z)  # Projects away the span of those chosen.
    for _ in range(k):
        novelty = (v @ outside).square().sum(1)
        best = (strength * novelty).argmax()
        other = _unit(torch.randn(k, generator=random).to(z) @ outside)
        chosen.append(v[best] if novelty[best] > settings.LEAST_NOVELTY else other)
        new = _unit(chosen[-1] @ outside)
        outside = outside - torch.outer(new, new)
    return torch.stack(chosen), len(z) * float(strength.mean())


def _score_test(v: Tensor, z: Tensor, g: Tensor, decorrelate: Tensor) -> Tensor:
    """Rao's statistic `(m,)` for the move `z → z + Uᵀφ(v·z)` at `U = 0`, for each row of `v`.

    `φ` is three sigmoids, less their constant and linear parts, which dense layers have fitted.
    The move changes the loss by `g·Uᵀφ`, and the log-determinant by `φ′ᵀU v`, so that

        G = ∂loss/∂U = mean[φ gᵀ] − mean[φ′] vᵀ,      statistic = tr(cov(φ)⁻¹ G cov(g)⁻¹ Gᵀ),

    taking `φ` and `g` to be independent. `decorrelate` is `cov(g)` to the power −½.
    """
    n = len(z)
    along = (v @ z.T)[:, None]
    phi = (2 * along - torch.tensor([[-2.4], [0.0], [2.4]]).to(z)).sigmoid()
    slope = 2 * (phi * (1 - phi)).mean(-1, keepdim=True)
    linear = phi @ along.mT / n
    phi = phi - phi.mean(-1, keepdim=True) - linear * along
    gradient = (phi @ g / n - (slope - linear) * v[:, None]) @ decorrelate.T
    covariance = phi @ phi.mT / n + 1e-5 * torch.eye(3).to(z)
    return (gradient * torch.linalg.solve(covariance, gradient)).sum((1, 2))


def _unit(v: Tensor) -> Tensor:
    return v / v.norm(dim=-1, keepdim=True)
