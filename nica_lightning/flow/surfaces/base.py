"""The base class of surfaces."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

LogDensity = Callable[[Tensor], Tensor]
"""From coordinates `(n, k)` to their log-density `(n,)`."""

KINDS = ("linear", "post_nonlinear", "vae")
"""The name of a surface of each depth."""


class Surface(nn.Module):
    """`sources` coordinates for scaled rows of `channels` values, and the noise around them.

    Attributes:
        depth: What it counts for among a model's nonlinear blocks.
        exact: `log_prob` is the density, and not a lower bound on it.
        charted: The coordinates fill a box, and are sources with limits.
    """

    depth = 0
    exact = True
    charted = False

    def __init__(self, channels: int, sources: int) -> None:
        super().__init__()
        self.channels = channels
        self.sources = sources

    @property
    def layout(self) -> dict[str, Any]:
        """The plain values from which `build_surface` makes one that fits these weights."""
        return {"sources": self.sources, "depth": self.depth, "exact": self.exact}

    @property
    def kind(self) -> str:
        return "chart" if self.charted else KINDS[self.depth]

    @property
    def blur(self) -> Tensor:
        """The variance `(sources,)` of the draws around a row's coordinates in `log_prob`."""
        return torch.zeros(self.sources)

    def encode(self, x: Tensor) -> Tensor:
        """Rows `(n, channels)` to coordinates `(n, sources)`."""
        raise NotImplementedError

    def decode(self, z: Tensor, noisy: bool = False) -> Tensor:
        """Coordinates to rows, with fresh noise or without any."""
        raise NotImplementedError

    def log_prob(self, x: Tensor, prior: LogDensity, quick: bool = False) -> Tensor:
        """The log-density `(n,)` of rows whose coordinates have the density `prior`.

        A `quick` bound is looser.
        """
        raise NotImplementedError
