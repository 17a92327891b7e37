"""The start of an OCT flow: the best of several quick fits of a Möbius map and a matrix.

This small class has few local optima, and each can be reached in a tenth of a second. A general
network that starts from the best of them only has to bend a little further.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.stats import ortho_group
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from nica_lightning.flow.contrast import oct_contrast
from nica_lightning.flow.density import Density
from nica_lightning.flow.networks.conformal import MoebiusHead
from nica_lightning.priors import Prior
from nica_lightning.search.linear import fastica
from nica_lightning.search.optimisers.lbfgs import minimise
from nica_lightning.search.ranks import Ranks

_SEARCH_ROWS, _POLISH_ROWS, _RANDOM_STARTS = 1500, 10_000, 4
_LARGEST_EXPONENT, _TAIL = 12.0, 20.0


def start(
    density: Density, x: Tensor, weight: float, curved: bool, rng: np.random.Generator
) -> None:
    """Set a new density's network and prior from the network's inputs `x`, `(n, d)`."""
    network = density.network
    conformal = "matrix" not in network.starts
    weight = math.inf if conformal else weight
    x = x[rng.permutation(len(x))[:_POLISH_ROWS]].double()
    few = x[: max(_SEARCH_ROWS, 40 * x.shape[1])]

    candidates = [_Candidate(matrix, curved).to(x) for matrix in _matrices(few, rng)]
    for candidate in candidates:
        # A heavy penalty from the first step would pin each start to where it began.
        candidate.fit(few, min(weight, 1.0), steps=40)
    with torch.no_grad():
        best = min(
            candidates, key=lambda c: float(c.loss(x, min(weight, 1.0)).nan_to_num(math.inf))
        )
    best.fit(x, 10.0 if conformal else min(weight, 1.0), steps=40)

    with torch.no_grad():
        head = best.head
        sources = best.head(x)[0]
    scale, shift = _fit_prior(density.prior, sources[: len(few) * 3].to(density.dtype))
    with torch.no_grad():
        matrix = scale[:, None] * head.matrix
        bias = scale * head.bias + shift
        network.start_at(head.bend, matrix, bias)


class _Candidate(torch.nn.Module):
    """A Möbius head whose sources have the density `exp(-|u/1.7|^β)`, each with its own `β`.

    That one number spans Laplace to nearly uniform, so it is quick to fit.
    """

    def __init__(self, matrix: Tensor, curved: bool) -> None:
        super().__init__()
        zero = matrix.new_zeros(len(matrix))
        self.head = MoebiusHead(len(matrix), orthogonal=False).to(matrix)
        self.head.start_at(zero, matrix, zero)
        self.head.bend_change.requires_grad_(curved and len(matrix) > 1)
        self.shape = torch.nn.Parameter(zero - 1.5)

    def loss(self, x: Tensor, weight: float) -> Tensor:
        u, logdet = self.head(x)
        exponent = 1 + (_LARGEST_EXPONENT - 1) * self.shape.sigmoid()
        log_power = exponent / 2 * ((u / 1.7).square() + 1e-3).log()
        # Far out the cost grows as a logarithm, so that a few spikes do not decide the fit.
        cost = _TAIL * F.softplus(log_power - math.log(_TAIL))
        loss = (cost.sum(1) - logdet).mean() + torch.lgamma(1 + 1 / exponent).sum()
        # A Möbius map keeps angles, so the contrast is that of the matrix alone.
        return loss + weight * oct_contrast(self.head.matrix)

    def fit(self, x: Tensor, weight: float, steps: int) -> None:
        learned = [p for p in self.parameters() if p.requires_grad]
        _minimise(lambda: self.loss(x, weight), learned, steps)


def _matrices(x: Tensor, rng: np.random.Generator) -> list[Tensor]:
    """Unmixing matrices to start from: principal axes, FastICA's, and random rotations."""
    # Second moments of the central rows, since spikes would own those of all.
    size = (x - x.quantile(0.5, dim=0, interpolation="lower")).norm(dim=1)
    central = x[size <= 10 * size.quantile(0.9)]
    variances, axes = torch.linalg.eigh(torch.atleast_2d(central.T.cov()))
    white = axes.T / (variances.clamp_min(0) + 1e-12 * x.var(0).mean() + 1e-30).sqrt()[:, None]
    if x.shape[1] == 1:
        return [white]
    rotations = x.new_tensor(ortho_group.rvs(x.shape[1], 1 + _RANDOM_STARTS, random_state=rng))
    rotations[0] = fastica((central - central.mean(0)) @ white.T, rotations[0])
    return [white, *(rotations @ white)]


def _fit_prior(prior: Prior, u: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the prior's parameters to sources `u`; give the signed scale and shift that suit it."""

    def log_prob(v: Tensor) -> Tensor:
        s, log_slope = prior.to_support(v)
        return (prior.log_prob(s) + log_slope).mean(0)

    with torch.no_grad():
        sign = torch.where(log_prob(-u) > log_prob(u), -1.0, 1.0).to(u)
    log_scale, shift = (torch.nn.Parameter(torch.zeros_like(sign)) for _ in range(2))
    learned = [p for p in prior.parameters() if p.requires_grad] or [log_scale, shift]
    _minimise(
        lambda: -(log_prob(u * sign * log_scale.exp() + shift) + log_scale).sum(), learned, 30
    )
    return (sign * log_scale.exp()).detach(), shift.detach()


def _minimise(loss: Callable[[], Tensor], parameters: list[torch.nn.Parameter], steps: int) -> None:
    def objective(theta: Tensor) -> tuple[Tensor, Tensor]:
        vector_to_parameters(theta, parameters)
        value = loss()
        gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
        return value.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    theta = parameters_to_vector(parameters).detach()
    theta, _ = minimise(objective, theta, Ranks(), steps, tolerance=1e-4)
    with torch.no_grad():
        for parameter, part in zip(
            parameters, theta.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.data = part.view_as(parameter).clone()
