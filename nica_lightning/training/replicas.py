"""Fitting one Adam recipe to many seeds or data sets at once."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from nica_lightning._support.errors import require, warn
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.data.base import DataModule
from nica_lightning.models.flow import Flow
from nica_lightning.models.replicas import Replicas
from nica_lightning.training.notices import quiet_lightning
from nica_lightning.training.trainer import make_trainer


def fit_replicas(
    flow: Flow, datasets: Sequence[DataModule], seeds: Sequence[int], **options: Any
) -> list[Flow]:
    """One fitted copy of `flow` for each pair of data set and seed, on one device.

    The data sets need equally many training rows. `options` go to Lightning's `Trainer`. A copy
    whose loss turned NaN keeps its last good weights, and has `diverged` in its `summary()`.
    """
    require(flow.automatic_optimization, "Replicas train by Adam. Give Flow(solver='adam').")
    require(len(datasets) == len(seeds) > 0, "Give one seed for each data set.")
    flows = []
    rows = []
    for data, seed in zip(datasets, seeds, strict=True):
        data.setup()
        flows.append(copy.deepcopy(flow))
        with seeded(seed), drawing():
            flows[-1].prepare(data)
        flows[-1].built = True
        rows.append(flows[-1].scaled(torch.tensor(data.filled.values[data.rows["train"]])))
    require(len({x.shape for x in rows}) == 1, "Replicas need data sets of one size.")

    replicas = Replicas(flows, torch.stack(rows), seeds, datasets[0].batch_size)
    options = {"max_epochs": flow.epochs, **options, "devices": 1, "enable_checkpointing": False}
    with quiet_lightning():
        make_trainer([], **options).fit(replicas)
    replicas.stacked.unstack([fitted.density for fitted in flows])
    for i, (fitted, data) in enumerate(zip(flows, datasets, strict=True)):
        fitted.finish(data)
        if replicas.diverged[i]:
            fitted.findings["diverged"] = True
            warn(f"Replica {i} (seed {seeds[i]}) diverged, and keeps its last good weights.")
    return flows
