"""The named mixings of other forms: against their formulas, and through `synthetic`."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import pdist

from nica_lightning._support.errors import NicaError
from nica_lightning.data.analytic import ANALYTIC
from nica_lightning.data.synthetic import Synthetic

POINTS = np.random.default_rng(0).laplace(size=(6, 4))


def mixed(name, x):
    return ANALYTIC[name](np.atleast_2d(x), np.random.default_rng(1))


def determinants(name):
    slopes = (approx_fprime(x, lambda x: mixed(name, x)[0], 1e-6) for x in POINTS)
    return np.array(list(map(np.linalg.det, slopes)))


@pytest.mark.parametrize("name", ["products", "swirl", "swirl_2"])
def test_products_and_swirls_keep_volumes_but_not_distances(name):
    np.testing.assert_allclose(np.abs(determinants(name)), 1, atol=1e-4)
    assert np.abs(pdist(mixed(name, POINTS)) - pdist(POINTS)).max() > 0.1


@pytest.mark.parametrize("name", ["coupling", "ode"])
def test_the_others_stretch_space_without_folding_it(name):
    found = determinants(name)
    assert len(set(np.sign(found))) == 1 and np.ptp(np.log(np.abs(found))) > 0.2


def test_a_straight_arm_reaches_its_links_lengths():
    reach = np.linalg.norm(mixed("arm", np.array([[0.0, 0, 0, 0], [3, 0, 0, 0]])), axis=1)
    np.testing.assert_allclose(reach, np.linalg.norm([1, 2, 3, 4]), atol=0.05)


@pytest.mark.parametrize("name", ANALYTIC)
def test_synthetic_makes_each_by_name_and_seed(name):
    first, again, other = (Synthetic(name.upper(), 3, 50, seed=seed).read() for seed in (0, 0, 1))
    assert first.values.shape == (50, 6 if name == "arm" else 3)
    assert (first.values == again.values).all() and (first.values != other.values).all()


@pytest.mark.parametrize("options", [{"n_sources": 1}, {"n_channels": 9}])
def test_a_named_mixing_refuses_sizes_that_it_cannot_have(options):
    with pytest.raises(NicaError, match="two sources or more"):
        Synthetic("swirl", **options)
