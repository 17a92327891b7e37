"""The precision matrix of each row's missing cells, given all other cells."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

MOST_CELLS = 64
"""In one block, whose cost is the cube of their number. A row with more has several blocks."""


class Blocks:
    """`Λ_MM = L Lᵀ` for the cells `M` that each row lacks.

    Args:
        missing: The mask `(n, m)`. Vectors over its cells are in the order of `x[missing]`.
        precision: From the columns `(b, size)` of some blocks to their `Λ_MM`, `(b, size, size)`.
    """

    def __init__(self, missing: Tensor, precision: Callable[[Tensor], Tensor]) -> None:
        self.rows, columns = missing.nonzero().T
        self.count = len(missing)
        counts = missing.sum(1)
        place = torch.arange(len(columns)) - (counts.cumsum(0) - counts)[self.rows]
        firsts = (place % MOST_CELLS == 0).nonzero()[:, 0]
        sizes = (counts[self.rows] - place)[firsts].clamp_max(MOST_CELLS)
        self.groups = []
        for size in sizes.unique().tolist():
            cells = firsts[sizes == size, None] + torch.arange(size)
            self.groups.append((cells, torch.linalg.cholesky(precision(columns[cells]))))

    def solve(self, b: Tensor) -> Tensor:
        """`Λ_MM⁻¹ b`, for `b` of `(cells,)`."""
        x = torch.empty_like(b)
        for cells, root in self.groups:
            x[cells] = torch.cholesky_solve(b[cells, None], root)[..., 0]
        return x

    def spread(self, normal: Tensor) -> Tensor:
        """`L⁻ᵀ ε`: standard normal `(cells, draws)` to draws with the covariance `Λ_MM⁻¹`."""
        x = torch.empty_like(normal)
        for cells, root in self.groups:
            x[cells] = torch.linalg.solve_triangular(root.mT, normal[cells], upper=True)
        return x

    def log_density(
        self, normal: Tensor, units: Tensor | None = None, fixed: float = math.inf
    ) -> Tensor:
        """Of each row's part of `spread(normal)` times `units`, `(n, draws)`.

        A cell that is known to one part in `fixed` has no density, and is left out.
        """
        terms = -(normal.square() + math.log(math.tau)) / 2
        terms -= 0 if units is None else units.log()[:, None]
        for cells, root in self.groups:
            sharpness = root.diagonal(dim1=1, dim2=2)[..., None]
            terms[cells] = (terms[cells] + sharpness.log()) * (sharpness < fixed)
        return terms.new_zeros(self.count, normal.shape[1]).index_add(0, self.rows, terms)
