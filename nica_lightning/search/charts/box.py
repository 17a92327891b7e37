"""Functions on the unit box. Points `u` are `(..., n, k)`, and a term is a degree for each axis."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from nica_lightning.search.linear import whitened

_DEPENDENCE_DEGREE = 4
_TURNS, _SWEEPS = 18, 3
"""Angles that are tried for a pair of axes, 5° apart; and rounds over the pairs."""
_SMOOTH_DEGREE = 4
"""Enough to follow a warp of the box or a low overtone, and too little to fit noise."""
_RIDGE = 1e-4


def ranks(z: Tensor) -> Tensor:
    """Each column's ranks, spread evenly over (0, 1)."""
    return (z.argsort(dim=-2, stable=True).argsort(-2) + 0.5).float() / z.shape[-2]


def terms(k: int, wanted: Callable[[tuple[int, ...]], bool], degree: int) -> Tensor:
    """`(terms, k)`: those up to `degree` on each axis that are `wanted`. The constant is first."""
    return torch.tensor(list(filter(wanted, itertools.product(range(degree + 1), repeat=k))))


def cross_terms(k: int, size: int) -> Tensor:
    """The hyperbolic cross `Π (jᵢ + 1) ≤ size`: fine detail along one axis, and little across."""
    return terms(k, lambda term: math.prod(j + 1 for j in term) <= size, size - 1)


def main_terms(k: int, degree: int) -> Tensor:
    """Those of one axis alone, which make an additive model."""
    return terms(k, lambda term: sum(term) == max(term), degree)


def polynomials(u: Tensor, degree: int) -> Tensor:
    """Legendre's of each axis, `(..., n, k, degree + 1)`, orthonormal on (0, 1)."""
    j = torch.arange(degree + 1)
    return torch.special.legendre_polynomial_p(2 * u[..., None] - 1, j) * (2 * j + 1).sqrt()


def cosines(u: Tensor, degree: int) -> Tensor:
    """The same with cosines, whose slopes stay small at the faces."""
    j = torch.arange(degree + 1)
    return (math.pi * u[..., None] * j).cos() * torch.where(j > 0, math.sqrt(2), 1.0)


def products(by_axis: Tensor, chosen: Tensor) -> Tensor:
    """`(..., n, terms)`: the `chosen` terms, from the `polynomials` or `cosines` of each axis."""
    factors = (by_axis[..., i, :].index_select(-1, j) for i, j in enumerate(chosen.T))
    return math.prod(factors)  # type: ignore[return-value]


def basis(u: Tensor, chosen: Tensor) -> Tensor:
    """The `chosen` products of polynomials at `u`."""
    return products(polynomials(u, int(chosen.max())), chosen)


def regression(features: Tensor, y: Tensor) -> Tensor:
    """The weights `(..., terms, d)` of `y`, `(n, d)`, on nearly orthonormal `features`."""
    gram = features.mT @ features / len(y) + _RIDGE * torch.eye(features.shape[-1])
    return torch.linalg.solve(gram, features.mT @ y / len(y))


def unexplained(y: Tensor, z: Tensor) -> Tensor:
    """The variance `(d,)` that polynomials of the ranks of `z` leave in each column of `y`."""
    chosen = terms(z.shape[1], lambda term: sum(term) <= _SMOOTH_DEGREE, _SMOOTH_DEGREE)
    features = basis(ranks(z), chosen)
    return (y - features @ regression(features, y)).var(0)


def misfit(features: Tensor, y: Tensor, floor: float) -> Tensor:
    """`½ log det(Σ + floor)` for what that regression leaves: its loss, in nats a row."""
    left = (y.T @ y - (features.mT @ y).mT @ regression(features, y)) / len(y)
    return (left + floor * torch.eye(y.shape[1])).logdet() / 2


def dependence(z: Tensor) -> Tensor:
    """The squared correlations between polynomials of the columns' ranks, each over its degree.

    What chance alone gives is subtracted, so that independent columns have about zero.
    """
    n, k = z.shape[-2:]
    joint = terms(k, lambda term: max(term) < sum(term) <= 6, _DEPENDENCE_DEGREE)
    if not len(joint):
        return torch.zeros(z.shape[:-2])
    means = basis(ranks(z), joint).mean(-2)
    return ((means.square() - 1 / n) / joint.sum(1)).sum(-1)


def rotation(angle: Tensor) -> Tensor:
    """`(..., 2, 2)` for angles `(...)`."""
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))


def turned(z: Tensor) -> Tensor:
    """`z`, `(n, k)`, whitened and turned in pairs to its least `dependence`."""
    z = whitened(z)[0]
    k = z.shape[1]
    turns = rotation(torch.arange(_TURNS) * math.pi / 2 / _TURNS)
    pairs = list(itertools.combinations(range(k), 2))
    for pair in pairs * min(len(pairs), _SWEEPS):
        options = z[:, pair] @ turns
        z[:, pair] = options[dependence(options).argmin()]
    return z
