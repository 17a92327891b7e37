"""A general invertible network whose Jacobian has a closed form."""

import math

import torch
from torch import Tensor, nn

from nica_lightning.flow.networks.base import FlowNetwork
from nica_lightning.flow.networks.conformal import MoebiusHead
from nica_lightning.flow.theory import Theory, kink_theory
from nica_lightning.priors import Prior
from nica_lightning.registry import Spec

_LIPSCHITZ = 0.97
_MOST_ITERATIONS = 1200  # Enough for float64, even at the Lipschitz bound.
_JACOBIAN_VALUES = 2**21


def rows_at_once(channels: int) -> int:
    """How many rows' Jacobians fit in a fixed amount of memory."""
    return max(_JACOBIAN_VALUES // channels**2, 1)


class ResidualNetwork(FlowNetwork):
    """A Möbius transformation and a dense layer, then `depth` blocks `u + V sin(Wu + b)`.

    `‖V‖‖W‖ < 1`, so each block is invertible. The slope of a sine takes both signs, which gives
    twice the curvature that a tanh has under that bound. The blocks start as the identity.
    """

    default_depth = 3
    analytic = False  # It has a pole.
    keeps_geometry = True
    # A Möbius map curves all directions at once. Where the mixing curves only some, the best one
    # turns the sources far off, and a matrix alone is the better start.
    starts = ("moebius", "matrix")

    def __init__(self, channels: int, depth: int, activation: Spec) -> None:
        super().__init__(channels, depth, activation)
        units = max(32, 2 * channels)
        self.head = MoebiusHead(channels, orthogonal=False)
        self.inner = nn.Parameter(torch.randn(depth, units, channels) * 0.7 / channels**0.5)
        self.phase = nn.Parameter(torch.rand(depth, units) * 2 * math.pi)
        self.outer = nn.Parameter(torch.zeros(depth, units, channels))
        self.log_scale = nn.Parameter(torch.zeros(channels))
        self.shift = nn.Parameter(torch.zeros(channels))

    def _blocks(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """`W`, `b` and `Vᵀ` of each block."""
        outer = self.outer / self.outer.shape[1] ** 0.5
        bound = torch.linalg.svdvals(self.inner)[:, 0] * torch.linalg.svdvals(outer)[:, 0]
        outer = outer * (_LIPSCHITZ * (1 + bound**4) ** -0.25)[:, None, None]
        return list(zip(self.inner, self.phase, outer, strict=True))

    def with_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs `(n, d)`, the log-determinant `(n,)` and the Jacobian `(n, d, d)`."""
        u, jacobian = self.head.with_jacobian(x)
        for inner, phase, outer in self._blocks():
            angle = torch.addmm(phase, u, inner.T)
            u = torch.addmm(u, angle.sin(), outer)
            # V diag(cos) W for all rows, as one matrix product.
            change = angle.cos() @ (outer[:, :, None] * inner[:, None]).flatten(1)
            jacobian = torch.baddbmm(jacobian, change.view_as(jacobian), jacobian)
        scale = self.log_scale.exp()
        jacobian = jacobian * scale[:, None]
        return u * scale + self.shift, torch.linalg.slogdet(jacobian).logabsdet, jacobian

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_exporting():  # A number of parts would fix the size of a batch.
            return self.with_jacobian(x)[:2]
        parts = [self.with_jacobian(rows)[:2] for rows in x.split(rows_at_once(self.channels))]
        return torch.cat([u for u, _ in parts]), torch.cat([logdet for _, logdet in parts])

    def inverse(self, u: Tensor) -> Tensor:
        u = (u - self.shift) / self.log_scale.exp()
        for inner, phase, outer in reversed(self._blocks()):
            target = u
            tolerance = 16 * torch.finfo(u.dtype).eps * (1 + u.abs().sum(1, True))
            for _ in range(_MOST_ITERATIONS):
                before = u
                u = target - torch.addmm(phase, u, inner.T).sin() @ outer
                if not ((u - before).abs() > tolerance).any():
                    break
        return self.head.inverse(u)

    def start_at(self, bend: Tensor, matrix: Tensor, bias: Tensor) -> None:
        self.head.start_at(bend, matrix, bias)

    def theory(self, prior: Prior) -> Theory:
        return general_theory(prior)


def general_theory(prior: Prior) -> Theory:
    """For a network that can approach any smooth map, and is not analytic everywhere."""
    if prior.kinks == ():
        return Theory("not identifiable", "other nonlinear maps fit equally well and mix sources")
    return kink_theory(prior.kinks, prior.bounded, analytic=False)
