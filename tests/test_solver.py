"""The default solver: its derivatives against autograd, and what it finds."""

import numpy as np
import pytest
import torch
from scipy import optimize, signal

from nica_lightning.data.arrays import InMemory
from nica_lightning.data.mixings import mix
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.errors import NicaWarning
from nica_lightning.metrics.mcc import correlations
from nica_lightning.models.flow import Flow
from nica_lightning.networks.density import Density
from nica_lightning.observations import Observations
from nica_lightning.solvers import likelihood
from nica_lightning.solvers.lbfgs import minimise
from nica_lightning.solvers.likelihood import Likelihood
from nica_lightning.solvers.ranks import Ranks
from nica_lightning.training.fit import fit

LAYOUTS = [
    (3, {"prior": "laplace", "depth": 2, "front": True}),
    (3, {"prior": "learned", "depth": 1}),
    (3, {"prior": "gaussian_mixture", "depth": 0}),
    (3, {"prior": "gamma", "depth": 0, "back": True}),
    (5, {"prior": "laplace", "depth": 1, "front": True}),
]


def problem(channels, layout):
    torch.manual_seed(0)
    density = Density(channels, 3, "dense", "learned", **layout).double().requires_grad_()
    for parameter in density.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return density, torch.randn(40, channels, dtype=torch.float64)


def autograd(density, loss, x):
    gradients = torch.autograd.grad(-density.log_prob(x).mean(), loss.weights)
    for weight, gradient in zip(loss.weights, gradients, strict=True):
        if density.reduction is not None and weight is density.reduction.weight:
            gradient[: density.sources] = 0
    return gradients


def fitted(data, **options):
    model = Flow(**options)
    return model, fit(model, data, seed=0).summary


def table(x, sources=None):
    return InMemory(Observations(x, sources=sources))


@pytest.mark.parametrize(("channels", "layout"), LAYOUTS)
def test_loss_and_gradient_equal_autograd_in_any_chunks(channels, layout, monkeypatch):
    monkeypatch.setitem(likelihood._CHUNK_VALUES, "cpu", 50)
    density, x = problem(channels, layout)
    loss = Likelihood(density, x, Ranks())
    with torch.no_grad():
        value, gradient = loss(loss.theta())
        assert value == pytest.approx(-float(density.log_prob(x).mean()))
    expected = torch.cat([g.flatten() for g in autograd(density, loss, x)])
    torch.testing.assert_close(gradient, expected)


@pytest.mark.parametrize(("channels", "layout"), LAYOUTS)
def test_each_rows_gradient_equals_autograd(channels, layout):
    density, x = problem(channels, layout)
    loss = Likelihood(density, x, Ranks())
    with torch.no_grad():
        scores = loss._pass(loss.theta(), x.T.contiguous(), each_row=True)[1]
    expected = autograd(density, loss, x[7:8])
    for weight, score, gradient in zip(loss.weights, scores, expected, strict=True):
        if weight.shape[1] == len(weight) + 1:  # A dense layer's is relative to its output.
            gradient = gradient @ torch.cat([weight, torch.eye(len(weight) + 1)[-1:]]).T
        torch.testing.assert_close(score[..., 7].flatten(), gradient.flatten())


def test_lbfgs_finds_rosenbrocks_minimum_and_never_steps_to_nan():
    def objective(theta):
        x = theta.numpy()
        return optimize.rosen(x) if x.max() < 1.2 else np.nan, torch.tensor(optimize.rosen_der(x))

    start = torch.zeros(4, dtype=torch.float64)
    theta, settled = minimise(objective, start, Ranks(), 500, 1e-14)
    assert settled
    np.testing.assert_allclose(theta, 1, atol=1e-4)
    assert not minimise(objective, start, Ranks(), 3, 1e-14)[1]


@pytest.mark.parametrize(
    ("mixing", "prior", "depth", "chosen"),
    [
        ("L", "laplace", 0, "laplace"),
        ("A", "laplace", 1, "laplace"),
        ("BB", "laplace", 2, "laplace"),
        ("A", "triangular", 1, "learned"),
        ("L", "uniform", 0, "learned"),
    ],
)
def test_depth_and_prior_follow_the_data(mixing, prior, depth, chosen):
    _, summary = fitted(Synthetic(mixing, 4, 5000, prior, seed=1))
    assert (summary["depth"], summary["prior"]) == (depth, chosen)
    assert summary["nonlinearity_helped"] == (depth > 0)
    assert summary["mcc"] > 0.98


