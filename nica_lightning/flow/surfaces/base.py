"""The base class of surfaces."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

LogDensity = Callable[[Tensor], Tensor]
"""From coordinates `(n, k)` to their log-density `(n,)`."""

KINDS = ("linear", "post_nonlinear", "vae")
"""The name of a surface of each depth."""


class Surface(nn.Module):
    """`sources` coordinates for scaled rows of `channels` values, and the noise around them.

    Attributes:
        name: Under which checkpoints know its class.
        depth: What it counts for among a model's nonlinear blocks.
        exact: `log_prob` is the density, and not a lower bound on it.
        charted: The coordinates fill a box, and are sources with limits.
    """

    name: ClassVar[str]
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
        return {"name": self.name, "sources": self.sources, "depth": self.depth}

    @property
    def kind(self) -> str:
        """What the summary calls it."""
        return self.name

    @classmethod
    def fitted(cls, x: Tensor, sources: int) -> Self:
        """For rows `(n, channels)` on the CPU. Only surfaces of a closed form have this."""
        raise NotImplementedError

    def moved_to(self, x: Tensor) -> "Surface":
        """Likewise: the surface of new rows, to which it gives nearly these coordinates."""
        raise NotImplementedError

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
