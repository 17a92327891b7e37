"""The classical methods that every result is shown beside."""

import warnings

import numpy as np
from scipy.stats import norm, rankdata
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from nica_lightning.training.notices import quiet_lightning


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
