import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from nica_lightning.metrics.mcc import mcc

example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "spurious_solutions.py"))


def jacobians(function, s, h=1e-4):
    moved = function(np.concatenate([s + h * sign * e for e in np.eye(2) for sign in (1, -1)]))
    a, b, c, d = np.split(moved, 4)
    return np.stack([a - b, c - d], axis=-1) / (2 * h)


@pytest.mark.parametrize("name", example["CONSTRUCTIONS"])
def test_each_keeps_the_distribution_and_changes_the_sources(name):
    construct, distribution = example["CONSTRUCTIONS"][name]
    s = distribution.rvs(size=(4000, 2), random_state=1)
    spurious = construct(s)
    assert example["fit_to_distribution"](spurious, distribution) > 0.001
    assert mcc(spurious, s, "spearman") < 0.8


def test_the_distribution_test_notices_a_plain_rotation():
    s = stats.uniform.rvs(size=(4000, 2), random_state=1)
    turned = example["rotate"](s - 0.5, np.pi / 4) + 0.5
    assert example["fit_to_distribution"](turned, stats.uniform) < 1e-6


@pytest.mark.parametrize("name", ["radius_dependent_rotation", "divergence_free_flow"])
def test_two_of_them_keep_volumes(name):
    s = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
    np.testing.assert_allclose(np.linalg.det(jacobians(example[name], s)), 1, atol=1e-3)


def test_the_polar_mixing_is_an_oct_onto_a_gaussian():
    s = np.random.default_rng(0).uniform(size=(4000, 2))
    assert example["fit_to_distribution"](example["polar_mixing"](s), stats.norm) > 0.001
    columns = jacobians(example["polar_mixing"], 0.1 + 0.8 * s[:20])
    np.testing.assert_allclose(columns.prod(-1).sum(-1), 0, atol=1e-6)
