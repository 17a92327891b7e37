import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from nica_lightning._support.errors import NicaWarning
from nica_lightning.metrics.attributes import TAD, tad
from nica_lightning.metrics.disentanglement import DCI, MIG, dci, dci_of, mig
from nica_lightning.metrics.mcc import mcc

GRID = np.array(list(itertools.product(range(4), range(4), range(25))), float)
A, B, IDLE = GRID.T
FACTORS = GRID[:, :2]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([B, -(A**3), IDLE], 1),
        ([A, A, B], 0.5),  # A copy leaves no gap.
        ([A // 2, B], 0.75),  # One of A's two bits.
        ([A, A % 2, B], 0.75),
        ([(A + B) % 4, IDLE % 5], 0),
        ([A], 0.5),
    ],
)
def test_mig_on_a_full_grid(sources, expected):
    found = np.transpose(sources)
    # Twenty bins cut IDLE's 25 levels alike for every A and B.
    assert mig(found, FACTORS) == pytest.approx(expected, abs=1e-9)


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_mig_ignores_order_and_monotone_distortion(seed):
    true = np.random.default_rng(seed).laplace(size=(200, 2))
    found = true @ [[1, 0.3], [0.1, 1]]
    assert mig(np.exp(found[:, ::-1]), true) == pytest.approx(mig(found, true))


def test_dci_of_known_importances():
    assert dci_of(np.array([[0, 1.0], [0, 0], [1, 0]])) == (1, 1)
    assert dci_of(np.ones((3, 3))) == pytest.approx((0, 0))
    # Two sources share each factor: each tells of one factor, but no factor has one source.
    assert dci_of(np.repeat(np.eye(2), 2, axis=0)) == pytest.approx((1, 0.5))
    bits = -(1 / 3 * math.log2(1 / 3) + 2 / 3 * math.log2(2 / 3))
    expected = (0.25 + 0.75 * (1 - bits), 0.5)
    assert dci_of(np.array([[0.5, 0], [0.5, 1]])) == pytest.approx(expected)


def test_dci_tells_sources_from_mixtures_and_from_noise():
    true, noise = np.random.default_rng(0).uniform(size=(2, 1000, 2))
    assert min(dci(np.c_[true[:, ::-1] ** 3, noise], true)) > 0.97
    mixed = dci(true @ [[1, 1], [1, -1]], true)
    assert max(mixed[:2]) < 0.02
    assert mixed.informativeness > 0.95
    assert dci(noise, true).informativeness < 0.05


def test_tad_follows_its_definition():
    rng = np.random.default_rng(0)
    clear, shared, faint, twin = (rng.random((4, 2000)) < 0.5).astype(float)
    truth = np.c_[clear, shared, faint, twin, np.where(rng.random(2000) < 0.05, 1 - twin, twin)]
    found = np.c_[-4 * clear, 3 * shared, shared, 0.5 * faint, 9 * twin]
    found += rng.normal(size=found.shape)
    gaps = []
    for attribute in (clear, shared):  # `faint` is below 0.75, and the twins explain each other.
        areas = [roc_auc_score(attribute, source) for source in found.T]
        *_, second, best = sorted(max(area, 1 - area) for area in areas)
        gaps.append(best - second)
    assert tad(found, truth) == pytest.approx(sum(gaps))
    assert tad(found, 2 * truth - 1) == pytest.approx(sum(gaps))
    assert tad(clear[:, None], clear[:, None]) == 0.5


@pytest.mark.parametrize("score", [mcc, mig, dci, tad])
def test_a_constant_factor_is_left_out_with_a_warning(score):
    factors = FACTORS > 1
    with pytest.warns(NicaWarning, match="constant (factor|attribute).*number 1 of 3"):
        found = score(GRID, np.c_[np.ones(len(GRID)), factors])
    assert found == score(GRID, factors)


def test_the_metrics_gather_their_batches():
    found, true = torch.tensor(GRID @ np.triu(np.full((3, 3), 0.1) + np.eye(3))), FACTORS > 1
    results = []
    for metric in (MIG(), TAD(), DCI()):
        for rows in torch.arange(len(true)).split(150):
            metric.update(found[rows], torch.tensor(true)[rows])
        results.append(metric.compute())
    assert results[0] == pytest.approx(mig(found, true))
    assert results[1] == pytest.approx(tad(found, true))
    assert results[2] == pytest.approx(dci(found, true)._asdict())
