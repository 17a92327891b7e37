"""Projection pursuit for sources whose tails look Gaussian, but which end at an edge.

A truncated Laplace source has nearly a Gaussian's kurtosis, so FastICA's contrast hardly sees it.
Its edges show as ripples in its characteristic function. The contrast here is

    J(y) = Σ_ω (mean cos ωy − exp(−ω²/2))² / 2 var_ω

which approximates negentropy as in Hyvärinen (1998). A high frequency shows a source only from
close by, so many starts first climb the lowest.
"""

import math

import torch
from torch import Generator, Tensor

_FREQUENCIES = (0.7, 2.0, 3.3)
"""In deviations. An edge at 2 deviations or so gives its largest ripple near the last."""
_STARTS, _STEPS = 128, 10
"""Steps with the lowest frequency, and again with all."""
_CHANCE, _CHANCE_BY_DIMENSION = 12.0, 2.0
"""`n J` for the best direction of Gaussian rows is about the first, plus the second for each."""
_SAME = 0.5
"""Two directions with a larger cosine have found the same source."""


def pursued(z: Tensor, random: Generator) -> Tensor | None:
    """A rotation of white `z`, `(n, k)`, with the sources found as its first rows; or `None`.

    Each round searches what the earlier ones left, which is easier for having fewer dimensions.
    """
    n, k = z.shape
    found = z.new_zeros(k, 0)
    axes = torch.eye(k).to(z)
    while (left := k - found.shape[1]) > 1:
        rest = axes[:, -left:]
        directions = torch.randn(left, _STARTS, generator=random).to(z)
        directions = torch.cat([directions, rest.T], 1)  # The present sources may be right.
        for frequencies in (_FREQUENCIES[:1], _FREQUENCIES):
            directions, contrasts = _climb(z @ rest, directions, frequencies)
        order = contrasts.argsort(descending=True)
        clear = order[n * contrasts[order] > _CHANCE + _CHANCE_BY_DIMENSION * left]
        if not len(clear):
            break
        found = torch.cat([found, rest @ _distinct(directions[:, clear])], 1)[:, :k]
        axes = torch.linalg.qr(found, mode="complete").Q
    return axes.T if found.shape[1] else None


def _climb(z: Tensor, w: Tensor, frequencies: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """FastICA's one-unit step for each column of `w`, at half its length; and their contrasts."""
    w = w / w.norm(dim=0)
    for _ in range(_STEPS):
        y = z @ w
        contrast = torch.zeros_like(w[0])
        update = torch.zeros_like(w)
        for omega in frequencies:
            gaussian = math.exp(-(omega**2) / 2)
            # Of `cos ωy` for a Gaussian, less the part that `y²` explains: whitening fixes that.
            variance = (1 - gaussian**2) ** 2 / 2 - (omega**2 * gaussian) ** 2 / 2
            mean = (omega * y).cos_().mean(0)
            weight = (mean - gaussian) / variance
            contrast += weight * (mean - gaussian) / 2
            update += weight * omega * (omega * mean * w - z.T @ (omega * y).sin_() / len(z))
        update = torch.nn.functional.normalize(update, dim=0)
        w = torch.nn.functional.normalize(w + update * (update * w).sum(0).sign(), dim=0)
    return w, contrast


def _distinct(directions: Tensor) -> Tensor:
    """Each column that is unlike all those kept before it."""
    kept = directions[:, :1]
    for direction in directions.T[1:]:
        if (direction @ kept).abs().max() < _SAME:
            kept = torch.column_stack([kept, direction])
    return kept
