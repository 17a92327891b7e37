"""How well single sources predict known yes/no attributes."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import entr
from scipy.stats import rankdata
from torch import Tensor

from nica_lightning.metrics.mcc import Paired, varying

# Both are those of Yeats et al. (2022).
_CAPTURED_AUC = 0.75
_MOST_EXPLAINED = 0.2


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


def tad(found: ArrayLike, truth: ArrayLike) -> float:
    """The total AUC difference (Yeats et al., 2022) of sources `(n, k)` and attributes `(n, a)`.

    It sums the best source's AUC less the second best's, each in its better direction, over the
    attributes that the best tells with an AUC of 0.75 or more. An attribute is left out if another
    explains over a fifth of its entropy, since one source could then not be expected to part them.
    """
    yes = (np.asarray(truth) > 0)[:, varying(np.asarray(truth) > 0, "attribute")]
    areas = 0.5 + np.abs(auc(np.asarray(found), yes) - 0.5)
    second, best = np.sort(np.c_[np.full(len(areas), 0.5), areas])[:, -2:].T
    return float(
        (best - second)[(best >= _CAPTURED_AUC) & (_explained(yes) <= _MOST_EXPLAINED)].sum()
    )


def _explained(yes: np.ndarray) -> np.ndarray:
    """For each attribute a, the greatest `I(a; b) / H(a)` over the other attributes b."""
    sides = (yes.astype(float), 1.0 - yes)
    own = sum(entr(side.mean(0)) for side in sides)
    joint = sum(entr(first.T @ second / len(yes)) for first in sides for second in sides)
    shared = np.add.outer(own, own) - joint
    np.fill_diagonal(shared, 0)
    return shared.max(1, initial=0) / own


class TAD(Paired):
    """`tad` over all rows passed to `update(found, attributes)`."""

    def compute(self) -> Tensor:
        return torch.tensor(tad(*self.rows()), device=self.device)
