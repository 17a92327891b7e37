"""The few collectives that a solver needs. On one process they do nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch import distributed as dist

from nica_lightning.layers.rows import Rows

T = TypeVar("T")


class Ranks:
    """The processes that fit one model together."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size

    def share(self, rows: Rows) -> Rows:
        """This rank's part of `rows`: a run of neighbours."""
        return rows.split(self.size)[self.rank]

    def sum(self, value: Tensor) -> Tensor:
        """`value` summed over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(value)
        return value

    def follow(self, value: Tensor) -> Tensor:
        """The first rank's `value`, in place."""
        if self.size > 1:
            dist.broadcast(value, 0)
        return value

    def decide(self, decision: Callable[[], T]) -> T:
        """Run `decision` on the first rank alone, and give its result to all.

        It must use no collective, and any tensor in its result must be on the CPU.
        """
        box: list[Any] = [decision() if self.rank == 0 else None]
        if self.size > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]
