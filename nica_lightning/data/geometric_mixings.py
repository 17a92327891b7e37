"""Orthogonal coordinate transforms to mix sources with. Each maps `(n, d)` rows to `(n, d)`."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.stats import ortho_group
from torch import Tensor

Mixing = Callable[[Tensor], Tensor]


def moebius(d: int, rng: np.random.Generator) -> Mixing:
    """`Q (s - a) / ‖s - a‖²`, with `a` outside the sources' cube (Gresele et al., 2021)."""
    rotation = _rotation(d, rng)
    centre = rng.standard_normal(d)
    while (inside := np.abs(centre) <= 0.5).any():
        centre[inside] = rng.standard_normal(inside.sum())

    def mixing(s: Tensor) -> Tensor:
        offset = s - torch.from_numpy(centre)
        return offset / offset.square().sum(-1, keepdim=True) @ rotation

    return mixing


def polar(d: int, rng: np.random.Generator) -> Mixing:
    """Polar coordinates, then a random rotation: an OCT that is not conformal.

    The radius runs from 1 to 3, the azimuth over half a turn, and each further angle over the
    quarter turn around the equator.
    """
    rotation = _rotation(d, rng)

    def mixing(s: Tensor) -> Tensor:
        radius = 2 + 2 * s[:, :1]
        azimuth = math.pi * (s[:, 1:2] + 0.5)
        return from_polar(torch.cat([radius, azimuth, math.pi / 2 * (1 + s[:, 2:])], 1)) @ rotation

    return mixing


def conformal_pairs(d: int, rng: np.random.Generator) -> Mixing:
    """`(exp(cz) - 1) / c` on each pair of sources `z = s₁ + i s₂`, then a random rotation.

    Each pair has its own complex `c`, with `1 ≤ |c| ≤ 2`. An odd last source is left as it is.
    """
    rotation = _rotation(d, rng)
    pairs = d // 2
    c = torch.from_numpy(rng.uniform(1, 2, pairs) * np.exp(2j * np.pi * rng.random(pairs)))

    def mixing(s: Tensor) -> Tensor:
        z = torch.complex(s[:, 0 : 2 * pairs : 2], s[:, 1 : 2 * pairs : 2])
        w = torch.view_as_real((c * z).expm1() / c)
        return torch.cat([w.flatten(1), s[:, 2 * pairs :]], 1) @ rotation

    return mixing


def drift_polar(time: float) -> Mixing:
    """Equations 159 and 160 of Buchholz et al. (2022), for two standard normal sources."""

    def mixing(s: Tensor) -> Tensor:
        radius = s[:, 0] + time / 2 * (s[:, 0] + time).sin() + 3
        return from_polar(torch.stack([radius, (s[:, 1] + time) / 2], 1))

    return mixing


def drift_rotation(time: float, stretch: float) -> Mixing:
    """Their equation 161: `(stretch · s₁, s₂)`, turned clockwise by `time` radians."""
    cos = math.cos(time)
    sin = math.sin(time)
    matrix = torch.tensor([[stretch * cos, sin], [-stretch * sin, cos]], dtype=torch.float64)
    return lambda s: s @ matrix.T


def from_polar(coordinates: Tensor) -> Tensor:
    """Rows `(r, φ, θ₁, …)` to Cartesian ones: `(r sin φ, r cos φ)` in two dimensions."""
    radius, *angles = coordinates.split(1, dim=1)
    x = radius
    for angle in angles:
        x = torch.cat([x * angle.sin(), radius * angle.cos()], 1)
    return x


def _rotation(d: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(ortho_group.rvs(d, random_state=rng))
