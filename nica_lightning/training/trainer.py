"""A Lightning Trainer with the settings that every model here relies on."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from nica_lightning.training.recorder import SafeCheckpointIO

DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}
"""Where this package's Trainer differs from Lightning's, unless the user says otherwise."""


def make_trainer(callbacks: list[Callback], /, **options: Any) -> Trainer:
    """A Trainer with `callbacks` before those in `options`."""
    options = DEFAULTS | options
    plugins = _listed(options.pop("plugins", None))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(SafeCheckpointIO())
    if options.get("accelerator", "auto") == "auto":
        # Apple's GPUs lack float64, which tables are read in.
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    alone = options["devices"] == 1 and options.get("num_nodes", 1) == 1
    if alone and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        # One device stays on its own, also inside a SLURM job or a finished DDP run.
        plugins.append(LightningEnvironment())
    options |= {
        "callbacks": callbacks + _listed(options.get("callbacks")),
        "plugins": plugins,
        "use_distributed_sampler": False,  # The datamodule shares out each batch itself.
        "enable_progress_bar": False,
    }
    return Trainer(**options)


@contextmanager
def hushed() -> Iterator[None]:
    """Without Lightning's notices and advice, which are about choices that are made here."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.|jsonargparse")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
