"""Which sources hold the artefact that a reference channel, such as an EOG lead, records.

An eye lead picks up brain activity too, so a source that correlates with it need not be a blink.
What counts is the lead's own events: the few moments at which it swings far out. A source holds
them if it swings with them, and is itself made of such events.
"""

import re
from dataclasses import dataclass

import numpy as np
import scipy

from nica_lightning._support.errors import require
from nica_lightning.search.bursts import event_share, events

STRONG = 0.4
"""A source that correlates this much owes a sixth of its variance to the artefact, and goes."""
WEAK, MARGIN = 0.2, 1.5
"""In a noisy reference, the best source goes if it reaches `WEAK` and leads by `MARGIN`."""
_EVENTFUL = 0.3
"""The share of a source's variance that its events must hold. Blinks have 0.6 or more, and a
Laplace source 0.11."""
_EYE_BAND = (1.0, 5.0)
"""In Hz: where blinks and saccades outweigh drift, and bursts of alpha are not seen."""
_EYE_LEAD = re.compile(r"eog|blink|(?<![a-z])fp[12z]", re.IGNORECASE)
_FEWEST_ROWS = 20


@dataclass
class Likeness:
    """The sources that follow the channel `reference`.

    Attributes:
        correlations: Of each source with the channel.
        followers: Indices of sources, starting with the strongest.
        eventless: It is an eye lead that shows no blinks.
    """

    reference: str
    correlations: np.ndarray
    followers: list[int]
    eventless: bool = False

    def __str__(self) -> str:
        if self.eventless:
            return (
                f"{self.reference!r} shows no blinks or other events that a source holds, so "
                "nothing is dropped for it. Name sources with --drop."
            )
        order = np.argsort(-np.abs(self.correlations), kind="stable")
        kept = [self._named(j) for j in order if j not in self.followers]
        if not self.followers:
            return (
                f"No source follows {self.reference!r}, so none is dropped for it. The closest is "
                f"{kept[0]}; name sources with --drop."
            )
        dropped = ", ".join(map(self._named, self.followers))
        rest = f" The next, {kept[0]}, stays." if kept else ""
        return f"Like {self.reference!r}: dropped {dropped}.{rest}"

    def _named(self, j: int) -> str:
        return f"s{j + 1} (r = {self.correlations[j]:+.2f})"


def likeness(
    sources: np.ndarray, reference: np.ndarray, name: str, rate: float | None, usable: np.ndarray
) -> Likeness:
    """How `(n, k)` sources follow the `(n,)` reference, on `usable` rows.

    A reference that is no eye lead, and whose events no source holds, is compared as a whole. It
    may record a steady artefact, such as mains hum.
    """
    both = np.column_stack([sources, reference])
    rows = np.flatnonzero(usable & np.isfinite(both).all(1))
    both = both[rows]
    require(
        len(both) >= _FEWEST_ROWS and np.ptp(both[:, -1]) > 0,
        f"{name!r} is flat, or has under {_FEWEST_ROWS} values beside the sources. Choose another.",
    )
    of_eyes = _EYE_LEAD.search(name) is not None
    if rate and rate > 4 * _EYE_BAND[1] and (of_eyes or "eye" in name.lower()):
        of_eyes = True
        _keep_eye_band(both, rows, rate)
    both -= np.median(both, axis=0)
    sources = both[:, :-1]
    reference = both[:, -1]

    correlations = _correlations(sources, reference)
    eventful = np.array([event_share(source) > _EVENTFUL for source in sources.T])
    followers = strongest(eventful * _correlations(sources, reference * events(reference)))
    if not followers and not of_eyes:
        followers = strongest(correlations)
    return Likeness(name, correlations, followers, eventless=of_eyes and not followers)


def strongest(correlations: np.ndarray) -> list[int]:
    """Indices of the correlations that are strong, or of one that stands out; the best first."""
    sizes = np.abs(correlations)
    order = np.argsort(-sizes, kind="stable").tolist()
    best, second = [*sizes[order], 0.0][:2]
    stands_out = best >= WEAK and best >= MARGIN * second
    return [j for j in order if sizes[j] >= STRONG or (j == order[0] and stands_out)]


def _keep_eye_band(signals: np.ndarray, rows: np.ndarray, rate: float) -> None:
    """Filter in place. Where `rows` skip some, the step is taken out, or it would be an event."""
    sections = scipy.signal.butter(4, _EYE_BAND, "bandpass", fs=rate, output="sos")
    neighbours = np.diff(rows, prepend=rows[0]) == 1
    for signal in signals.T:
        joined = np.cumsum(np.diff(signal, prepend=0) * neighbours)
        padding = min(round(rate), len(signal) - 1)
        signal[:] = scipy.signal.sosfiltfilt(sections, joined, padtype="even", padlen=padding)


def _correlations(sources: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Pearson's, and 0 for a signal that is flat."""
    reference = reference - reference.mean()
    sizes = sources.std(axis=0) * reference.std() * len(reference)
    return reference @ sources / sizes.clip(np.finfo(float).tiny)
