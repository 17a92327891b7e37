"""Plain `DataLoader`s, as a stock Trainer is given them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, WeightedRandomSampler

from nica_lightning._support.errors import require
from nica_lightning.data.arrays import InMemory
from nica_lightning.fitted.model import WHITE
from nica_lightning.observations import Observations, thinned

_MOST_IMAGES = 20_000
"""All that a VAE's second step uses. Its training takes the loader's own batches."""
_GATHERED_ROWS = 256
_RANDOM = (RandomSampler, WeightedRandomSampler, DistributedSampler)


def as_batch(batch: Any) -> dict[str, Tensor]:
    """The models' dictionary, from a tensor, a tuple that starts with one, or a mapping with `x`.

    Tables become float64, and images uint8.
    """
    given = dict(batch) if isinstance(batch, Mapping) else {}
    x: Any = given.get("x", batch[0] if isinstance(batch, list | tuple) else batch)
    require(
        isinstance(x, Tensor) and x.ndim in (2, 4),
        "A batch must be a tensor of rows (n, m) or of images (n, C, H, W), a tuple that starts "
        "with one, or a dictionary with one under 'x'.",
    )
    if x.ndim == 2:
        x = x.double()
    elif x.is_floating_point():
        require(
            bool(x.min() >= 0 and x.max() <= 1),
            "Pixels must be uint8, or floats from 0 to 1. Leave out any Normalize.",
        )
        x = (x * WHITE).round().byte()
    return {"weight": torch.ones(()), **given, "x": x}


def gathered(trainer: Trainer, holdout: bool) -> InMemory:
    """The rows of the loaders that `trainer` is about to fit.

    A validation loader gives the validation rows. Without one, some are held out if `holdout`.
    """
    # Only these private sources give the loaders before the model is built.
    training = trainer.fit_loop._data_source.dataloader()
    validation = trainer.fit_loop.epoch_loop.val_loop._data_source
    values = _rows_of(training)
    split = None
    if values.ndim == 2 and validation.is_defined():
        count = len(values)
        values = np.concatenate([values, _rows_of(validation.dataloader())])
        split = {"train": np.arange(count), "val": np.arange(count, len(values))}
    batch_size = getattr(training, "batch_size", None) or _GATHERED_ROWS
    data = InMemory(Observations(values, split=split), batch_size, holdout, na_values=[])
    data.reduced = getattr(trainer.lightning_module, "reduces", False)
    data.setup()
    return data


def _rows_of(loader: Any) -> np.ndarray:
    """In the data set's own order, which may be that of time, however the loader shuffles."""
    require(isinstance(loader, DataLoader), "Give the Trainer one DataLoader for each purpose.")
    batches: Iterable[Any] = loader
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if sampler is not None and hasattr(sampler, "__len__"):
        places = range(len(loader.dataset)) if isinstance(sampler, _RANDOM) else set(sampler)
        chosen = sorted(map(int, places))
        if as_batch(loader.collate_fn([loader.dataset[chosen[0]]]))["x"].ndim > 2:
            chosen = thinned(chosen, _MOST_IMAGES)
        batches = DataLoader(
            loader.dataset,
            _GATHERED_ROWS,
            sampler=chosen,
            collate_fn=loader.collate_fn,
            num_workers=loader.num_workers,
        )
    return np.concatenate([as_batch(batch)["x"].detach().cpu().numpy() for batch in batches])
