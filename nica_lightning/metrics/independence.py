"""How far sources are from Gaussian and from independent, on rows that are in time order."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.signal import fftconvolve
from scipy.special import ndtri
from scipy.stats import gamma

_WAVES, _RIDGE = 60, 50.0
"""The random features of a prediction, and their penalty, which weighs as that many rows."""
_PARTNERS = 32
"""Only so many of the most related sources predict one, so that time grows in step with k."""
_STRETCHES = 10
"""Alternate stretches train and test a prediction. They are long, to outlast autocorrelation."""
_DEGREE = 4
"""Polynomials up to this degree see a source's value, size, skew and tails."""
_SHIFTS = 99
"""Draws from a null distribution, which give its deviation to 7%."""


def standardised(values: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and deviation 1. A constant one becomes 0."""
    centred = values - values.mean(0)
    return centred / np.maximum(centred.std(0), np.sqrt(np.finfo(centred.dtype).tiny))


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Each column through the increasing map that makes it standard normal."""
    return ndtri(_shares(values))


def negentropy(values: np.ndarray) -> np.ndarray:
    """`(k,)` distances in nats from a Gaussian, from one odd and one even bounded moment.

    For `n` independent Gaussian rows, `n` times this is exponential with mean 1.
    """
    u = standardised(values)
    bell = np.exp(-u * u / 2)
    # The variances of the two under a Gaussian, less what standardising removes.
    odd = 3**-1.5 - 1 / 8
    even = 3**-0.5 - 9 / 16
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


def predictability(sources: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
    """`(3, k)` correlations: how well the others predict each source's value, the part of that
    value which is not linear in them, and its size.

    The predictions come from ridge regression on random waves of the others' normal scores, and
    each is for a stretch of rows that the regression has not seen. Row `i` of the `(k, k)`
    `allowed` says which sources may predict source `i`; by default all others.
    """
    (n, k) = sources.shape
    rng = np.random.default_rng(0)
    allowed = ~np.eye(k, dtype=bool) if allowed is None else allowed
    scores = standardised(normal_scores(sources)).astype(np.float32)
    both = standardised(np.hstack([scores, np.abs(scores)]))
    related = np.abs(both.T @ both).reshape(2, k, 2, k).max(axis=(0, 2))
    even = np.arange(n) * _STRETCHES // n % 2 == 0
    found = np.zeros((3, k))
    for i in range(k):
        partners = [j for j in np.argsort(-related[i]) if allowed[i, j]][:_PARTNERS]
        if not partners:
            continue
        own = scores[:, i]
        others = scores[:, partners]
        lengths = rng.uniform(0.5, 2, _WAVES) / np.sqrt(len(partners))
        waves = (rng.standard_normal((len(partners), _WAVES)) * lengths).astype(np.float32)
        phases = others @ waves + rng.uniform(0, 2 * np.pi, _WAVES).astype(np.float32)
        features = np.hstack([others, np.abs(others), np.cos(phases)])
        features -= features.mean(0)
        linear = others @ np.linalg.lstsq(others.T @ others, others.T @ own, rcond=None)[0]
        targets = standardised(np.column_stack([own, own - linear, np.abs(own)]).astype(float))
        predicted = np.empty_like(targets)
        for seen in (even, ~even):
            known = features[seen]
            gram = known.T @ known + _RIDGE * np.eye(known.shape[1])
            weights = np.linalg.solve(gram, known.T @ targets[seen].astype(np.float32))
            predicted[~seen] = features[~seen] @ weights.astype(np.float32)
        found[:, i] = (standardised(predicted) * targets).mean(0).clip(0)
    return found


def rank_polynomials(sources: np.ndarray) -> np.ndarray:
    """`(k, degree, n)`: standardised Legendre polynomials of each source's ranks."""
    features = standardised(legvander(2 * _shares(sources) - 1, _DEGREE)[..., 1:])
    return features.transpose(1, 2, 0).astype(np.float32, order="C")


def rolled(features: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """`rank_polynomials` with each source's moved round in time by its number of rows."""
    return np.stack([np.roll(*each, 1) for each in zip(features, shifts, strict=True)])


def pair_correlations(features: np.ndarray) -> np.ndarray:
    """`(k, k, degree, degree)`: the correlations between every two sources' `rank_polynomials`."""
    k, degree, n = features.shape
    flat = features.reshape(-1, n)
    return (flat @ flat.T / n).reshape(k, degree, k, degree).swapaxes(1, 2)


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
    dependence between sources and keeps each one's autocorrelation. A gamma distribution is matched
    to the mean and variance of those draws (Satterthwaite 1946).
    """
    (n, k) = sources.shape
    rng = np.random.default_rng(0)
    features = rank_polynomials(sources)

    def blocks(shifts: np.ndarray) -> np.ndarray:
        return pair_correlations(rolled(features, shifts))[np.triu_indices(k, 1)]

    observed = blocks(np.zeros(k, dtype=int))
    null = [np.square(blocks(shifts)).sum() for shifts in rng.integers(n, size=(_SHIFTS, k))]
    mean = np.mean(null, dtype=float)
    variance = np.var(null, dtype=float)
    p_value = 1.0  # Constant sources depend on nothing.
    if variance > 0:
        p_value = gamma.sf(np.square(observed).sum(), mean**2 / variance, scale=variance / mean)
    strengths = np.linalg.norm(observed, 2, axis=(1, 2))
    first, second = (int(index[strengths.argmax()]) for index in np.triu_indices(k, 1))
    return Dependence(float(p_value), (first, second), min(float(strengths.max()), 1.0))


def _shares(values: np.ndarray) -> np.ndarray:
    """Each value's mean rank in its column, from 0 to 1; in a third of the time of `rankdata`."""
    shares = np.empty(values.shape, order="F")
    for j, column in enumerate(values.T):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        shares[:, j] = (counts.cumsum() - counts / 2)[places]
    return shares / len(values)
