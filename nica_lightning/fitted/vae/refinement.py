"""The map that a VAE's second step has found."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.vae.unfolding import Unfolding

_MOST_DRIFT = 0.2
"""In any second moment of latents that were white. With more, they are unmixed from the start."""


class Refinement(nn.Module):
    """An invertible map of `(n, k)` latents: to `axes`, then through a flow on the first few.

    An `unfolding` may come between the two.
    """

    centre: Tensor
    axes: Tensor
    spread: Tensor

    def __init__(
        self,
        centre: Tensor,
        axes: Tensor,
        spread: Tensor,
        flow: FittedFlow,
        unfolding: Unfolding | None = None,
    ) -> None:
        super().__init__()
        self.unfolding = unfolding
        self.register_buffer("centre", centre.double())
        self.register_buffer("axes", axes.double())
        self.register_buffer("spread", spread.double())
        self.flow = FittedFlow()
        self.active = flow.density.channels
        # The VAE orders the sources, so the flow's own order is left behind.
        self.flow.build(flow.structure())
        self.flow.scaling = flow.scaling
        self.flow.density = flow.density
        self.requires_grad_(False)

    @classmethod
    def empty(cls, latents: int, structure: dict[str, Any], width: int | None) -> "Refinement":
        """One to copy weights into: with a flow of this structure, after unfolding `width`."""
        flow = FittedFlow()
        flow.build(structure)
        unfolding = Unfolding(width, flow.density.channels) if width else None
        return cls(torch.zeros(latents), torch.eye(latents), torch.ones(latents), flow, unfolding)

    def suits(self, latents: np.ndarray) -> bool:
        """Whether `latents`, `(n, k)`, are still nearly white where they enter the flow."""
        if latents.shape[1] != len(self.centre):
            return False
        u = self.inputs(torch.tensor(latents.copy()))[:, : self.active] / self.spread[: self.active]
        drift = u.T @ u / len(u) - torch.eye(self.active)
        return bool(drift.abs().max() < _MOST_DRIFT)

    def inputs(self, z: Tensor) -> Tensor:
        """Latents as the flow takes them, followed by the others."""
        u = (z.double() - self.centre) @ self.axes
        return self.unfolding(u) if self.unfolding else u

    def forward(self, z: Tensor) -> Tensor:
        u = self.inputs(z)
        return torch.cat([self.flow.encode(u[:, : self.active]), u[:, self.active :]], dim=1)

    def inverse(self, s: Tensor) -> Tensor:
        u = torch.cat([self.flow.decode(s[:, : self.active]), s[:, self.active :].double()], dim=1)
        u = self.unfolding.inverse(u) if self.unfolding else u
        return torch.linalg.solve(self.axes, u, left=False) + self.centre

    def sample(self, n: int) -> Tensor:
        """Refined latents from the flow's prior. The rest are normal, of deviation `spread`."""
        first = self.flow.sample_latents(n)
        spread = self.spread[self.active :]
        return torch.cat([first, spread * torch.randn(n, len(spread)).to(spread)], dim=1)
