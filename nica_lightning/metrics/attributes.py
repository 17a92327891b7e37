"""How well single sources predict known yes/no attributes."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata


def auc(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """`(a, k)` areas under the ROC curve, of `(n, k)` scores for `(n, a)` booleans.

    It is the Mann-Whitney statistic; NaN for an attribute with one value only.
    """
    yes = truth.sum(0)[:, None].astype(float)
    pairs = yes * (len(truth) - yes)
    wins = truth.T.astype(float) @ rankdata(scores, axis=0) - yes * (yes + 1) / 2
    return wins / np.where(pairs > 0, pairs, np.nan)


def best_sources(
    train: np.ndarray, train_truth: pd.DataFrame, held_out: np.ndarray, held_out_truth: pd.DataFrame
) -> pd.DataFrame:
    """Each attribute's best source and direction on the training rows, and its held-out AUC.

    Returns:
        Columns `attribute`, `source` (`s1` …), `sign` (-1 if the attribute goes with low values),
        `train_auc` and `auc`, best first. Attributes that do not vary in both parts are left out.
    """
    fitted = auc(train, train_truth.to_numpy(bool)) - 0.5
    scored = auc(held_out, held_out_truth.to_numpy(bool)) - 0.5
    best = np.arange(len(fitted)), np.nan_to_num(np.abs(fitted)).argmax(1)
    sign = np.where(fitted[best] < 0, -1, 1)
    table = pd.DataFrame(
        {
            "attribute": train_truth.columns,
            "source": [f"s{i + 1}" for i in best[1]],
            "sign": sign,
            "train_auc": 0.5 + sign * fitted[best],
            "auc": 0.5 + sign * scored[best],
        }
    )
    return table.dropna().sort_values("auc", ascending=False, kind="stable", ignore_index=True)
