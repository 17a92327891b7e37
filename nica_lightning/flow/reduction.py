"""What is left of the channels when there are fewer sources."""

import math

import torch
from torch import Tensor

from nica_lightning.flow.networks.dense import Dense
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Pass


class Reduction(Dense):
    """A dense layer whose first `kept` outputs go on. The others are standard normal noise."""

    def __init__(self, channels: int, kept: int) -> None:
        super().__init__(channels)
        self.kept = kept
        self.weight.requires_grad_(False)

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """Principal components of `x`. The kept ones are scaled alike, to keep their geometry."""
        variances, axes = torch.linalg.eigh(x.double().T.cov(correction=0))
        variances = variances.flip(0).clamp_min(1e-10)
        axes = axes.flip(1)
        variances[: self.kept] = variances[: self.kept].mean()
        matrix = axes.T / variances.sqrt()[:, None]
        self.weight.copy_(torch.cat([matrix, -matrix @ x.double().mean(0)[:, None]], dim=1))

    @torch.no_grad()
    def follow(self, x: Tensor) -> None:
        """Move to the plane of `x`. The kept outputs keep their mean and scale, and turn least."""
        x = x.to(self.weight)
        old = self.unmix(x)[0]
        scale = self.weight[: self.kept, :-1].norm()
        self.fit(x)
        left, _, right = torch.linalg.svd((old - old.mean(0)).T @ self.unmix(x)[0])
        kept = left @ right @ self.weight[: self.kept]
        kept *= scale / kept[:, :-1].norm()
        kept[:, -1] += old.mean(0)
        self.weight[: self.kept] = kept

    def unmix(self, x: Tensor, rows: Rows | None = None) -> tuple[Tensor, Tensor]:
        y, logdet = super().unmix(x)
        return y[:, : self.kept], logdet + _log_normal(y[:, self.kept :].T)

    def mix(self, y: Tensor, noisy: bool = False) -> Tensor:
        noise = y.new_zeros(len(y), len(self.weight) - self.kept)
        return self.inverse(torch.cat([y, noise.normal_() if noisy else noise], dim=1))

    def trace(self, weight: Tensor, x: Tensor, rows: Rows, scores: bool) -> Pass:
        """The noise `z` costs `‖z‖² / 2`, whose gradient is `z`."""
        whole = super().trace(weight, x, rows, scores)
        noise = whole.y[self.kept :]

        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            by_x, by_change = whole.backward(torch.cat([g, noise]))
            by_change[: self.kept] = 0  # The sources stay in the principal subspace.
            return by_x, by_change

        return Pass(whole.y[: self.kept], whole.logdet + _log_normal(noise), backward)


def _log_normal(noise: Tensor) -> Tensor:
    return -(noise.square() + math.log(2 * math.pi)).sum(0) / 2
