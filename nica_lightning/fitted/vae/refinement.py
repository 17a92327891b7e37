"""The map that a VAE's second step has found."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning.fitted.flow import FittedFlow

_MOST_DRIFT = 0.2
"""In any second moment of latents that were white. With more, they are unmixed from the start."""


class Refinement(nn.Module):
    """An invertible map of `(n, k)` latents: to `axes`, then through a flow on the first few."""

    centre: Tensor
    axes: Tensor
    spread: Tensor

    def __init__(self, centre: Tensor, axes: Tensor, spread: Tensor, flow: FittedFlow) -> None:
        super().__init__()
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
    def empty(cls, latents: int, structure: dict[str, Any]) -> "Refinement":
        """One whose flow has this structure, for weights to be copied into."""
        flow = FittedFlow()
        flow.build(structure)
        return cls(torch.zeros(latents), torch.eye(latents), torch.ones(latents), flow)

    def suits(self, latents: np.ndarray) -> bool:
        """Whether `latents`, `(n, k)`, are still nearly white along the axes of the flow."""
        white = ((torch.tensor(latents.copy()) - self.centre) @ self.axes / self.spread)[
            :, : self.active
        ]
        drift = white.T @ white / len(white) - torch.eye(self.active)
        return bool(drift.abs().max() < _MOST_DRIFT)

    def forward(self, z: Tensor) -> Tensor:
        u = (z.double() - self.centre) @ self.axes
        return torch.cat([self.flow.encode(u[:, : self.active]), u[:, self.active :]], dim=1)

    def inverse(self, s: Tensor) -> Tensor:
        u = torch.cat([self.flow.decode(s[:, : self.active]), s[:, self.active :].double()], dim=1)
        return torch.linalg.solve(self.axes, u, left=False) + self.centre

    def sample(self, n: int) -> Tensor:
        """Refined latents from the flow's prior. The rest are normal, of deviation `spread`."""
        first = self.flow.sample_latents(n)
        spread = self.spread[self.active :]
        return torch.cat([first, spread * torch.randn(n, len(spread)).to(spread)], dim=1)
