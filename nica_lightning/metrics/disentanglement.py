"""MIG and DCI: how far each known factor has one source to itself."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import entr
from scipy.stats import entropy, rankdata
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor

from nica_lightning.metrics.mcc import Paired, varying
from nica_lightning.observations import thinned

_BINS = 20
"""As in Locatello et al. (2019). Here they hold equal counts, since sources have long tails."""
_TREES, _LEAF_ROWS, _MOST_TREE_ROWS = 20, 5, 4000
"""Enough for importances that repeat to about 0.01, in a fraction of a second for each factor."""
_TRAINING_SHARE = 0.8


def mig(found: ArrayLike, true: ArrayLike) -> float:
    """The mutual information gap (Chen et al., 2018) of sources `(n, k)` and factors `(n, f)`.

    It is the mean over the factors v of `(I(s₍₁₎; v) − I(s₍₂₎; v)) / H(v)`, where s₍₁₎ and s₍₂₎ are
    the two sources that tell most about v. It runs from 0 to 1; NaN if no factor varies.
    """
    sources = [_binned(column) for column in np.asarray(found).T]
    gaps = []
    for factor in map(_binned, np.asarray(true).T[varying(true)]):
        *_, second, best = sorted([0.0, *(_information(factor, s) for s in sources)])
        gaps.append((best - second) / entropy(np.bincount(factor)))
    return float(np.mean(gaps)) if gaps else np.nan


def _information(a: np.ndarray, b: np.ndarray) -> float:
    """`I(a; b) = H(a) + H(b) − H(a, b)` of two columns of bin numbers."""
    own_a, own_b, joint = (entr(np.bincount(c) / len(c)).sum() for c in (a, b, a * _BINS + b))
    return own_a + own_b - joint


def _binned(values: np.ndarray) -> np.ndarray:
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) <= _BINS:
        return codes
    return ((rankdata(values) - 0.5) * _BINS / len(values)).astype(int)


class Parts(NamedTuple):
    """The three parts of DCI, each at best 1."""

    disentanglement: float
    completeness: float
    informativeness: float


def dci(found: ArrayLike, true: ArrayLike) -> Parts:
    """DCI (Eastwood and Williams, 2018) of sources `(n, k)` and factors `(n, f)`.

    A forest predicts each factor from the sources, and its importances go to `dci_of`.
    Informativeness is its mean R² on a fifth of the rows that it has not seen.
    """
    sources = np.nan_to_num(thinned(np.asarray(found, float), _MOST_TREE_ROWS))
    factors = thinned(np.asarray(true, float), _MOST_TREE_ROWS).T[varying(true)]
    order = np.random.default_rng(0).permutation(len(sources))
    seen, unseen = np.split(order, [int(_TRAINING_SHARE * len(order))])
    if not len(factors) or len(unseen) < 2:
        return Parts(np.nan, np.nan, np.nan)
    importance = []
    explained = []
    for factor in factors:
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=_LEAF_ROWS, random_state=0)
        importance.append(forest.fit(sources[seen], factor[seen]).feature_importances_)
        explained.append(forest.score(sources[unseen], factor[unseen]))
    return Parts(*dci_of(np.transpose(importance)), float(np.mean(explained)))


def dci_of(importance: np.ndarray) -> tuple[float, float]:
    """Disentanglement and completeness, given the importance `R`, `(k, f)`, of sources for factors.

    A source's disentanglement is `1 − H_f(Rᵢ. / ΣⱼRᵢⱼ)`, with the entropy in base f. Their mean is
    weighted by `ΣⱼRᵢⱼ`, so that idle sources do not count. Completeness is the same for factors.
    """

    def concentration(table: np.ndarray) -> float:
        used = table[table.sum(1) > 0]
        if not len(used):
            return 0.0
        spread = entropy(used, base=max(table.shape[1], 2), axis=1)
        return float(np.average(1 - spread, weights=used.sum(1)))

    return concentration(importance), concentration(importance.T)


class MIG(Paired):
    """`mig` over all rows passed to `update(found, true)`."""

    def compute(self) -> Tensor:
        return torch.tensor(mig(*self.rows()), device=self.device)


class DCI(Paired):
    """`dci` over all rows passed to `update(found, true)`, as a dictionary of its three parts."""

    def compute(self) -> dict[str, Any]:
        parts = dci(*self.rows())._asdict()
        return {name: torch.tensor(value, device=self.device) for name, value in parts.items()}
