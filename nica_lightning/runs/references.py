"""Which sources follow a reference channel, such as an EOG lead."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import butter, sosfiltfilt

from nica_lightning.errors import require, warn
from nica_lightning.observations import thinned

STRONG = 0.4
"""A source that correlates this much explains a sixth of the reference, and is dropped."""
WEAK, MARGIN = 0.2, 1.5
"""In a noisy reference, the best source is dropped if it reaches `WEAK` and leads by `MARGIN`."""
_EYE_BAND = (1.0, 10.0)
"""In Hz: where blinks outweigh drift and muscle in an EOG lead. MNE compares in this band too."""
_FEWEST_ROWS = 20
_MOST_LEAK = 0.2
"""Fits without dynamics leave under a tenth on an EEG, which is sampling error."""


@dataclass
class Likeness:
    """Each source's `correlations` with the channel `reference`, and the sources that follow it."""

    reference: str
    correlations: np.ndarray

    @property
    def followers(self) -> list[int]:
        """Indices of sources, starting with the strongest."""
        sizes = np.abs(self.correlations)
        order = np.argsort(-sizes, kind="stable").tolist()
        best, second = [*sizes[order], 0.0][:2]
        stands_out = best >= WEAK and best >= MARGIN * second
        return [j for j in order if sizes[j] >= STRONG or (j == order[0] and stands_out)]

    def __str__(self) -> str:
        followers, order = self.followers, np.argsort(-np.abs(self.correlations), kind="stable")
        named = [f"s{j + 1} (r = {self.correlations[j]:+.2f})" for j in order]
        if not followers:
            return (
                f"No source follows {self.reference!r}, so none is dropped for it. The closest is "
                f"{named[0]}; name sources with --drop."
            )
        rest = f" The next, {named[len(followers)]}, stays." if len(followers) < len(order) else ""
        return f"Like {self.reference!r}: dropped {', '.join(named[: len(followers)])}.{rest}"


def likeness(
    sources: np.ndarray, reference: np.ndarray, name: str, rate: float | None, usable: np.ndarray
) -> Likeness:
    """Pearson's correlations of `(n, k)` sources with the `(n,)` reference, on `usable` rows."""
    both = np.column_stack([sources, reference])
    both = both[usable & np.isfinite(both).all(1)]
    require(
        len(both) >= _FEWEST_ROWS and np.ptp(both[:, -1]) > 0,
        f"{name!r} is flat, or has under {_FEWEST_ROWS} values beside the sources. Choose another.",
    )
    if rate and rate > 2 * _EYE_BAND[1] and "eog" in name.lower():
        sections = butter(4, _EYE_BAND, "bandpass", fs=rate, output="sos")
        both = sosfiltfilt(sections, both, axis=0, padlen=min(round(rate), len(both) - 1))
    both = both - both.mean(0)
    norms = np.linalg.norm(both, axis=0)
    return Likeness(name, both[:, :-1].T @ both[:, -1] / (norms[:-1] * norms[-1]).clip(1e-300))


def warn_of_leak(sources: np.ndarray, values: np.ndarray, dropped: list[int]) -> None:
    """Warn if the sources that stay carry much of the dropped ones' course.

    A model with dynamics weighs rare slow bursts lightly, so its sources can stay correlated
    through them. The leak is the part of the kept sources' rows that the dropped sources predict,
    over the size of the dropped sources' own part.
    """
    whole = thinned(np.flatnonzero(np.isfinite(sources).all(1)), 100_000)
    s, x = (part[whole] - part[whole].mean(0) for part in (sources, values))
    own, predicted = (np.linalg.pinv(s) @ x)[dropped], np.linalg.pinv(s[:, dropped]) @ x
    size = np.linalg.norm(s[:, dropped] @ own)
    if (leak := np.linalg.norm(s[:, dropped] @ (predicted - own)) / size) > _MOST_LEAK:
        warn(
            f"The sources that stay repeat the dropped ones, at {leak:.0%} of their size, so part "
            "of the artefact remains. For bursts such as blinks, fit with --model.dynamics none."
        )
