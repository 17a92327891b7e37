"""The planar block, annealing, and the search that uses them."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nica_lightning import NonlinearICA
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.flow.density import Density
from nica_lightning.layers.planar import Planar
from nica_lightning.layers.rows import Rows
from nica_lightning.metrics.mcc import mcc
from nica_lightning.search import wider
from nica_lightning.search.choice import Choices
from nica_lightning.search.dependence import joint_dependence
from nica_lightning.search.fisher import FisherSolver
from nica_lightning.search.optimisers.annealing import anneal
from nica_lightning.search.optimisers.likelihood import Likelihood
from nica_lightning.search.plan import Search
from nica_lightning.search.ranks import Ranks


def random_block(seed, k, spread):
    block = Planar(k).double()
    torch.manual_seed(seed)
    torch.nn.init.normal_(block.weight, std=spread)
    return block.requires_grad_(False)


@given(seed=st.integers(0, 2**31), k=st.integers(1, 3), spread=st.sampled_from([0.0, 0.01, 0.5]))
def test_a_planar_block_has_autograds_determinant_and_an_exact_inverse(seed, k, spread):
    block = random_block(seed, k, spread)
    x = 3 * torch.randn(4, k, dtype=torch.float64)
    y, logdet = block.unmix(x)
    jacobians = torch.func.vmap(torch.func.jacrev(lambda row: block.unmix(row)[0]))(x)
    torch.testing.assert_close(logdet, jacobians.det().log())
    torch.testing.assert_close(block.mix(y), x)


@pytest.mark.parametrize("slope", [1e-3, 0.1, 10.0, 1e3])
def test_a_steep_or_flat_unit_is_inverted_too(slope):
    block = random_block(0, 1, 0.0)
    block.weight[0] = torch.tensor([1.0, np.log(slope), 0.3])
    x = torch.linspace(-8, 8, 2001, dtype=torch.float64)[:, None]
    torch.testing.assert_close(block.mix(block.unmix(x)[0]), x, rtol=0, atol=1e-9)


@pytest.mark.parametrize("outward", [False, True])
def test_annealing_finds_the_maximum_likelihood_unmixing(outward):
    """A window that biased the fit would leave the sources' scale wrong."""
    s = torch.from_numpy(np.random.default_rng(0).laplace(size=(4000, 2))).float()
    mixing = torch.tensor([[1.0, 0.6], [-0.4, 1.0]])
    density = Density(2, 2, "dense", "learned", prior="laplace", depth=0)
    loss = Likelihood(density.layers, density.prior, Rows.in_order(s @ mixing.T), Ranks())
    found = anneal(loss, 300, torch.Generator().manual_seed(0), outward, ordered=False)
    torch.testing.assert_close(found.view(2, 3)[:, :2] @ mixing, torch.eye(2), rtol=0, atol=0.06)


def test_joint_dependence_is_standard_normal_for_independent_columns():
    draws = np.random.default_rng(0).standard_t(3, size=(200, 300, 4))
    found = [joint_dependence(torch.from_numpy(each)).deviations for each in draws]
    assert stats.kstest(found, "norm").pvalue > 0.01


def test_joint_dependence_sees_three_sources_of_which_every_pair_is_independent():
    s = torch.from_numpy(np.random.default_rng(0).laplace(size=(500, 3)))
    s[:, 2] = s[:, 2].abs() * (s[:, 0] * s[:, 1]).sign()
    assert joint_dependence(s).deviations > 10 > 3 > joint_dependence(s[:, 1:]).deviations


def test_joint_dependence_estimates_a_weak_mutual_information():
    s = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.2], [0.2, 1]], 50_000)
    expected = -np.log(1 - 0.2**2) / 2
    assert joint_dependence(torch.from_numpy(s)).nats == pytest.approx(expected, rel=0.15)


