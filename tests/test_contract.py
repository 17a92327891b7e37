"""What every registered prior, activation and flow must do, in float64."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from nica_lightning import load, registry
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import checkpoint
from nica_lightning.flow.networks import FLOW_NETWORKS
from nica_lightning.models.flow import Flow

PRIORS, ACTIVATIONS = registry.names("priors"), registry.names("activations")
INVERTIBLE = [name for name in ACTIVATIONS if registry.resolve("activations", name).invertible]
FLOWS = [
    *({"prior": name} for name in PRIORS),
    *({"activation": name} for name in INVERTIBLE),
    *({"network": name} for name in FLOW_NETWORKS),
]
flows = pytest.mark.parametrize("options", FLOWS, ids=lambda o: "-".join(*o.items()))


def shaken(module, by=0.2):
    """Away from its start, where a learned part is often the identity."""
    for parameter in module.double().parameters():
        parameter.data += by * torch.randn_like(parameter) * parameter.requires_grad
    return module.requires_grad_(False)


def part(kind, name):
    torch.manual_seed(0)
    return shaken(registry.build(kind, name))


def flow(options, k):
    torch.manual_seed(0)
    model = Flow(**{"prior": "laplace", "depth": 2, **options})
    data = Synthetic("L", k, 200)
    data.setup()
    model.prepare(data)
    for name, weight in model.named_parameters():
        if ".dense." in name:  # Well conditioned, so that a grid can resolve the density.
            weight.data = 0.8 * torch.eye(k, k + 1).to(weight)
    return shaken(model, 0.1), torch.tensor(data.observations.values[:20])


def at(function, value):
    return float(function(torch.tensor([[value]], dtype=torch.float64)))


@pytest.mark.parametrize("name", PRIORS)
def test_prior_integrates_to_one_and_its_samples_follow_it(name):
    prior = part("priors", name)
    draws = prior.sample((4000, 1)).double().numpy()[:, 0]
    low, high = prior.support
    assert low <= draws.min() and draws.max() <= high
    edges = [low, *np.quantile(draws, np.linspace(0.1, 0.9, 9)), high]
    masses = [
        integrate.quad(lambda s: math.exp(at(prior.log_prob, s)), a, b, epsabs=1e-6)[0]
        for a, b in itertools.pairwise(edges)
    ]
    assert sum(masses) == pytest.approx(1, abs=1e-4)
    assert np.abs(np.cumsum(masses) - np.linspace(0.1, 1, 10)).max() < 0.03


@pytest.mark.parametrize(
    ("name", "reference"),
    {
        "laplace": stats.laplace(),
        "gaussian": stats.norm(),
        "logistic": stats.logistic(),
        "student_t": stats.t(4),
        "gamma": stats.gamma(5, scale=0.2),
        "exponential": stats.expon(),
        "uniform": stats.uniform(-1, 2),
        "triangular": stats.triang(0.5, -1, 2),
        "log_laplace": stats.loglaplace(1 / 0.3),
        "asymmetric_laplace": stats.laplace_asymmetric(3**-0.5, scale=0.75**0.5),
    }.items(),
)
def test_prior_equals_scipy(name, reference):
    s = np.linspace(-2.95, 2.95, 60)
    found = part("priors", name).log_prob(torch.tensor(s)[:, None])[:, 0]
    np.testing.assert_allclose(found.exp(), reference.pdf(s), atol=1e-12)


@pytest.mark.parametrize("name", PRIORS)
def test_prior_has_the_kinks_it_declares_and_no_others(name):
    prior = registry.build("priors", name).double().requires_grad_(False)
    low, high = prior.support
    s = torch.arange(max(low, -3) + 0.2, min(high, 3) - 0.2, 1e-4, dtype=torch.float64)
    jumps = prior.log_prob(s[:, None])[:, 0].diff(n=2).abs() / 1e-4
    assert sorted({round(float(x), 2) for x in s[1:-1][jumps > 0.05]}) == list(prior.kinks)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_is_what_its_flags_say(name):
    activation = part("activations", name)
    x = torch.linspace(-6, 6, 12001, dtype=torch.float64)[:, None]
    y = activation(x)[:, 0]
    assert bool((y.diff() > 0).all()) == activation.invertible
    assert bool(y.diff(n=2).abs().max() < 1e-5) == activation.analytic
    assert (at(activation, -1e12) < -10 and at(activation, 1e12) > 10) == activation.onto


@pytest.mark.parametrize("name", INVERTIBLE)
@given(value=st.floats(-5, 5).filter(lambda v: abs(v) not in (0, 1)))
def test_activation_has_the_right_slope_and_inverse(name, value):
    activation = part("activations", name)
    x = torch.tensor([[value]], dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(activation(x), x)
    y, log_slope = activation.with_log_slope(x)
    torch.testing.assert_close(y, activation(x))
    torch.testing.assert_close(log_slope, slope.log())
    torch.testing.assert_close(activation.log_slope(x), slope.log())
    torch.testing.assert_close(activation.inverse(y), x)


@pytest.mark.parametrize("name", INVERTIBLE)
def test_activation_gradients_match_finite_differences(name):
    x = torch.linspace(-2.3, 2.9, 7, dtype=torch.float64)[:, None].requires_grad_()
    activation = part("activations", name)
    assert torch.autograd.gradcheck(activation.with_log_slope, x, check_forward_ad=True)


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - set(INVERTIBLE)))
def test_flow_refuses_an_activation_that_is_not_invertible(name):
    with pytest.raises(NicaError, match="invertible activation"):
        Flow(activation=name)


@flows
def test_flow_log_determinant_inverse_and_checkpoint(options, tmp_path):
    model, x = flow(options, 3)
    s = model.encode(x)
    jacobian = torch.autograd.functional.jacobian(lambda x: model.encode(x).sum(0), x)
    logdet = jacobian.transpose(0, 1).slogdet().logabsdet
    torch.testing.assert_close(model.log_prob(x), model.density.prior.log_prob(s).sum(1) + logdet)
    torch.testing.assert_close(model.decode(s), x, atol=1e-5, rtol=1e-5)

    checkpoint.write(checkpoint.finished(model, None, ["a", "b", "c"]), tmp_path / "m.ckpt")
    with pytest.warns(NicaWarning, match="no particular order"):
        assert torch.equal(load(tmp_path / "m.ckpt").model.log_prob(x), model.log_prob(x))


@flows
def test_flow_that_is_onto_integrates_to_one_and_its_samples_follow_it(options):
    model, _ = flow(options, 2)
    t = torch.linspace(-6, 6, 301, dtype=torch.float64)
    t = (t[1:] + t[:-1]) / 2
    axis, widths = t.sinh(), t.cosh() * (t[1] - t[0])
    density = model.log_prob(torch.cartesian_prod(axis, axis)).exp().nan_to_num()
    mass = density.view(300, 300) * widths * widths[:, None]
    if model.density.network.onto:
        draws = model.sample(3000)
        assert float(mass.sum()) == pytest.approx(1, abs=0.01)
    else:
        with pytest.warns(NicaWarning, match="Rejected") as caught:
            draws = model.sample(3000)
        rejected = float(str(caught[0].message).split()[1].rstrip("%")) / 100
        assert float(mass.sum()) == pytest.approx(1 - rejected, abs=0.03)
    edges = (t + (t[1] - t[0]) / 2).sinh()
    for column in (0, 1):
        expected = mass.sum(1 - column).cumsum(0) / mass.sum()
        found = (draws[:, column, None] <= edges).double().mean(0)
        assert (found - expected).abs().max() < 0.04


@pytest.mark.parametrize(
    ("options", "promise"),
    [
        ({}, "identifiable"),
        ({"activation": "tanh"}, "identifiable"),
        ({"activation": "tanh", "prior": "triangular"}, "in theory only"),
        ({"activation": "leaky_relu"}, "no guarantee"),
        ({"prior": "learned"}, "no guarantee"),
        ({"activation": "tanh", "prior": "gamma"}, "not identifiable"),
        ({"prior": "gaussian"}, "not identifiable"),
        ({"network": "linear", "prior": "student_t"}, "identifiable"),
        ({"network": "linear", "prior": "gaussian"}, "not identifiable"),
    ],
)
def test_theory(options, promise):
    assert flow(options, 2)[0].theory().promise == promise
