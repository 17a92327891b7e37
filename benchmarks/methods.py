"""The default flow and the linear methods beside it, fitted and scored alike.

A method is `fit(x, n_components, seed, labels)`, which gives a model with `transform` and
`inverse_transform`. `fastica`, `picard` and `sobi` give the `(k, m)` matrix that unmixes.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import torch
from cost import timed
from picard import picard as run_picard
from scipy.stats import norm
from sklearn.decomposition import PCA, FastICA
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

from nica_lightning import NonlinearICA

SOBI_LAGS, SOBI_SWEEPS, SOBI_LEAST_ANGLE = 50, 100, 1e-6


def fastica(x, n_components=None, seed=0):
    with warnings.catch_warnings(action="ignore"):
        return FastICA(n_components, max_iter=500, random_state=seed).fit(x).components_


def picard(x, n_components=None, seed=0):
    """Extended, and not orthogonal."""
    with warnings.catch_warnings(action="ignore"):
        options = {"ortho": False, "extended": True, "max_iter": 200, "random_state": seed}
        whitening, unmixing, _ = run_picard(x.T, n_components=n_components, **options)
    return unmixing @ whitening


def sobi(x, n_components=None, seed=0):
    """Diagonalises the white rows' lagged covariances together, by Jacobi's rotations."""
    pca = PCA(n_components, whiten=True, random_state=seed).fit(x)
    z, unmixing = pca.transform(x), pca.components_ / np.sqrt(pca.explained_variance_)[:, None]
    lagged = np.stack([z[lag:].T @ z[:-lag] / len(z[lag:]) for lag in range(1, SOBI_LAGS + 1)])
    lagged += lagged.swapaxes(1, 2)
    for _ in range(SOBI_SWEEPS):
        largest = 0.0
        for i, j in itertools.combinations(range(len(unmixing)), 2):
            on, off = lagged[:, i, i] - lagged[:, j, j], 2 * lagged[:, i, j]
            angle = np.arctan2(2 * on @ off, on @ on - off @ off) / 4
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            lagged[:, [i, j]] = turn @ lagged[:, [i, j]]
            lagged[:, :, [i, j]] = lagged[:, :, [i, j]] @ turn.T
            unmixing[[i, j]], largest = turn @ unmixing[[i, j]], max(largest, abs(angle))
        if largest < SOBI_LEAST_ANGLE:
            break
    return unmixing


def gaussianise(known, rows):
    """Each value's Gaussian quantile, by its rank in that column of `known`. Ties share a rank."""
    ranks = [
        (np.searchsorted(column, new, "left") + np.searchsorted(column, new, "right") + 1) / 2
        for column, new in zip(np.sort(known, axis=0).T, rows.T, strict=True)
    ]
    return norm.ppf(np.column_stack(ranks) / (len(known) + 1))


class Linear:
    """A linear method's fit, which has no use for labels."""

    def __init__(self, unmix, x, n_components=None, seed=0, labels=None, *, ranks=False):
        self.x, self.prepare = x, partial(gaussianise, x) if ranks else np.asarray
        self.unmixing = unmix(self.prepare(x), n_components, seed)

    def transform(self, rows):
        return self.prepare(rows) @ self.unmixing.T

    def inverse_transform(self, sources):
        return LinearRegression().fit(self.transform(self.x), self.x).predict(sources)


def flow(x, n_components=None, seed=0, labels=None, **settings):
    ica = NonlinearICA(n_components, random_state=seed, device="cpu", **settings)
    return ica.fit(x, condition=labels)


PEERS = {
    "FastICA": partial(Linear, fastica),
    "Gaussianise + FastICA": partial(Linear, fastica, ranks=True),
    "Picard": partial(Linear, picard),
    "SOBI": partial(Linear, sobi),
}
METHODS = {"Default": flow, "`max_depth=0`": partial(flow, max_depth=0), **PEERS}
USUAL = ("Default", *PEERS)


def trial(score, method, seed):
    """`score(learn)`, where `learn(x, n_components, labels)` fits the method, as often as asked.

    The seconds and the depth are the greatest of those fits.
    """
    fits = []

    def learn(x, n_components=None, labels=None):
        fits.append(timed(METHODS[method], x, n_components, seed, labels))
        return fits[-1][1]

    row = {"method": method, "score": score(learn), "seconds": max(time for time, _ in fits)}
    if method not in PEERS:
        row["depth"] = max(ica.summary_["depth"] for _, ica in fits)
        row["surface"] = fits[0][1].summary_.get("surface")
    return row


def compare(score, seed, methods=USUAL):
    return [trial(score, method, seed) for method in methods]


def one_thread():
    torch.set_num_threads(1)
    threadpool_limits(1)


def warm_up():
    """The first fits pay for lazy imports, and for loading or compiling kernels."""
    noise = np.random.default_rng(0).laplace(size=(600, 2))
    for x in (noise, noise + np.roll(noise, 1, axis=0)):
        flow(np.sinh(x @ [[1, 0.3], [0.5, 1]] / 3))