def test_heavy_tails_do_not_pass_for_nonlinearity():
    _, summary = fitted(Synthetic("L", 4, 5000, "student_t"))
    assert not summary["nonlinearity_helped"]


@pytest.mark.filterwarnings("ignore::nica_lightning.errors.NicaWarning")
def test_rounding_does_not_pass_for_nonlinearity():
    s = np.random.default_rng(0).laplace(size=(2000, 3))
    _, summary = fitted(table((s @ [[1, 0.5, 0], [0, 1, -0.5], [0.5, 0, 1]]).round(), s))
    assert (summary["depth"], summary["nonlinearity_helped"]) == (0, False)
    assert summary["mcc"] > 0.96


@pytest.mark.filterwarnings("ignore::nica_lightning.errors.NicaWarning")
def test_a_mixture_of_binary_signals_is_unmixed():
    rng = np.random.default_rng(1)
    s = rng.integers(0, 2, (1000, 3)).astype(float)
    assert fitted(table(mix(s, "L", rng), s))[1]["mcc"] > 0.99


def test_a_block_does_not_stand_in_for_the_shapes_of_slow_waves():
    rng, t = np.random.default_rng(4), np.linspace(0, 8, 2000)
    s = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), signal.sawtooth(2 * np.pi * t)]
    s += 0.2 * rng.standard_normal(s.shape)
    s /= s.std(0)
    summary = fit(Flow(), table(mix(s, "L", rng), s), seed=4).summary
    assert summary["depth"] == 0 and summary["mcc"] > 0.99


def test_max_depth_caps_the_search():
    assert fitted(Synthetic("AA", 3, 2000), max_depth=1)[1]["depth"] == 1


@pytest.mark.parametrize("prior", ["gamma", "triangular", "gaussian_mixture"])
def test_a_given_prior_is_kept(prior):
    sources = "gamma" if prior == "gaussian_mixture" else prior
    _, summary = fitted(Synthetic("L", 3, 3000, sources), prior=prior, max_depth=1)
    assert summary["prior"] == prior
    assert summary["mcc"] > 0.98


def test_units_do_not_matter():
    x = Synthetic("A", 3, 1500).read().values
    found = [
        model.in_chunks(model.to_sources, rows)
        for rows in (x, x * [1e-9, 1, 1e9] + [0, 1e6, 0])
        for model in [fitted(table(rows), prior="laplace", max_depth=1)[0]]
    ]
    assert correlations(*found).diagonal().min() > 0.999


def test_fewer_sources_than_channels_reconstruct_every_channel():
    data = Synthetic("A", 2, 3000, n_channels=6, noise=0.02)
    model, summary = fitted(data, n_components=2, prior="laplace", max_depth=1)
    x = data.observations.values
    again = model.in_chunks(lambda rows: model.to_data(model.to_sources(rows)), x)
    assert summary["mcc"] > 0.99
    assert ((again - x).std(0) / x.std(0)).max() < 0.05


def test_redundant_columns_are_set_aside_and_restored():
    s = np.random.default_rng(0).laplace(size=(1000, 2))
    x = mix(s, "L", np.random.default_rng(0))
    x = np.c_[x, x.sum(1), np.full(1000, 7.0)]
    with pytest.warns(NicaWarning):
        model, summary = fitted(table(x, s), max_depth=0)
    assert (summary["n_sources"], summary["mcc"] > 0.99) == (2, True)
    np.testing.assert_allclose(model.in_chunks(lambda x: model.decode(model.encode(x)), x), x)


def test_sources_are_ordered_by_effect_and_rise_with_their_column():
    s = np.random.default_rng(0).laplace(size=(2000, 3))
    x = s @ np.array([[0.0, 0, -1], [-2, -1, -0.5], [0, 1, 0.1]])
    model, _ = fitted(table(x), max_depth=0, prior="laplace")
    found = correlations(model.in_chunks(model.to_sources, x), s * [-1, -1, 1])
    assert found[[1, 0, 2], [0, 1, 2]].min() > 0.99


def test_a_continued_fit_keeps_order_and_sign():
    x = Synthetic("B", 4, 6000).read().values
    first, _ = fitted(table(x[:3000]), prior="laplace", max_depth=1)
    later, second = x[3000:] * [1, 1.3, 0.8, 1], Flow(prior="laplace", max_depth=1)
    fit(second, table(later), seed=5, init_from=first)
    before = first.in_chunks(first.to_sources, x[3000:])
    assert correlations(second.in_chunks(second.to_sources, later), before).diagonal().min() > 0.95
