"""A model as plain torch: all that using it needs, and nothing of its training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning._support.errors import NicaError, require
from nica_lightning.flow.theory import Theory
from nica_lightning.registry import Part

WHITE = 255
"""Pixels run from 0 to this."""


class FittedModel(Part, nn.Module):
    """A generative model with independent sources.

    `__init__` stores plain arguments, and `build` makes the networks. To load a checkpoint, `build`
    is given what `structure` returned, and the weights are then copied in.

    A subclass works in its own *latents* (`encode`, `decode`, `sample_latents`). Everyone else
    uses `to_sources`, `to_data` and `sample`, in which sources are ordered and signed.

    Attributes:
        continued: Its weights came from an earlier fit, whose order and sign it keeps.
        findings: Plain values that the fit found, for `summary`.
        reduces: It has been asked for fewer sources than columns, so the table may be wide.
        chunk_rows: How many rows go through the model at once outside training.
    """

    chunk_rows: int = 16384

    order: Tensor
    sign: Tensor
    median: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.built = False
        self.continued = False
        self.findings: dict[str, Any] = {}
        for name in ("order", "sign", "median"):
            self.register_buffer(name, torch.empty(0))

    @property
    def device(self) -> torch.device:
        return self.order.device

    @property
    def reduces(self) -> bool:
        return False

    # What a subclass defines

    def build(self, structure: dict[str, Any]) -> None:
        """Create the networks from plain values. `shape` is the shape of one row."""
        raise NotImplementedError

    def structure(self) -> dict[str, Any]:
        """The plain values from which `build` makes networks that fit the current weights."""
        raise NotImplementedError

    def encode(self, x: Tensor) -> Tensor:
        """Rows as the datamodule gives them to latents `(n, k)`."""
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        """Latents to rows in the data's units (0 to 255 for images); NaN if there is none."""
        raise NotImplementedError

    def sample_latents(self, n: int) -> Tensor:
        """`(n, k)` draws from the prior."""
        raise NicaError(f"Sampling needs {type(self).__name__} to define sample_latents(self, n).")

    def theory(self) -> Theory:
        """What theory promises for the model as it now is."""
        return Theory("no guarantee", "the model does not state one")

    def summary(self) -> dict[str, Any]:
        """Plain values for `summary.json`: what the fit chose and found."""
        return dict(self.findings)

    # What everyone else uses

    def forward(self, x: Tensor) -> Tensor:
        """The sources `(n, k)` of rows `(n, m)`, or of images `(n, C, H, W)`.

        As in torchvision, pixels are uint8, or floats from 0 to 1. Floats keep their type.
        """
        require(self.built, f"This {type(self).__name__} has not been fitted yet.")
        if not x.is_floating_point():
            return self.to_sources(x if x.ndim > 2 else x.double())
        return self.to_sources(x * WHITE if x.ndim > 2 else x.double()).to(x.dtype)

    def to_sources(self, x: Tensor) -> Tensor:
        """Rows to ordered and signed sources `(n, k)`."""
        return self.arranged(self.encode(x))

    def arranged(self, z: Tensor) -> Tensor:
        """Latents in the sources' order, and with their signs."""
        return z[:, self.order] * self.sign if len(self.order) else z

    def sources_of(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """`to_sources` of a data set's `values`, or of `values[rows]`."""
        return self.in_chunks(self.arranged, self.latents_of(values, rows))

    def latents_of(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The same for `encode`."""
        return self.in_chunks(self.encode, values, rows)

    def to_data(self, s: Tensor) -> Tensor:
        """The inverse of `to_sources`."""
        return self.decode((s * self.sign)[:, self.order.argsort()] if len(self.order) else s)

    def sample(self, n: int) -> Tensor:
        """`n` new rows."""
        return self.decode(self.sample_latents(n))

    @torch.no_grad()
    def in_chunks(
        self,
        function: Callable[[Tensor], Tensor],
        values: np.ndarray,
        rows: np.ndarray | None = None,
        size: int | None = None,
    ) -> np.ndarray:
        """`function` of `values`, or of `values[rows]`, without holding them in memory together."""
        rows = np.arange(len(values)) if rows is None else rows
        size = size or self.chunk_rows
        parts = []
        for start in range(0, max(len(rows), 1), size):
            chunk = torch.from_numpy(np.array(values[rows[start : start + size]]))
            parts.append(function(chunk.to(self.device)).cpu().numpy())
        return np.concatenate(parts)

    def restore(self, structure: dict[str, Any], weights: dict[str, Tensor]) -> None:
        """Become the model that gave this `structure()` and `state_dict()`."""
        device = self.device
        self.build(structure)
        self.built = True
        for name in ("order", "sign", "median"):
            setattr(self, name, weights[name].clone())
        self.load_state_dict(weights)
        self.to(device)
