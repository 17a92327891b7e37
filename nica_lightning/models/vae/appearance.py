"""What matters in an aligned subject's look, by which a second step chooses among directions.

Most of the variance of pixels is lighting and pose. Local contrast by orientation, as in a
histogram of gradients (Dalal and Triggs, 2005), hardly changes with the first, and shows features.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from nica_lightning.fitted.vae.pyramid import centre_weights

_CELLS, _ORIENTATIONS = 16, 4
_LEAST_CONTRAST, _LEAST_LIGHT = 0.01, 0.1
"""Of white. Below these, a cell's logarithms would follow the noise."""
_COLOUR_SHARE = 0.5
"""The size of the pixels, and that of their hues, beside that of the contrasts."""


def cells(x: Tensor) -> Tensor:
    """Images `(b, C, H, W)` from 0 to 255 to a grid of contrasts, and then of mean colours.

    Each contrast is taken over four cells, and relative to those around it.
    """
    x = x.float() / 255
    down, across = torch.gradient(x.mean(1, keepdim=True), dim=(2, 3))
    angles = (math.pi * i / _ORIENTATIONS for i in range(_ORIENTATIONS))
    edges = [2 * (math.cos(angle) * across + math.sin(angle) * down).abs() for angle in angles]
    fine = F.adaptive_avg_pool2d(torch.cat(edges, 1), 2 * _CELLS)
    contrasts = (F.avg_pool2d(fine, 4, 2, 1) + _LEAST_CONTRAST).log()
    around = F.avg_pool2d(contrasts.mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
    return torch.cat([contrasts - around, F.adaptive_avg_pool2d(x, _CELLS)], 1)


def appearance(found: Tensor, focus: float) -> Tensor:
    """`(n, features)` from the `cells` of all images: centred, and weighted by a VAE's `focus`."""
    contrasts, colours = found.tensor_split([_ORIENTATIONS], dim=1)
    light = (colours + _LEAST_LIGHT).log()
    hues = light - light.mean(1, keepdim=True)
    weights = centre_weights(_CELLS, _CELLS, focus)

    def unit(part: Tensor) -> Tensor:
        return F.normalize(((part - part.mean(0)) * weights).flatten(), dim=0).view(len(part), -1)

    return torch.cat(
        [unit(contrasts), _COLOUR_SHARE * unit(hues), _COLOUR_SHARE * unit(colours)], 1
    )
