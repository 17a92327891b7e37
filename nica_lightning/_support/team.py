"""The processes of one job, for work that they can divide among themselves.

Code that reads files knows nothing of torch's process groups. It asks for the `team`, which is this
process alone unless a caller has entered `working_as`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Team:
    """One member's view. All must make the same calls, in the same order.

    Attributes:
        leads_node: It is the first on its machine, and so the one to write that machine's cache.
        gather: Gives every member's value, by rank.
    """

    rank: int = 0
    size: int = 1
    leads_node: bool = True
    gather: Callable[[Any], list[Any]] = lambda own: [own]

    def map(
        self,
        produce: Callable[[Sequence[Item]], Iterable[Result]],
        items: Sequence[Item],
        at_once: int,
    ) -> Iterator[Result]:
        """`produce(items)`, of which each member makes its share, and sends `at_once` at a time."""
        own = iter(produce(items[self.rank :: self.size]))
        for _ in range(0, len(items), at_once * self.size):
            shares = self.gather(list(islice(own, at_once)))
            for i in range(sum(map(len, shares))):
                yield shares[i % self.size][i // self.size]


_team: ContextVar[Team | None] = ContextVar("team", default=None)


def team() -> Team:
    return _team.get() or Team()


@contextmanager
def working_as(member: Team) -> Iterator[None]:
    token = _team.set(member)
    try:
        yield
    finally:
        _team.reset(token)
