"""Finds the directions along which a fitted flow still has a nonlinearity to undo."""

import torch
from torch import Tensor

_ROWS, _STEPS, _STARTS_PER_SOURCE = 4000, 12, 3


def bent_directions(z: Tensor, score: Tensor) -> Tensor:
    """`(k, k)` independent unit rows `v` for which a move `z → z + u φ(v·z)` gains most.

    `z`, `(n, k)`, is white, and `score` is the gradient of each row's loss with respect to it.
    Many random directions climb the score test's statistic at once; the best distinct ones win.
    """
    stride, k = len(z) // _ROWS + 1, z.shape[1]
    z, score = z[::stride], score[::stride]
    score = score.nan_to_num(0.0, 0.0, 0.0)
    information = score.double().T @ score.double() / len(z)
    information.diagonal().mul_(1 + 1e-6).add_(1e-4)
    decorrelate = torch.linalg.cholesky(information).inverse().to(z)
    v = _unit(torch.randn(_STARTS_PER_SOURCE * k, k).to(z))
    for _ in range(_STEPS):
        with torch.enable_grad():
            statistic = _statistic(_unit(v.requires_grad_()), z, score, decorrelate)
            (ascent,) = torch.autograd.grad(statistic.log().sum(), v)
        ascent = ascent.nan_to_num()
        v = _unit(v.detach() + ascent / (4 + 2 * ascent.norm(dim=1, keepdim=True)))
    strength = _statistic(v, z, score, decorrelate).nan_to_num()

    chosen, outside = [], torch.eye(k).to(z)  # Projects away the span of those chosen.
    for _ in range(k):
        novelty = (v @ outside).square().sum(1)
        best = (strength * novelty).argmax()
        chosen.append(v[best] if novelty[best] > 0.04 else _unit(torch.randn(k).to(z) @ outside))
        new = _unit(chosen[-1] @ outside)
        outside = outside - torch.outer(new, new)
    return torch.stack(chosen)


def _statistic(v: Tensor, z: Tensor, score: Tensor, decorrelate: Tensor) -> Tensor:
    """Rao's statistic `(m,)` for bends along each row of `v`, with `φ` made of three sigmoids."""
    n, along = len(z), (v @ z.T)[:, None]
    phi = (2 * along - torch.tensor([[-2.4], [0.0], [2.4]]).to(z)).sigmoid()
    slope = 2 * (phi * (1 - phi)).mean(-1, keepdim=True)
    # The dense layers have already fitted the constant and linear parts.
    linear = phi @ along.mT / n
    phi = phi - phi.mean(-1, keepdim=True) - linear * along
    gradient = (phi @ score / n - (slope - linear) * v[:, None]) @ decorrelate.T
    covariance = phi @ phi.mT / n + 1e-5 * torch.eye(3).to(z)
    return (gradient * torch.linalg.solve(covariance, gradient)).sum((1, 2))


def _unit(v: Tensor) -> Tensor:
    return v / v.norm(dim=-1, keepdim=True)
