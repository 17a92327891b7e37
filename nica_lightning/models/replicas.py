"""Many flows trained by Adam at once, which costs far less than one after another."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from nica_lightning.flow.networks.stacked import StackedDensity
from nica_lightning.models.flow import Flow

# As torch's ReduceLROnPlateau, with the factor that a single flow uses.
_PATIENCE, _THRESHOLD, _FACTOR = 10, 1e-4, 0.5


class Replicas(LightningModule):
    """Trains prepared `flows`, each on its own `rows`, `(r, n, k)`. One step is one epoch.

    Each replica has its own order of rows, from its seed, and its own learning rate. One whose
    loss turns NaN goes back to its last good epoch and stays there.

    Attributes:
        diverged: `(r,)`, true for those that did.
    """

    rows: Tensor
    pace: Tensor
    diverged: Tensor
    lowest: Tensor
    stalled: Tensor

    def __init__(
        self, flows: Sequence[Flow], rows: Tensor, seeds: Sequence[int], batch_size: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.stacked = StackedDensity([flow.density for flow in flows]).float()
        self.lr = flows[0].lr
        self.plateau = flows[0].plateau
        self.batch_size = batch_size
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.register_buffer("rows", rows.float())
        self.register_buffer("pace", torch.ones(len(flows)))
        self.register_buffer("diverged", torch.zeros(len(flows), dtype=torch.bool))
        self.register_buffer("lowest", torch.full((len(flows),), torch.inf))
        self.register_buffer("stalled", torch.zeros(len(flows)))

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), lr=self.lr, fused=True)

    def train_dataloader(self) -> Any:
        return range(1)

    def training_step(self, *_: Any) -> None:
        (r, n, _k) = self.rows.shape
        adam = self.trainer.optimizers[0]
        order = torch.stack([torch.randperm(n, generator=g) for g in self.generators])
        shuffled = self.rows[torch.arange(r)[:, None], order].mT.contiguous()
        batches = shuffled.tensor_split(-(-n // self.batch_size), dim=2)
        weights = [parameter.data.view(r, -1) for parameter in self.parameters()]
        good = [weight.clone() for weight in weights]
        total = self.rows.new_zeros(r)
        slowed = bool((self.pace < 1).any())
        for x in batches:
            loss = self.stacked(x)
            adam.zero_grad()
            loss.sum().backward()
            before = [weight.clone() for weight in weights] if slowed else []
            adam.step()
            # Adam's step is proportional to its rate, so shortening it lowers a replica's rate.
            for weight, old in zip(weights, before, strict=False):
                weight.lerp_(old, 1 - self.pace[:, None])
            total += loss.detach() / len(batches)

        self.diverged |= ~(total + sum(weight.sum(1) for weight in weights)).isfinite()
        for weight, old in zip(weights, good, strict=True):
            weight[self.diverged] = old[self.diverged]
        if self.plateau:
            self._slow_the_stalled(total)

    def _slow_the_stalled(self, loss: Tensor) -> None:
        improved = loss + _THRESHOLD * loss.abs() < self.lowest
        self.lowest = torch.where(improved, loss, self.lowest)
        self.stalled = (self.stalled + 1) * ~improved
        over = self.stalled > _PATIENCE
        self.pace[over] *= _FACTOR
        self.stalled[over] = 0
