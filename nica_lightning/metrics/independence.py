"""How far sources are from Gaussian and from independent, on rows that are in time order."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.signal import fftconvolve
from scipy.stats import norm, rankdata

_WAVES, _RIDGE, _STRETCHES = 150, 50.0, 10
_DEGREE, _SHIFTS = 4, 499


def standardised(values: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and deviation 1. A constant one becomes 0."""
    centred = values - values.mean(0)
    return centred / np.maximum(centred.std(0), 1e-150)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Each column through the increasing map that makes it standard normal."""
    return norm.ppf(_shares(values))


def negentropy(values: np.ndarray) -> np.ndarray:
    """`(k,)` distances in nats from a Gaussian, from one odd and one even bounded moment.

    For `n` independent Gaussian rows, `n` times this is exponential with mean 1.
    """
    u = standardised(values)
    bell = np.exp(-u * u / 2)
    # The variances of the two under a Gaussian, less what standardising removes.
    odd, even = 3**-1.5 - 1 / 8, 3**-0.5 - 9 / 16
    found = ((u * bell).mean(0) ** 2 / odd + (bell.mean(0) - 0.5**0.5) ** 2 / even) / 2
    return np.where(u.any(0), found, 0.0)


def effective_rows(values: np.ndarray) -> np.ndarray:
    """`(k,)`: how many independent rows would give `negentropy` as little noise.

    Its moments have Hermite rank 3 or more, so in a Gaussian series whose autocorrelation is `ρ`
    theirs is at most `|ρ|³`.
    """
    u = standardised(values)
    correlation = fftconvolve(u, u[::-1], axes=0) / len(u)
    return len(u) / np.maximum((np.abs(correlation) ** 3).sum(0), 1.0)


def predictability(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How well the other sources predict each one's value, and its size: two `(k,)` correlations.

    The predictions come from ridge regression on random waves of the others' normal scores, and
    each is for a stretch of rows that the regression has not seen.
    """
    n, k = sources.shape
    scores, rng = normal_scores(sources), np.random.default_rng(0)
    even = np.arange(n) * _STRETCHES // n % 2 == 0
    found = np.zeros((k, 2))
    for i in range(k if k > 1 else 0):
        others = np.delete(scores, i, axis=1)
        waves = rng.standard_normal((k - 1, _WAVES)) * rng.uniform(0.5, 2, _WAVES) / np.sqrt(k - 1)
        phases = others @ waves + rng.uniform(0, 2 * np.pi, _WAVES)
        features = np.hstack([others, np.abs(others), np.cos(phases)])
        features -= features.mean(0)
        targets = standardised(np.stack([scores[:, i], np.abs(scores[:, i])], axis=1))
        predicted = np.empty_like(targets)
        for seen in (even, ~even):
            known = features[seen]
            gram = known.T @ known + _RIDGE * np.eye(known.shape[1])
            predicted[~seen] = features[~seen] @ np.linalg.solve(gram, known.T @ targets[seen])
        found[i] = (standardised(predicted) * targets).mean(0).clip(0)
    return found[:, 0], found[:, 1]


@dataclass
class Dependence:
    """A test's p-value, and the two sources with the highest nonlinear correlation."""

    p_value: float
    pair: tuple[int, int]
    strength: float


def dependence(sources: np.ndarray) -> Dependence:
    """Test whether the `(n, k)` sources are pairwise independent.

    The statistic sums the squared correlations between polynomials of different sources' ranks.
    Its null distribution comes from rolling each source by a random number of rows, which undoes
    dependence between sources and keeps each one's autocorrelation.
    """
    (n, k), rng = sources.shape, np.random.default_rng(0)
    features = standardised(legvander(2 * _shares(sources) - 1, _DEGREE)[..., 1:])
    features = features.transpose(1, 2, 0).astype(np.float32)

    def blocks(shifts: np.ndarray) -> np.ndarray:
        rolled = np.concatenate([np.roll(*each, 1) for each in zip(features, shifts, strict=True)])
        table = (rolled @ rolled.T / n).reshape(k, _DEGREE, k, _DEGREE).swapaxes(1, 2)
        return table[np.triu_indices(k, 1)]

    observed = blocks(np.zeros(k, dtype=int))
    null = [np.square(blocks(shifts)).sum() for shifts in rng.integers(n, size=(_SHIFTS, k))]
    p_value = (1 + np.sum(null >= np.square(observed).sum())) / (1 + _SHIFTS)
    strengths = np.linalg.norm(observed, 2, axis=(1, 2))
    first, second = (int(index[strengths.argmax()]) for index in np.triu_indices(k, 1))
    return Dependence(float(p_value), (first, second), min(float(strengths.max()), 1.0))


def _shares(values: np.ndarray) -> np.ndarray:
    return (rankdata(values, axis=0) - 0.5) / len(values)
