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

    def provided(self, condition: str) -> "Theory":
        """With the words `condition` after its reason, if it promises identifiability."""
        if self.promise != "identifiable":
            return self
        return Theory(self.promise, self.reason + condition)


GAUSSIAN_ROTATIONS = Theory(
    "not identifiable", "any rotation of Gaussian sources fits equally well"
)
BOX_CORNERS = Theory(
    "no guarantee",
    "the corners of sources with limits fix their axes, but only smoothness fixes the inside",
)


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


def dynamics_theory(parts: list[str], linear: bool, gaussian: bool) -> Theory:
    """For sources with some of the `parts` labels, spectrum and variance."""
    if linear:
        ways = {
            "labels": "their variances change differently with the label (Pham and Cardoso, 2001)",
            "spectrum": "their spectra differ (Belouchrani et al., 1997)",
            "variance": "their variances change differently in time (Pham and Cardoso, 2001)",
        }
        differ = ", or ".join(ways[part] for part in parts)
        return Theory("identifiable", f"a linear model; even of Gaussian sources, if {differ}")
    each = "up to a distortion of each source"
    if "labels" in parts:
        return Theory(
            "identifiable",
            f"{each}, if enough labels change the sources in different ways: 2k + 1 for k sources "
            "(Hyvärinen, Sasaki and Turner, 2019)",
        )
    if "variance" in parts:
        return Theory(
            "identifiable",
            f"{each}, if the sources' variances change independently in time (Hyvärinen and "
            "Morioka, 2016; Hälvä et al., 2021)",
        )
    if gaussian:
        return Theory(
            "no guarantee", "the theorem for autocorrelated sources leaves out Gaussian ones"
        )
    return Theory(
        "identifiable",
        f"{each}, if every source is autocorrelated and not Gaussian (Hyvärinen and Morioka, "
        "2017); Gaussian ones with distinct spectra are covered only in a linear model",
    )
