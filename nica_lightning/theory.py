"""What theory promises for a model. It never says that the data meets the assumptions."""

from dataclasses import dataclass
from typing import Literal

Promise = Literal[
    "identifiable", "in theory only", "locally only", "no guarantee", "not identifiable"
]


@dataclass(frozen=True)
class Theory:
    """A promise and, in half a sentence, its reason."""

    promise: Promise
    reason: str

    def __str__(self) -> str:
        return f"Theory for this model: {self.promise} ({self.reason})."


def kink_theory(kinks: tuple[float, ...] | None, bounded: bool, analytic: bool) -> Theory:
    """Theorem 1 and sections 4.1 and 4.2 of Manring and Huang, for a nonlinear network."""
    if kinks is None:
        return Theory("no guarantee", "the prior does not declare its kinks")
    if not analytic:
        return Theory("no guarantee", "the network is not real analytic")
    if not kinks:
        return Theory(
            "not identifiable",
            "with a smooth prior, other analytic maps fit equally well and mix the sources",
        )
    if bounded:
        return Theory(
            "in theory only",
            "the prior has a kink, but on its bounded support an analytic network can "
            "approximate a spurious solution",
        )
    return Theory("identifiable", "a real-analytic network and a prior with a kink")
