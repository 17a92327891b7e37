import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nica_lightning.metrics.mcc import MCC, mcc


@pytest.mark.parametrize("method", ["pearson", "spearman"])
@given(seed=st.integers(0, 10**6), extra=st.integers(0, 2))
def test_batches_give_the_best_of_all_pairings(method, seed, extra):
    rng = np.random.default_rng(seed)
    true = rng.laplace(size=(50, 3))
    found = true @ rng.normal(size=(3, 3 + extra))
    correlate = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}[method]
    table = np.abs([[correlate(t, f).statistic for f in found.T] for t in true.T])
    best = max(table[range(3), p].mean() for p in itertools.permutations(range(3 + extra), 3))
    metric = MCC(method)
    for rows in (slice(7), slice(7, None)):
        metric.update(torch.tensor(found[rows]), torch.tensor(true[rows]))
    assert float(metric.compute()) == pytest.approx(best)


def test_only_spearman_forgives_a_monotone_map():
    s = np.random.default_rng(0).laplace(size=(500, 3))
    assert mcc(-(s[:, ::-1] ** 3), s, "spearman") == pytest.approx(1)
    assert mcc(-(s[:, ::-1] ** 3), s) < 0.9


def test_a_constant_source_scores_zero():
    s = np.random.default_rng(0).laplace(size=(100, 2))
    assert mcc(s * [1, 0], s) == pytest.approx(0.5)
