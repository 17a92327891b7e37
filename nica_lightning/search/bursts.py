"""Gathering a bursting source, such as a blink, out of the sources into which it has leaked.

A likelihood with dynamics looks only at what the past does not predict. A blink is slow, so the
other sources can hold half of it at almost no cost. Heavy tails forgive a leak of a few pulses
likewise. But the events show the leak directly:

    a = Σ s b / Σ b²  over the events of b        what one unit of the burst adds to each source
    b = wᵀs,  with  w = C⁻¹a / aᵀC⁻¹a             the quietest view of it, for the covariance C

The two steps alternate, and the other sources then become `s − a b`. The second is the
minimum-variance beamformer. Sources are `(n, k)`, in time order.
"""

import numpy as np
import scipy

from nica_lightning.observations import thinned

_DRIFT_ROWS = 512
"""A running mean over so many rows is taken off, since drift would hide the events. Those are
clipped in it, or a large one would spread over all these rows."""
_EVENT = 5.0
"""In robust deviations. Beyond it lies none of a Gaussian's variance, and 11% of a Laplace's."""
_TRIED, _BURSTING = 0.25, 0.5
"""The shares of its variance that a source's events must hold before it is gathered, and after."""
_MOST_ROWS = 0.25
"""The share of the rows that events may take. A switch's second level takes more."""
_ROUNDS, _MOST_TRIED = 10, 8
_TYPICAL_ROWS = 10_000
"""Enough for a median, to a hundredth of a deviation."""
_NO_SIZE = 1e-12
_QUIET = 2.0
"""The most power that the rest may have during the events, against other times. Blinks give 1 to
1.6. A heartbeat or a crash drives several sources, gives 2.5 and more, and is left as it is."""
_LEAK, _SURE = 0.01, 4.0
"""A burst is gathered if it makes this share of another source's variance, and its loading there
is so many standard errors."""


def gathering(sources: np.ndarray, mixing: np.ndarray) -> np.ndarray | None:
    """The `(k, k)` matrix that takes each leaking burst into one source; None if none leaks.

    `mixing`, `(m, k)`, gives the channels, in which sizes are compared.
    """
    fast = sources - np.median(thinned(sources, _TYPICAL_ROWS), axis=0)
    reach = _EVENT * _deviation(fast)
    fast -= scipy.ndimage.uniform_filter1d(fast.clip(-reach, reach), _DRIFT_ROWS, axis=0)
    fast -= np.median(thinned(fast, _TYPICAL_ROWS), axis=0)
    shares = np.array([event_share(source) for source in fast.T])
    total = None
    for j in np.argsort(-shares)[:_MOST_TRIED]:
        if shares[j] > _TRIED and (change := _gathered(fast, mixing, j)) is not None:
            fast = fast @ change.T
            mixing = mixing @ np.linalg.inv(change)
            total = change if total is None else change @ total
    return total


def events(source: np.ndarray) -> np.ndarray:
    """Mask the rows in which an `(n,)` signal, whose median is 0, is far out."""
    return np.abs(source) > _EVENT * _deviation(source)


def event_share(source: np.ndarray) -> float:
    """The share of that signal's variance that lies in its events."""
    power = np.square(source)
    return float(power[events(source)].sum() / max(power.sum(), np.finfo(float).tiny))


def _deviation(signals: np.ndarray) -> np.ndarray:
    """Along the first axis, and unmoved by events."""
    return scipy.stats.median_abs_deviation(thinned(signals, _TYPICAL_ROWS), scale="normal")


def _gathered(sources: np.ndarray, mixing: np.ndarray, j: int) -> np.ndarray | None:
    """The matrix for the burst that is found from source `j`."""
    burst = sources[:, j]
    covariance = np.atleast_2d(np.cov(sources, rowvar=False))
    precision = np.linalg.pinv(covariance, hermitian=True)
    for _ in range(_ROUNDS):
        during = events(burst)
        if not 0 < during.mean() < _MOST_ROWS:
            return None
        level = ~during @ sources / np.count_nonzero(~during)
        loadings = burst[during] @ (sources[during] - level) / (burst[during] @ burst[during])
        weights = precision @ loadings / (loadings @ precision @ loadings)
        burst = (sources - level) @ weights
    # The source in which it stands out most becomes it, and keeps its own scale and sign.
    own = int(np.argmax(np.abs(loadings) / _deviation(sources).clip(_NO_SIZE)))
    rest = sources - level - np.outer(burst, loadings)
    power = np.square(rest @ mixing.T).sum(axis=1)
    quiet = _QUIET * (1 + _SURE / during.sum())  # A few rows may be loud by chance.
    if event_share(burst) < _BURSTING or power[during].mean() > quiet * power[~during].mean():
        return None

    # The variance of the loadings, if the rest did not change within each event.
    areas = np.bincount(scipy.ndimage.label(during)[0], np.abs(burst))[1:]
    by_chance = np.square(rest[during]).mean(axis=0) * (areas @ areas)
    by_chance /= (burst[during] @ burst[during]) ** 2
    leaks = loadings**2 * burst.var() > _LEAK * covariance.diagonal()
    leaks &= loadings**2 > _SURE**2 * by_chance
    if not np.delete(leaks, own).any():
        return None
    change = np.eye(len(weights)) - np.outer(loadings, weights)
    change[own] = loadings[own] * weights
    return change
