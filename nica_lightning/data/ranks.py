"""A Trainer's processes as a `Team`."""

from typing import Any

from lightning import Trainer
from torch import distributed as dist

from nica_lightning._support.team import Team


def team_of(trainer: Trainer | None) -> Team:
    """This process alone, unless the `trainer`'s are connected."""
    if trainer is None or trainer.world_size == 1 or not dist.is_initialized():
        return Team()

    def gather(own: Any) -> list[Any]:
        values: list[Any] = [None] * trainer.world_size
        dist.all_gather_object(values, own)
        return values

    return Team(trainer.global_rank, trainer.world_size, trainer.local_rank == 0, gather)
