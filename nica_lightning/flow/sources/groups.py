"""Sources that share their size in groups, as those of a heart or a market do."""

import math

import torch
from torch import Tensor, nn

from nica_lightning.flow.sources.start import reshape
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Step
from nica_lightning.priors.learned import Learned

_ROUNDING = 0.1
"""Sizes are `√(e² + this²)`, so that the loss is smooth."""
_FIRST_SHARE = 0.4
"""Of a source's scale, the part that the others give at the start."""


class Groups(Step):
    """`yᵢ = eᵢ / σᵢ` with `σᵢ = wᵢ₀ + Σⱼ wᵢⱼ |eⱼ|` over `j < i`, and positive `w`.

    A large `wᵢⱼ` puts two sources in one group, as in independent subspace analysis (Hyvärinen
    and Hoyer, 2000). The Jacobian is triangular, so any prior can follow. Row `i` of `weight`,
    `(k, 1 + k)`, holds source `i`'s `log w`.
    """

    def __init__(self, sources: int) -> None:
        super().__init__()
        weight = torch.full((sources, 1 + sources), math.log(_FIRST_SHARE / sources))
        weight[:, 0] = math.log(1 - _FIRST_SHARE)
        self.weight = nn.Parameter(weight)

    def evaluate(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        sizes = (x.square() + _ROUNDING**2).sqrt()
        ties = weight[..., 1:].exp().tril(-1)
        scale = weight[..., 0].exp() + (sizes[:, None] @ ties.mT)[:, 0]
        return x / scale, -scale.log()


@torch.no_grad()
def groups_for(rows: Rows) -> tuple[Groups, Learned]:
    """A start for sources on the CPU: their groups, and a prior with the shape of what is left."""
    groups = Groups(rows.x.shape[1])
    prior = Learned()
    prior.resize(rows.x.shape[1])
    reshape(prior.map, prior.base, groups.unmix(rows.x)[0])
    return groups, prior
