"""Whole batches sliced from arrays, the same for any number of devices."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nica_lightning.observations import Observations


class Batches:
    """Batches of nearly equal size, at most `size` rows, of which this rank gets its share.

    Each batch is a dictionary:

    - `x`: the rows, float64 `(b, m)` or uint8 `(b, C, H, W)`;
    - `index`: their positions in the data set;
    - `weight`: the factor that makes DDP's mean of the ranks' mean losses the mean over rows;
    - `s`: the true sources, where they are known;
    - `common`: present if every rank gets this very batch.

    With a `seed`, the order is a function of the seed and the epoch alone, so a resumed run
    sees the batches that an unbroken one would. It sets `first` to the number that it has seen.

    `pinned` batches lie in page-locked memory, from which a GPU copies while the host goes on.
    """

    batch_sampler = None

    def __init__(
        self,
        observations: Observations,
        rows: np.ndarray,
        size: int,
        seed: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        pinned: bool = False,
    ) -> None:
        self.pinned = pinned
        self.observations = observations
        self.rows = rows
        self.size = size
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self.epoch = 0
        self.first = 0

    @property
    def sampler(self) -> "Batches":
        """Lightning announces each epoch to a loader's sampler."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        rows = self.rows
        if self.seed is not None:
            rows = np.random.default_rng([self.seed, self.epoch]).permutation(rows)
        for whole in np.array_split(rows, len(self))[self.first :] if len(rows) else []:
            index = whole[self.rank :: self.world_size]
            batch = {
                "x": torch.from_numpy(np.asarray(self.observations.values[index])),
                "index": torch.from_numpy(index.copy()),
                "weight": torch.tensor(len(index) * self.world_size / len(whole)),
            }
            if self.observations.sources is not None:
                batch["s"] = torch.from_numpy(self.observations.sources[index])
            if self.seed is None:
                batch["common"] = torch.tensor(True)
            yield {name: x.pin_memory() for name, x in batch.items()} if self.pinned else batch
