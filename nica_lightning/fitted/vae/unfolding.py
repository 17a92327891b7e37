"""Coordinates on the surface that a VAE's latents lie on, where they outnumber its factors."""

from typing import Any

import torch
from torch import Tensor, nn

WAVES = 800
"""Enough to follow a surface of five dimensions."""
_PHASE_SPREAD = 1.2
"""The deviation of a typical wave's phase over standardised inputs, in radians."""
_RIDGE = 1e-6


class Waves(nn.Module):
    """`y = [x, cos(x Ω + φ)] W + b`: random Fourier features (Rahimi and Recht, 2007)."""

    frequencies: Tensor
    phases: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        drawn: dict[str, Any] = {
            "generator": torch.Generator().manual_seed(0),
            "dtype": torch.double,
        }
        lengths = _PHASE_SPREAD * (0.3 + 1.2 * torch.rand(WAVES, **drawn)) / inputs**0.5
        self.register_buffer("frequencies", lengths * torch.randn(inputs, WAVES, **drawn))
        self.register_buffer("phases", 2 * torch.pi * torch.rand(WAVES, **drawn))
        self.register_buffer("weight", torch.zeros(inputs + WAVES, outputs, dtype=torch.float64))
        self.register_buffer("bias", torch.zeros(outputs, dtype=torch.float64))

    def features(self, x: Tensor) -> Tensor:
        return torch.cat([x, (x @ self.frequencies + self.phases).cos()], dim=1)

    def slopes(self, x: Tensor, direction: Tensor) -> Tensor:
        """The derivatives of `features` at each row of `x`, along that row of `direction`."""
        sines = (x @ self.frequencies + self.phases).sin()
        return torch.cat([direction, -sines * (direction @ self.frequencies)], dim=1)

    def fit(self, x: Tensor, y: Tensor) -> None:
        """By ridge regression. Fewer rows get a higher ridge, so as not to be memorised."""
        features = self.features(x)
        mean = features.mean(0)
        centred = features - mean
        gram = centred.T @ centred + _RIDGE * WAVES**2 / len(x) ** 0.5 * torch.eye(len(mean))
        self.weight = torch.linalg.solve(gram, centred.T @ y)
        self.bias = y.mean(0) - mean @ self.weight

    def forward(self, x: Tensor) -> Tensor:
        return self.features(x) @ self.weight + self.bias


class Unfolding(nn.Module):
    """The first `width` latents `z` become `k` coordinates `u = f(z)`, and then `z − g(u)`.

    That residual makes the map exactly invertible. The last `k` latents give up their places to
    it, so they must be unused ones.
    """

    def __init__(self, width: int, k: int) -> None:
        super().__init__()
        self.width = width
        self.k = k
        self.coordinates = Waves(width, k)
        self.surface = Waves(k, width)

    def forward(self, latents: Tensor) -> Tensor:
        z = latents[:, : self.width]
        u = self.coordinates(z)
        return torch.cat([u, z - self.surface(u), latents[:, self.width : -self.k]], dim=1)

    def inverse(self, unfolded: Tensor) -> Tensor:
        u, residual, others = unfolded.tensor_split([self.k, self.k + self.width], dim=1)
        return torch.cat([self.surface(u) + residual, others, torch.zeros_like(u)], dim=1)
