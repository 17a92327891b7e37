"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

For a matrix with gradient `G`, running means `L` of `G Gᵀ` and `R` of `Gᵀ G` have the eigenvectors
`U` and `V`. Adam's step is taken for `Uᵀ G V`, and turned back. A small network that must fit to
a few percent gets there in a third of Adam's steps.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

_MOMENTUM, _MEMORY = 0.9, 0.98
"""Adam's β₁ and β₂. The second is short, since the bases turn."""
_REFRESH = 20
"""Steps between eigendecompositions, each of which costs as much as a step."""


class Soap:
    """Optimises those of `parameters` that get a gradient. Vectors take Adam's plain step."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        parameters = list(parameters)
        self.matrices = [_Matrix(each) for each in parameters if each.ndim == 2]
        # The vectors become views of one, since an operation on so few values is all overhead.
        self.vectors = [each for each in parameters if each.ndim == 1]
        self.values = parameters_to_vector(self.vectors).detach()
        vector_to_parameters(self.values, self.vectors)
        self.mean, self.square = torch.zeros_like(self.values), torch.zeros_like(self.values)
        self.steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Use the gradients, and clear them."""
        refresh = self.steps % _REFRESH == 0
        self.steps = self.steps + 1
        unbiased = rate * (1 - _MEMORY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        for matrix in self.matrices:
            matrix.step(unbiased, refresh)
        g = torch.cat([0 * each if each.grad is None else each.grad for each in self.vectors])
        self.mean.lerp_(g, 1 - _MOMENTUM)
        self.square.lerp_(g.square(), 1 - _MEMORY)
        self.values.addcdiv_(self.mean, self.square.sqrt().add_(1e-8), value=-unbiased)
        for each in self.vectors:
            each.grad = None


class _Matrix:
    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.mean = torch.zeros_like(weight)
        self.square = torch.zeros_like(weight)
        self.left, self.right = (weight.new_zeros(side, side) for side in weight.shape)

    def step(self, rate: float, refresh: bool) -> None:
        if (g := self.weight.grad) is None:
            return
        self.weight.grad = None
        self.left.addmm_(g, g.T, beta=_MEMORY)
        self.right.addmm_(g.T, g, beta=_MEMORY)
        if refresh:
            # In float32 the decomposition of a matrix of low rank can fail to converge.
            sides = (self.left.double(), self.right.double())
            self.u, self.v = (torch.linalg.eigh(side).eigenvectors.to(g) for side in sides)
        self.square.lerp_((self.u.T @ g @ self.v).square_(), 1 - _MEMORY)
        turned = self.u.T @ self.mean.lerp_(g, 1 - _MOMENTUM) @ self.v
        self.weight.addmm_(
            self.u @ turned.div_(self.square.sqrt().add_(1e-8)), self.v.T, alpha=-rate
        )
