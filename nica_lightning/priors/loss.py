"""A prior's part of a solver's loss, and its derivatives."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nica_lightning.layers.kernels import base, priors
from nica_lightning.priors.base import Prior
from nica_lightning.priors.kinked import Laplace
from nica_lightning.priors.smooth import Logistic, StudentT

Loss = tuple[Tensor, Tensor, list[Tensor]]


def _laplace(prior: Laplace, u: Tensor, width: float, scores: bool) -> Loss:
    loss, g = priors.laplace(u, float(prior.loc), float(prior.scale), float(width))
    return loss.add_(len(u) * math.log(2 * prior.scale)), g, []


def _logistic(prior: Logistic, u: Tensor, width: float, scores: bool) -> Loss:
    loss, g = priors.logistic(u, float(prior.loc), float(prior.scale))
    return loss.add_(len(u) * math.log(4 * prior.scale)), g, []


def _student(prior: StudentT, u: Tensor, width: float, scores: bool) -> Loss:
    """The constant `log Γ(ν/2) − log Γ(ν/2 + ½) + log(πν) / 2` adds its own gradient by `log ν`."""
    df = prior.degrees(u).detach().expand(len(u))
    loss, g, by_df = priors.student(u, df, scores)
    loss -= prior.log_prob(u.new_zeros(len(u))).detach().sum()
    half = df.double()[:, None] / 2
    constant = (half * (half.digamma() - (half + 0.5).digamma()) + 0.5).to(u)
    by_df = by_df[:, None] + constant[:, None] * (1 if scores else u.shape[1])
    return loss, g, [by_df] if prior.df is None else []


# By exact class, since a subclass may have another density.
_KERNELS: dict[type, Callable[..., Loss]] = {
    Laplace: _laplace,
    Logistic: _logistic,
    StudentT: _student,
}


def prior_loss(prior: Prior, u: Tensor, width: float, scores: bool) -> Loss:
    """`−log ρ` of each row of `u`, `(k, n)`, after the map onto the support; and its gradients.

    Those are by `u`, and by each trainable parameter: summed, or with `scores` for each row,
    `(1, size, n)`. Kinks are rounded over `width`. Autograd serves any prior that has no kernel.
    """
    if type(prior) in _KERNELS and base.applies(u):
        return _KERNELS[type(prior)](prior, u, width, scores)
    learned = {name: p for name, p in prior.named_parameters() if p.requires_grad}
    with torch.enable_grad():
        u = u.detach().requires_grad_()
        s, log_slope = prior.to_support(u)
        loss = -(prior.rounded_log_prob(s.T, width).T + log_slope).sum(0)
        inputs = [u, *learned.values()]
        g, *gradients = torch.autograd.grad(loss.sum(), inputs, materialize_grads=True)
    if scores and learned:

        def row_loss(parameters: dict[str, Tensor], row: Tensor) -> Tensor:
            return -torch.func.functional_call(prior, parameters, row[None]).sum()

        given = {name: p.detach() for name, p in learned.items()}
        by_row = torch.func.vmap(torch.func.grad(row_loss), (None, 1))(given, s.detach())
        gradients = [score.reshape(u.shape[1], -1).T[None] for score in by_row.values()]
    return loss.detach(), g, gradients
