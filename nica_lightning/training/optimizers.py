"""`--optimizer` and `--lr_scheduler`, for a model whose parameters exist only once it is built."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch.cli import ReduceLROnPlateau, instantiate_class

from nica_lightning._support.errors import require
from nica_lightning.models.base import Model

_MAKERS = {"optimizer": "make_optimizer", "lr_scheduler": "make_scheduler"}


def use_optimizers(model: Model, config: dict[str, Any]) -> None:
    """Give `model` the `optimizer` and the `lr_scheduler` that `config` names, if any."""
    for key, attribute in _MAKERS.items():
        if config.get(key):
            require(
                model.takes_optimizer,
                f"--{key} is for a VAE, or a flow with --model.solver adam. This model would "
                "ignore it, so leave it out.",
            )
            setattr(model, attribute, partial(instantiate_class, init=config[key]))


def require_torchs_own(config: dict[str, Any]) -> None:
    """For a `config` that the user has not chosen to run, and so must import nothing."""
    kinds = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    found = [*vars(torch.optim).values(), *vars(torch.optim.lr_scheduler).values()]
    classes = [each for each in found if isinstance(each, type) and issubclass(each, kinds)]
    paths = {f"{each.__module__}.{each.__name__}" for each in [*classes, ReduceLROnPlateau]}
    paths |= {f"torch.optim.{each.__name__}" for each in classes}
    for key in (key for key in _MAKERS if config.get(key)):
        name = config[key].get("class_path")
        require(
            name in paths,
            f"The run's {key}, {name}, is not torch's own, and a run folder never runs code. "
            f"Delete `{key}` from its config.yaml to refit with the model's.",
        )
