"""Factor analysis: how noisy each channel is, and how many factors the channels share.

Rows `z` are `(n, m)` and standardised. The model is `z ~ N(0, LᵀL + diag(ψ))`.
"""

import math

import numpy as np
import torch
from scipy.linalg import sqrtm
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.utils.extmath import randomized_svd

MOST_CHANNELS = 64
"""A table with more columns is wide: it is first reduced to this many principal components."""
_STEPS, _WIDE_STEPS = 100, 3
"""With many channels, each one's noise is nearly known after a single step."""
_LEAST_NOISE = 1e-6
"""Of a channel's variance, so that no channel gets all the weight."""
_CLEAR = 3.0
"""The weakest factor stands clear if it has this many times the variance of the strongest
direction of the noise. Stock returns and EEG, whose spectra fall smoothly, give under 2."""
_VERY_CLEAR = 100.0
"""The same where only two directions are left for noise: two sources are often alike in size."""
_AMPLE = 10
"""A model that puts fewer constraints on the covariance can meet them by chance, even with a
source for each channel. It counts only if its factors stand clear."""
_SAME_UNIT = 3.0
"""Columns whose deviations are within this factor of the median may well share a unit."""


def channel_units(z: np.ndarray, deviations: np.ndarray, k: int) -> np.ndarray:
    """What to divide each column of `z` by, so that `k` principal components hold the sources.

    If `k` factors stand clear of the rest, that is the deviation of each column's noise: the
    components then span the factors, however noisy some channels are. Otherwise there is more in
    the data than `k` sources and noise, and the components should explain as much of it as they
    can. So columns keep their own `deviations`, within limits, since units may differ.
    """
    n, m = z.shape
    if is_testable(m, k) and k < n // 2:
        noise = np.sqrt(_factors(z, k)[1])
        if _stand_clear(z / noise, k):
            return noise
    return 1 / (deviations / np.median(deviations)).clip(1 / _SAME_UNIT, _SAME_UNIT)


def is_testable(m: int, k: int) -> bool:
    """Whether `k` factors have fewer parameters than `m` channels' covariance (Ledermann, 1937)."""
    return k < m and _constraints(m, k) > 0


def _constraints(m: int, k: int) -> int:
    return ((m - k) ** 2 - m - k) // 2


def _stand_clear(z: np.ndarray, k: int, margin: float = _CLEAR) -> bool:
    variances = randomized_svd(z, k + 1, random_state=0)[1] ** 2
    return bool(variances[k - 1] > margin * variances[k])


def held_out_scores(
    z: np.ndarray, held_out: np.ndarray, metric: np.ndarray
) -> dict[int, np.ndarray]:
    """For each number of factors, the log-likelihood of each row of `held_out`.

    Among few channels, the better of two kinds of noise counts: each channel's own, and noise that
    is alike in all once they are multiplied by the matrix `metric`. The second needs
    fewer channels to be told from a source. The last entry is then for a source for each channel.
    A wide table has an empty `metric`.
    """
    n, m = z.shape
    if not metric.size:
        # The strongest of many factors are nearly those of a smaller model.
        loadings, noise = _factors(z, max(min(MOST_CHANNELS, m // 2, n // 3), 1))
        return {
            k: _score(held_out, loadings[:k], noise + (loadings[k:] ** 2).sum(0))
            for k in range(1, len(loadings) + 1)
        }
    scores = {}
    root = _root(z)
    for k in [*range(1, m - 1), m]:
        options = []
        ample = k == m or _constraints(m, k) >= _AMPLE
        if ample or _stand_clear(root @ metric, k, _CLEAR if k < m - 2 else _VERY_CLEAR):
            alike = PCA(k, svd_solver="full").fit(root @ metric * math.sqrt(1 - 1 / len(root)))
            options.append(alike.score_samples(held_out @ metric) + np.linalg.slogdet(metric)[1])
        if is_testable(m, k) and k < m - 2:
            loadings, noise = _factors(root, k)
            if ample or _stand_clear(root / np.sqrt(noise), k):
                options.append(_score(held_out, loadings, noise))
        if options:
            scores[k] = max(options, key=np.mean)
    return scores


def is_wide(rows: int, columns: int) -> bool:
    """Whether the columns are too many to model each, or for the rows to show their covariance."""
    return columns > MOST_CHANNELS or rows < 2 * columns


def _factors(z: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`L`, `(k, m)`, and `ψ`, `(m,)`."""
    if is_wide(*z.shape):
        model = FactorAnalysis(k, max_iter=_WIDE_STEPS, random_state=0)
    else:
        z = _root(z)
        model = FactorAnalysis(k, tol=1e-3, max_iter=_STEPS, svd_method="lapack")
    model.fit(z)
    return model.components_, model.noise_variance_.clip(_LEAST_NOISE)


def _root(z: np.ndarray) -> np.ndarray:
    """`2m` rows with the mean and the covariance of `z`, which is all that a fit needs."""
    root = sqrtm(z.T @ z / len(z)).real * math.sqrt(z.shape[1])
    return np.vstack([root, -root])


def _score(z: np.ndarray, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """scikit-learn's own would form an `m × m` matrix."""
    x, factor, diagonal = map(torch.from_numpy, (z, loadings.T, noise))
    normal = torch.distributions.LowRankMultivariateNormal(0 * diagonal, factor, diagonal, False)
    return normal.log_prob(x).numpy()