@pytest.fixture(scope="module", autouse=True)
def few_starts():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"PLANAR_STARTS": 2, "BLOCK_STARTS": 1, "REFINING_STEPS": 300}.items():
            patch.setattr(wider, name, value)
        yield


@pytest.fixture(scope="module")
def swirl():
    data = Synthetic("swirl", 4, seed=1).read()
    return data, NonlinearICA(random_state=0).fit(data.values)


def test_a_swirl_is_undone_by_a_planar_block(swirl):
    """Linear ICA, which is the greedy search's choice, has 0.955."""
    data, ica = swirl
    assert ica.summary_["planar_block"] and ica.summary_["depth"] == 2
    assert mcc(ica.transform(data.values), data.sources) > 0.98


def test_a_planar_fit_is_saved_whole_and_runs_backward(swirl):
    data, ica = swirl
    sources = pickle.loads(pickle.dumps(ica)).transform(data.values)
    np.testing.assert_array_equal(sources, ica.transform(data.values))
    np.testing.assert_allclose(ica.inverse_transform(sources), data.values, atol=1e-6)


def test_one_block_never_means_a_planar_one(swirl):
    summary = NonlinearICA(max_depth=1, random_state=0).fit(swirl[0].values).summary_
    assert "planar_block" not in summary


@pytest.mark.parametrize(
    "options", [{"dynamics": "autoregressive"}, {"dynamics": "segments", "labelled": True}]
)
def test_a_planar_block_works_under_dynamics_and_labels(options):
    data = Synthetic("ode", 3, 4000, seed=1, **options).read()
    ica = NonlinearICA(max_depth=2, random_state=0).fit(data.values, condition=data.condition)
    assert ica.summary_["planar_block"] and ica.summary_["dynamics"]
    assert mcc(ica.transform(data.values), data.sources) > 0.95


def test_a_search_that_is_resumed_among_its_starts_ends_alike():
    x = torch.tensor(Synthetic("swirl_2", 3, 4000, seed=1).read().values, dtype=torch.float32)
    every = Rows.in_order(x)
    rows = {"train": every[:3000], "val": every[3000:3600], "test": every[3600:]}

    def solver():
        density = Density(3, 3, "dense", "learned", prior="laplace", depth=0)
        return FisherSolver(density, rows, Ranks(), 0, False, Choices("auto", False, 0), 2)

    first, second = solver(), solver()
    while not any(fit.get("start") for fit in first.progress["fits"]):
        assert not first.finished
        first.advance()
    second.resume(pickle.loads(pickle.dumps(first.progress)))
    for each in (first, second):
        while not each.finished:
            each.advance()
    torch.testing.assert_close(first.density.state_dict(), second.density.state_dict())


@pytest.mark.parametrize(
    ("data", "n_components"),
    [
        (Synthetic("AA", 3, 400), None),
        (Synthetic("L", 3, 400, n_channels=9, noise=0.3), 3),
        (Synthetic("L", 3, 400, n_channels=90, noise=0.3), "auto"),
    ],
)
def test_the_order_of_the_columns_does_not_matter(data, n_components):
    x = data.read().values
    order = np.random.default_rng(1).permutation(x.shape[1])[::-1]
    assert (order != np.sort(order)).any()
    found = [NonlinearICA(n_components, random_state=0).fit_transform(y) for y in (x, x[:, order])]
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "blurred", "left_alone"),
    [("uniform", True, True), ("laplace", True, False), ("uniform", False, False)],
)
def test_flat_sources_on_a_curved_surface_get_no_wider_search(shape, blurred, left_alone):
    sample = torch.tensor(getattr(np.random.default_rng(0), shape)(size=(2000, 3))).float()
    search = Search(Choices("auto", False, 0, blurred=blurred), 8)
    layout = {"dynamics": None, "front": False, "depth": 0, "blocks": []}
    search.leader = {"layout": layout, "sample": sample, "dependence": []}
    assert (next(search._widen(), None) is None) == left_alone
