"""The Laplacian pyramid and the image loss that is built on it."""

import math

from torch import Tensor
from torch.nn import functional as F

# An error of this size, in pixels that span [-1, 1], has a predicted log-scale of zero.
TYPICAL_ERROR = 0.05
_COARSEST_SIDE = 8


def pyramid_depth(height: int, width: int) -> int:
    """The number of levels whose coarsest is about 8 pixels on its shorter side."""
    return 1 + max(0, round(math.log2(min(height, width) / _COARSEST_SIDE)))


def laplacian_pyramid(x: Tensor, levels: int) -> list[Tensor]:
    """`(b, C, H, W)` as band-pass levels, finest first. The last is the low-pass remainder."""
    bands = []
    for _ in range(levels - 1):
        coarse = F.avg_pool2d(x, 2, ceil_mode=True)
        bands.append(x - _enlarge(coarse, x))
        x = coarse
    return [*bands, x]


def collapse(pyramid: list[Tensor]) -> Tensor:
    """The inverse of `laplacian_pyramid`."""
    x = pyramid[-1]
    for band in reversed(pyramid[:-1]):
        x = band + _enlarge(x, band)
    return x


def pyramid_loss(
    error: Tensor, levels: int, ratio: float = 1.0, log_scales: Tensor | None = None
) -> Tensor:
    """`Σⱼ wⱼ mean|Lⱼ(error)|` for each image, `(b,)`, with `wⱼ ∝ ratioʲ` and `Σⱼ wⱼ = 1`.

    Level 0 is the finest. Level `j` has `4⁻ʲ` of the pixels, so `ratio=1` is the paper's
    `Σⱼ 4ʲ ‖Lⱼ(x) - Lⱼ(x')‖₁`, divided by the numbers of pixels and levels.

    With coarse maps `log_scales`, `(b, levels, h, w)`, `|L|` becomes `|L| exp(-t) + σ t`, where
    `σ` is `TYPICAL_ERROR`. Up to a constant, that is `σ` times the negative log-likelihood of
    Laplace noise of scale `σ exp(t)`: where a model expects to be wrong, its errors count less.
    """
    terms = []
    for j, band in enumerate(laplacian_pyramid(error, levels)):
        size = band.abs()
        if log_scales is not None:
            t = log_scales[:, j : j + 1]
            grid = [min(size.shape[axis], t.shape[axis]) for axis in (2, 3)]
            size, t = _shrink(size.mean(1, keepdim=True), grid), _shrink(t, grid)
            size = size * (-t).exp() + TYPICAL_ERROR * t
        terms.append(ratio**j * size.mean((1, 2, 3)))
    return sum(terms[1:], terms[0]) / sum(ratio**j for j in range(levels))


def _enlarge(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")


def _shrink(x: Tensor, grid: list[int]) -> Tensor:
    return x if list(x.shape[2:]) == grid else F.adaptive_avg_pool2d(x, (grid[0], grid[1]))
