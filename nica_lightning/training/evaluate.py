"""Using a checkpoint through Lightning's own loops, in which every rank sees every row."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from nica_lightning._support.errors import require
from nica_lightning.data.base import DataModule
from nica_lightning.fitted import checkpoint
from nica_lightning.fitted.run import from_checkpoint, source_names
from nica_lightning.training.notices import quiet_lightning
from nica_lightning.training.processes import process_group
from nica_lightning.training.signals import Signals
from nica_lightning.training.trainer import make_trainer


def evaluate(
    stage: str, contents: dict[str, Any], data: DataModule, **options: Any
) -> dict[str, float]:
    """Run `validate` or `test`, and return the figures on the first rank."""
    results = _run(stage, contents, data, options, verbose=False)
    if results is None:
        return {}
    require(
        bool(results and results[0]),
        f"This data has no rows to {stage} on. Set --data.holdout true, or give more rows.",
    )
    return dict(results[0])


def predict(contents: dict[str, Any], data: DataModule, **options: Any) -> pd.DataFrame | None:
    """The sources of every row in input order, on the first rank."""
    batches = _run("predict", contents, data, options, return_predictions=True)
    if batches is None:
        return None
    sources = torch.cat(batches).numpy()
    observations = data.observations
    rows = slice(len(sources))  # Fewer than all, under `limit_predict_batches`.
    if not observations.are_images:
        gappy = np.isnan(observations.values[rows]).any(1)
        if gappy.any():  # Their batches held draws, and not what the model expects.
            sources[gappy] = from_checkpoint(contents).transform(observations)[rows][gappy]
    labels = None if observations.labels is None else observations.labels[rows]
    return pd.DataFrame(sources, labels, source_names(sources.shape[1]))


def _run(
    stage: str, contents: dict[str, Any], data: DataModule, options: dict[str, Any], **given: Any
) -> Any:
    model = checkpoint.load_model(contents)
    data.fitted_columns = contents["nica"]["columns"]
    data.purpose = stage
    data.reduced = model.reduces
    data.settled = True
    with Signals().handled(), quiet_lightning():
        # A run's config may list a ModelCheckpoint, which writes nothing outside a fit.
        trainer = make_trainer([], data, **options | {"enable_checkpointing": True})
        with process_group(trainer):
            results = getattr(trainer, stage)(model, datamodule=data, **given)
    return (results or []) if trainer.is_global_zero else None
