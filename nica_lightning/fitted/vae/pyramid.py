"""The Laplacian pyramid and the image loss that is built on it."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_COARSEST_SIDE = 8
_EDGE_WEIGHT = 0.05


def centre_weights(height: int, width: int, focus: float) -> Tensor:
    """`(H, W)` weights of mean 1: a Gaussian of deviation `focus` half-sides, over a low floor."""
    y = torch.linspace(-1, 1, height)[:, None]
    x = torch.linspace(-1, 1, width)
    weights = (-(x * x + y * y) / (2 * focus**2)).exp() + _EDGE_WEIGHT
    return weights / weights.mean()


def pyramid_depth(height: int, width: int) -> int:
    """The number of levels whose coarsest is about 8 pixels on its shorter side."""
    return 1 + max(0, round(math.log2(min(height, width) / _COARSEST_SIDE)))


def laplacian_pyramid(x: Tensor, levels: int) -> list[Tensor]:
    """`(b, C, H, W)` as band-pass levels, finest first. The last is the low-pass remainder."""
    bands = []
    for _ in range(levels - 1):
        coarse = F.avg_pool2d(x, 2, ceil_mode=True)
        # A subtraction would cost the backward pass a sweep at full size.
        bands.append(_enlarge(-coarse, x).add_(x))
        x = coarse
    return [*bands, x]


def pyramid_loss(error: Tensor, levels: int, ratio: float = 1.0) -> Tensor:
    """`Σⱼ wⱼ mean|Lⱼ(error)|` for each image, `(b,)`, with `wⱼ ∝ ratioʲ` and `Σⱼ wⱼ = 1`.

    Level 0 is the finest. Level `j` has `4⁻ʲ` of the pixels, so `ratio=1` is the paper's
    `Σⱼ 4ʲ ‖Lⱼ(x) - Lⱼ(x')‖₁`, divided by the numbers of pixels and levels.
    """
    bands = laplacian_pyramid(error, levels)
    terms = [
        ratio**j / band.shape[1:].numel() * band.abs().sum((1, 2, 3))
        for j, band in enumerate(bands)
    ]
    return sum(terms[1:], terms[0]) / sum(ratio**j for j in range(levels))


def _enlarge(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")
