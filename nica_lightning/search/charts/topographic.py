"""A generative topographic map (Bishop, Svensén and Williams, 1998) that must fill its box.

    y = f(u) + noise,    u uniform on a grid in the unit box,    f a polynomial

Its E-step is balanced by Sinkhorn's iteration, so that every node gets an equal share of the rows.
The sources are then independent, and the box's corners are drawn to those of the data. The noise
is Gaussian with a full covariance.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nica_lightning.search.charts import box

_NODES = {1: 100, 2: 24, 3: 10}
"""Along each axis, by the number of sources: up to about as many nodes as there are rows."""
_START_SPREAD = 0.04
"""The deviation with which a start's point is shared among the nodes."""
_BALANCINGS = 3
"""Of each E-step. The nodes' weights are carried over, so a few are enough."""
_LEAST_LOG = -30.0
"""Below a row's nearest node. Smaller numbers would be denormal, and slow."""
_FLOOR = 1e-3
"""Added to the noise's variance, for views whose largest deviation is a few."""


class Map(NamedTuple):
    """The rows' mean positions `(n, k)`, and their mean log-likelihood but for a constant."""

    u: Tensor
    likelihood: float


def grid(k: int) -> Tensor:
    """The nodes, `(nodes, k)`."""
    axis = (torch.arange(_NODES[k]) + 0.5) / _NODES[k]
    return torch.cartesian_prod(*[axis] * k).view(-1, k)


def fitted(y: Tensor, start: Tensor, sizes: list[int]) -> Map:
    """From the ranks of `start`, with one EM step for each of these `sizes` of `cross_terms`."""
    k = start.shape[1]
    nodes = grid(k)
    distances = torch.cdist(box.ranks(start), nodes) / _START_SPREAD
    shares = _relative(-distances.square() / 2)[0]
    shares /= shares.sum(1, keepdim=True)
    bases = {size: box.basis(nodes, box.cross_terms(k, size)) for size in set(sizes)}
    node_weights = torch.ones(len(nodes))
    for size in sizes:
        centres, whiten = _maximise(y, shares, bases[size])
        kernel, peaks = _relative(-torch.cdist(y @ whiten, centres @ whiten).square_() / 2)
        for _ in range(_BALANCINGS):
            node_weights = 1 / ((1 / (kernel @ node_weights)) @ kernel)
            node_weights /= node_weights.log().mean().exp()
        totals = kernel @ node_weights
        shares = kernel.mul_(node_weights).div_(totals[:, None])
    likelihood = (peaks + totals.log()).mean() + whiten.diag().log().sum() - math.log(len(nodes))
    return Map(shares @ nodes, float(likelihood))


def _relative(log_kernel: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel `(n, nodes)` over each row's largest value, and the logarithms of those."""
    peaks = log_kernel.amax(1, keepdim=True)
    return log_kernel.sub_(peaks).clamp_min_(_LEAST_LOG).exp_(), peaks[:, 0]


def _maximise(y: Tensor, shares: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """The M-step: `f` at the nodes, and the triangular matrix that makes the noise white."""
    mass = shares.mean(0).double()
    sums = (shares.T @ y).double() / len(y)
    y, basis = y.double(), basis.double()
    gram = basis.T * mass @ basis + _FLOOR**2 * torch.eye(basis.shape[1])
    centres = basis @ torch.linalg.solve(gram, basis.T @ sums)
    covariance = y.T @ y / len(y) - sums.T @ centres + _FLOOR * torch.eye(y.shape[1])
    return centres.float(), torch.linalg.cholesky(covariance).inverse().T.float()
