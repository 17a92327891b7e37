"""The contrast, the networks' Jacobians, the metrics and the mixings, against autograd."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nica_lightning._support.errors import NicaError
from nica_lightning.data.geometric import Geometric
from nica_lightning.flow.contrast import jacobian, oct_contrast, with_jacobian
from nica_lightning.flow.networks import flow_network
from nica_lightning.flow.networks.conformal import MoebiusHead, moebius
from nica_lightning.metrics.geometric import AmariDistance, ForwardKL, L1Error, OCTContrast

NETWORKS = ["residual", "conformal", "autoregressive", "volume_preserving", "dense", "linear"]
seeds = st.integers(0, 2**31)


def shaken(name, d=5, size=0.2):
    """A network away from its start, and rows for it."""
    torch.manual_seed(0)
    network = flow_network(name)(d, 2, "learned").double()
    for parameter in network.parameters():
        parameter.data += size * torch.randn_like(parameter)
    return network, torch.randn(4, d, dtype=torch.float64)


def autograd_jacobians(function, x):
    each = [torch.autograd.functional.jacobian(lambda r: function(r[None])[0], row) for row in x]
    return torch.stack(each)


@pytest.mark.parametrize("name", NETWORKS)
def test_jacobian_logdet_and_inverse_agree_with_autograd(name):
    network, x = shaken(name)
    expected = autograd_jacobians(lambda x: network(x)[0], x)
    u, logdet, found = with_jacobian(network, x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(logdet, expected.slogdet().logabsdet)
    torch.testing.assert_close(network.inverse(u), x)
    with torch.inference_mode():
        torch.testing.assert_close(with_jacobian(network, x.clone())[2], expected)


@pytest.mark.parametrize("name", ["residual", "autoregressive", "dense"])
def test_contrast_equals_the_definition_on_the_mixing_at_d5(name):
    network, x = shaken(name)
    u, logdet, unmixing = with_jacobian(network, x)
    mixing = autograd_jacobians(network.inverse, u.detach())
    expected = torch.stack(
        [sum(column.norm().log() for column in m.T) - m.det().abs().log() for m in mixing]
    )
    torch.testing.assert_close(oct_contrast(unmixing, logdet), expected, atol=1e-7, rtol=0)
    by_rows = unmixing.norm(dim=2).log().sum(1) - logdet
    assert (by_rows - expected).abs().max() > 1e-4


@pytest.mark.parametrize("name", ["residual", "autoregressive", "dense"])
def test_the_contrast_has_the_gradient_of_finite_differences(name):
    network, x = shaken(name, d=3)

    def contrast():
        _, logdet, unmixing = with_jacobian(network, x)
        return oct_contrast(unmixing, logdet).sum()

    parameters = [p for p in network.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(before := contrast(), parameters, materialize_grads=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.data += 1e-8 * gradient
    slope = sum(gradient.square().sum() for gradient in gradients)
    torch.testing.assert_close((contrast() - before) / 1e-8, slope, rtol=1e-4, atol=0)


@given(st.floats(0.01, 100))
def test_a_shear_has_the_contrast_of_its_angle(shear):
    unmixing = torch.tensor([[[1.0, -shear], [0.0, 1.0]]], dtype=torch.float64)
    assert oct_contrast(unmixing).item() == pytest.approx(math.log1p(shear**2) / 2)


@given(seeds, st.integers(2, 7))
def test_contrast_ignores_rotating_the_data_and_scaling_the_sources(seed, d):
    rng = np.random.default_rng(seed)
    unmixing = torch.tensor(rng.standard_normal((3, d, d)))
    rotation = torch.tensor(stats.ortho_group.rvs(d, random_state=rng))
    changed = torch.tensor(rng.lognormal(size=(d, 1))) * unmixing @ rotation
    assert (oct_contrast(unmixing) > 0).all()
    torch.testing.assert_close(oct_contrast(changed), oct_contrast(unmixing))


@given(st.sampled_from(["moebius", "polar", "conformal_pairs"]), st.integers(2, 7), seeds)
def test_the_mixings_are_octs(mixing, d, seed):
    data = Geometric(mixing, d, n_samples=8, seed=seed)
    mixing_jacobian = data.truth(torch.tensor(data.read().sources))[0]
    assert oct_contrast(mixing_jacobian.inverse()).abs().max() < 1e-10
    lengths = mixing_jacobian.norm(dim=1)
    conformal = mixing == "moebius" or (mixing, d) == ("conformal_pairs", 2)
    assert torch.allclose(lengths, lengths[:, :1]) == conformal


def test_the_drifting_mixings_are_the_papers():
    s, t = torch.tensor([[0.3, -0.8]], dtype=torch.float64), 0.6
    r, phi = 0.3 + t / 2 * math.sin(0.3 + t) + 3, (-0.8 + t) / 2
    polar = Geometric("drift_polar", time=t).mix(s)
    np.testing.assert_allclose(polar[0], [r * math.sin(phi), r * math.cos(phi)])
    turn = torch.linalg.matrix_exp(t * s.new_tensor([[0, 1], [-1, 0]]))
    data = Geometric("drift_rotation", time=t)
    torch.testing.assert_close(data.mix(s)[0], turn @ s.new_tensor([0.6, -0.8]))
    gaussian = stats.multivariate_normal(cov=turn @ s.new_tensor([4, 1]).diag() @ turn.T)
    assert data.truth(s)[1].item() == pytest.approx(gaussian.logpdf(data.mix(s)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"mixing": "spiral"},
        {"mixing": "drift_polar", "n_sources": 3},
        {"n_sources": 1},
        {"time": 0.5},
        {"n_samples": 10**10},
    ],
)
def test_a_mixture_that_cannot_be_made_is_refused(arguments):
    with pytest.raises(NicaError, match=f"{list(arguments)[-1]}"):
        Geometric(**arguments)


@given(seeds, st.integers(2, 6))
def test_the_moebius_layer_is_two_inversions_and_a_shift(seed, d):
    rng = np.random.default_rng(seed)
    x, bend = torch.tensor(rng.standard_normal((5, d))), torch.tensor(rng.standard_normal(d))

    def invert(v):
        return v / v.square().sum(1, keepdim=True)

    torch.testing.assert_close(moebius(x, bend)[0], invert(invert(x) - bend))
    torch.testing.assert_close(moebius(moebius(x, bend)[0], -bend)[0], x)


def test_the_conformal_network_keeps_angles_from_any_start():
    head = MoebiusHead(4, orthogonal=True).double()
    head.start_at(torch.randn(4), torch.randn(4, 4).double(), torch.randn(4))
    for parameter in head.parameters():
        parameter.data.normal_()
    contrast = oct_contrast(jacobian(lambda x: head(x)[0], torch.randn(9, 4).double()))
    assert contrast.abs().max() < 1e-10


def test_the_volume_preserving_network_has_one_determinant():
    network, x = shaken("volume_preserving")
    jacobians = autograd_jacobians(lambda x: network(x)[0], x)
    assert jacobians.det().std() < 1e-12 < 1e-3 < jacobians.std(0).max()


def test_the_residual_network_stays_invertible_under_large_weights():
    network, _ = shaken("residual", d=2, size=0.0)
    network.outer.data.normal_(std=50.0)
    x = 3 * torch.randn(500, 2, dtype=torch.float64)
    torch.testing.assert_close(network.inverse(network(x)[0]), x)


def test_metrics_weigh_every_row_alike_across_batches():
    shear = torch.tensor([[[1.0, 0.5], [0.0, 1.0]]])
    swap = torch.tensor([[[0.0, -3.0], [2.0, 0.0]]]).expand(3, 2, 2)
    amari, contrast = AmariDistance(), OCTContrast()
    for unmixing in (shear, swap):
        amari.update(unmixing, torch.eye(2).expand_as(unmixing))
        contrast.update(unmixing)
    assert amari.compute() == pytest.approx((0.25 + 0.25) / 4 / 4)
    assert contrast.compute() == pytest.approx(math.log(1.25) / 2 / 4)


def test_forward_kl_matches_the_closed_form():
    true, model = torch.distributions.Normal(0.0, 1.0), torch.distributions.Normal(1.0, 2.0)
    x = true.icdf((torch.arange(20_000) + 0.5) / 20_000)
    expected = torch.distributions.kl_divergence(true, model).item()
    assert ForwardKL()(model.log_prob(x), true.log_prob(x)) == pytest.approx(expected, abs=1e-3)


def test_l1_error_forgives_order_sign_and_scale_only_when_aligned():
    s = torch.randn(50, 3)
    assert L1Error()(s + torch.tensor([1.0, -2.0, 0.0]), s) == pytest.approx(3.0)
    found = s[:, [2, 0, 1]] * torch.tensor([-2.0, 0.5, 3.0]) + 1
    assert L1Error(align=True)(found, s) < 1e-5 < 1 < L1Error()(found, s)
