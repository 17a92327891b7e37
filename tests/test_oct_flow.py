"""The OCT flow, through the real training path."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from scipy.stats import ortho_group
from sklearn.decomposition import FastICA

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.geometric import Geometric
from nica_lightning.experiments import drift, moebius
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.flow.contrast import jacobian, oct_contrast
from nica_lightning.metrics.geometric import amari_distance
from nica_lightning.metrics.mcc import correlations, mcc
from nica_lightning.models.oct import OCTFlow
from nica_lightning.observations import Observations
from nica_lightning.registry import spec_of
from nica_lightning.search.penalised import Schedule
from nica_lightning.training.fit import fit


def fitted(data, init_from=None, seed=0, **arguments):
    model = OCTFlow(**arguments)
    fit(model, data, seed=seed, init_from=init_from)
    return model


def sources(model, data):
    return model.in_chunks(model.to_sources, data.observations.values)


def recovery(model, data):
    return mcc(sources(model, data), data.observations.sources, "spearman")


def prepared(values, **arguments):
    data, model = InMemory(Observations(values)), OCTFlow(**arguments)
    data.setup()
    model.prepare(data)
    return model


@pytest.fixture(scope="module")
def polar():
    data = Geometric("polar", 2, 3000)
    return fitted(data, steps=300), data


def test_it_unmixes_polar_coordinates_better_than_a_conformal_flow(polar):
    model, data = polar
    assert (
        recovery(model, data) > 0.997 > recovery(fitted(data, network="conformal", steps=20), data)
    )
    x = torch.tensor(data.observations.values)
    torch.testing.assert_close(model.to_data(model.to_sources(x)), x)


@pytest.mark.parametrize("network", ["residual", "conformal"])
def test_it_finds_moebius_sources_where_fastica_is_45_degrees_off(network):
    data = Geometric("moebius", 2, seed=100)
    assert moebius.score("moebius", 2, 100, "FastICA", 1)[0]["mcc"] < 0.75
    assert recovery(fitted(data, network=network, steps=5), data) > 0.999


def test_it_drops_a_moebius_start_that_misleads():
    data = Geometric("conformal_pairs", 4, 4000, seed=100)
    assert recovery(fitted(data, network="conformal", steps=5), data) < 0.85
    # After so few steps, about one seed in six is still below 0.9.
    assert np.median([recovery(fitted(data, seed=s, steps=100), data) for s in range(3)]) > 0.92


@pytest.mark.parametrize("network", ["linear", "dense", "autoregressive", "volume_preserving"])
def test_every_network_starts_from_a_linear_unmixing(network):
    s = np.random.default_rng(0).laplace(size=(1000, 3))
    data = InMemory(Observations(s * [3, 2, 1] @ ortho_group.rvs(3, random_state=0), sources=s))
    assert recovery(fitted(data, network=network, steps=1), data) > 0.98


def test_the_measured_settings_are_those_that_a_user_gets():
    measured = spec_of(Recipe(moebius.CONFIG).model())
    for name in ("oct.yaml", "oct_table.yaml"):
        model = Recipe(name).model()
        assert spec_of(Recipe(name).model(oct_weight=model.oct_weight)) == measured


def test_fasticas_amari_distance_is_that_of_its_own_matrix():
    data = Geometric("polar", 2)
    data.setup()
    matrix = torch.tensor(FastICA(random_state=0).fit(data.observations.values).components_)
    mixing = data.truth(torch.tensor(data.observations.sources[data.rows["test"]]))[0]
    (row,) = moebius.score("polar", 2, 0, "FastICA", 1)
    assert row["amari"] == pytest.approx(amari_distance(matrix, mixing).mean().item())


@pytest.mark.parametrize("network", ["residual", "autoregressive"])
def test_scores_are_right_in_inference_mode(network):
    data = Geometric("conformal_pairs", 3, 200)
    model = fitted(data, network=network, oct_weight=0, steps=15)
    trainer = Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    (logged,) = trainer.test(model, data, verbose=False)
    x = torch.tensor(data.observations.values[data.rows["test"]])
    s = torch.tensor(data.observations.sources[data.rows["test"]])

    def by_row(function, rows):
        return torch.autograd.functional.jacobian(lambda r: function(r).sum(0), rows).transpose(
            0, 1
        )

    unmixing, mixing = by_row(model.encode, x), by_row(data.mix, s)
    power = (unmixing @ mixing) ** 2
    amari = sum((power.sum(axis) / power.amax(axis) - 1).sum(1) for axis in (1, 2)) / 6
    kl = -mixing.det().abs().log() - model.log_prob(x).detach()
    assert logged["test_c_oct"] == pytest.approx(oct_contrast(unmixing).mean().item(), rel=1e-4)
    assert logged["test_amari"] == pytest.approx(amari.mean().item(), rel=1e-4)
    assert logged["test_kl"] == pytest.approx(kl.mean().item(), rel=1e-4)
    assert min(logged["test_c_oct"], logged["test_l1"]) > 1e-4


def test_the_penalty_lowers_the_contrast_in_the_datas_own_geometry():
    # Orthogonal columns of very different lengths: scaling each channel would skew them.
    s = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    data = InMemory(Observations(s * [8, 1] @ ortho_group.rvs(2, random_state=0), sources=s))
    model = fitted(data, network="dense", depth=1, steps=20, lr=0.003)
    assert (
        oct_contrast(jacobian(model.encode, torch.tensor(data.observations.values))).mean() < 0.01
    )
    assert recovery(model, data) > 0.99
    sheared = InMemory(Observations(s @ [[1, 0], [1, 1]]))
    plain, penalised = (
        oct_contrast(jacobian(model.encode, torch.zeros(1, 2))).item()
        for model in (fitted(sheared, network="linear", oct_weight=w, steps=60) for w in (0, 50))
    )
    assert plain == pytest.approx(np.log(2) / 2, abs=0.05)
    assert penalised < 0.01


@pytest.mark.parametrize("noise", [0.0, 1e-3])
def test_an_oct_in_a_subspace_stays_one(noise):
    mixed = Geometric("moebius", 2, 1500).read()
    x = mixed.values / mixed.values.std(0).mean() @ ortho_group.rvs(4, random_state=3)[:2]
    x += noise * np.random.default_rng(0).standard_normal(x.shape)
    data = InMemory(Observations(x, sources=mixed.sources))
    model = fitted(data, network="conformal", n_components=2, steps=5)
    assert recovery(model, data) > 0.998


@pytest.mark.parametrize("prior", ["laplace", "gamma", "uniform", "gaussian_mixture"])
def test_any_prior_gives_a_normalised_density(prior):
    model = fitted(Geometric("polar", 2, 200), prior=prior, steps=10)
    # A tangent grid reaches the Möbius map's heavy tails.
    angles = (torch.arange(200, dtype=torch.float64) + 0.5) * torch.pi / 200 - torch.pi / 2
    points = torch.cartesian_prod(2 * angles.tan(), 2 * angles.tan())
    area = (2 + points**2 / 2).prod(1) * (torch.pi / 200) ** 2
    assert (model.log_prob(points).exp() * area).sum().item() == pytest.approx(1, abs=0.02)


def test_sources_keep_order_and_sign_on_the_next_table(polar):
    earlier, data = polar
    turn = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    moved = InMemory(Observations(1.1 * data.observations.values @ turn + 0.1))
    model = fitted(moved, init_from=earlier, steps=150)
    before = sources(earlier, data)
    assert correlations(sources(earlier, moved), before, "spearman").diagonal().min() < 0.99
    assert correlations(sources(model, moved), before, "spearman").diagonal().min() > 0.995


def test_a_resumed_fit_ends_where_an_unbroken_one_does(tmp_path):
    data = Geometric("polar", 2, 200, holdout=False)
    whole = fitted(data, depth=1, steps=120)
    fit(OCTFlow(depth=1, steps=120), data, seed=0, run_dir=tmp_path, max_epochs=1)
    resumed = OCTFlow(depth=1, steps=120)
    fit(resumed, data, ckpt_path=tmp_path / "checkpoints" / "last.ckpt")
    assert whole.findings["best_step"] == 120
    x = torch.tensor(data.observations.values)
    torch.testing.assert_close(resumed.encode(x), whole.encode(x))


@pytest.mark.parametrize(
    ("arguments", "promise"),
    [
        ({}, "locally only"),
        ({"network": "autoregressive"}, "locally only"),
        ({"oct_weight": 0}, "not identifiable"),
        ({"network": "linear"}, "identifiable"),
        ({"max_depth": 0}, "identifiable"),
        ({"network": "conformal"}, "identifiable"),
        ({"network": "conformal", "prior": "gaussian"}, "not identifiable"),
        ({"network": "volume_preserving", "prior": "laplace"}, "not identifiable"),
    ],
)
def test_the_theory_line_follows_table_1(arguments, promise):
    assert (
        prepared(np.random.default_rng(0).random((200, 3)), **arguments).theory().promise == promise
    )


@pytest.mark.parametrize(
    "arguments", [{"oct_weight": -1}, {"oct_weight": float("nan")}, {"ramp": 2}, {"steps": 0}]
)
def test_bad_settings_are_named(arguments):
    with pytest.raises(NicaError, match=next(iter(arguments))):
        OCTFlow(**arguments)


def test_wide_tables_are_refused_and_unlike_units_noticed():
    rng = np.random.default_rng(0)
    with pytest.raises(NicaError, match="n_components"):
        prepared(rng.random((2500, 201)))
    with pytest.warns(NicaWarning, match="own units"):
        prepared(rng.random((200, 2)) * [1, 1000])


def test_the_ramp_ends_at_the_whole_weight():
    weights = [Schedule(10, 0.5, 100, 0.1, 8).weight_at(step) for step in (0, 25, 50, 99)]
    assert weights == pytest.approx([0.5, 5**0.5, 10, 10])
    assert Schedule(10, 0, 100, 0.1, 8).weight_at(0) == 10


def test_under_drift_the_penalty_keeps_the_flow_near_the_truth():
    rows = pd.DataFrame(drift.track("drift_rotation", 0, times=3, steps=40)[0])
    end = rows[rows["time"] == 1].set_index("model")
    assert end["kl"].max() < 0.05
    assert end.loc["λ = 2", "l1"] < end.loc["λ = 0", "l1"] / 2
