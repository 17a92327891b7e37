"""The one policy for starting again, whether a flow, a surface or a set of sources is stuck."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

MOST_RESTARTS = 3
"""A bound on the time, since each attempt costs about as much as the first fit."""

Candidate = TypeVar("Candidate")
Attempts = Generator[Any, Any, Candidate]


def restarted(
    best: Candidate,
    attempt: Callable[[Candidate], Attempts[Candidate]],
    score: Callable[[Candidate], float],
    chance: float,
) -> Attempts[Candidate]:
    """Make a new `attempt` from the best so far, while that gains more than `chance` does.

    Within chance the later one is kept, since it had the better start.
    """
    for _ in range(MOST_RESTARTS):
        again = yield from attempt(best)
        gain = score(again) - score(best)
        if gain > -chance:
            best = again
        if gain <= chance:
            break
    return best
