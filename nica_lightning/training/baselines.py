"""The classical methods that every result is shown beside."""

import warnings

import numpy as np
from scipy.stats import norm, rankdata
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from nica_lightning.metrics.mcc import mcc
from nica_lightning.observations import Observations, thinned
from nica_lightning.training.notices import quiet_lightning

_MOST_ROWS = 20_000


def fastica(x: np.ndarray, n_components: int | None = None, seed: int = 0) -> np.ndarray:
    """scikit-learn's FastICA sources of `(n, m)` rows."""
    with quiet_lightning():  # Unlike `catch_warnings`, it restores the filters among threads too.
        warnings.filterwarnings("ignore", "FastICA did not converge", ConvergenceWarning)
        return FastICA(n_components, max_iter=500, random_state=seed).fit_transform(x)


def gaussianised_fastica(
    x: np.ndarray, n_components: int | None = None, seed: int = 0
) -> np.ndarray:
    """FastICA after each column's ranks are mapped to a Gaussian (Ziehe et al., 2003)."""
    return fastica(norm.ppf(rankdata(x, axis=0) / (len(x) + 1)), n_components, seed)


BASELINES = {"FastICA": fastica, "Gaussianise + FastICA": gaussianised_fastica}
SUMMARY_KEYS = dict(zip(BASELINES, ("mcc_fastica", "mcc_gaussianised_fastica"), strict=True))


def baseline_scores(observations: Observations, k: int) -> dict[str, float]:
    """For a summary: their MCCs with `k` components, on a table whose sources are known."""
    if observations.sources is None or observations.are_images:
        return {}
    rows = thinned(np.flatnonzero(np.isfinite(observations.values).all(1)), _MOST_ROWS)
    x = observations.values[rows]
    true = observations.sources[rows]
    return {key: mcc(BASELINES[name](x, k), true) for name, key in SUMMARY_KEYS.items()}
