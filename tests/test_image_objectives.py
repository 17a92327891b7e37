import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.metrics import roc_auc_score

from nica_lightning import registry
from nica_lightning.fitted.vae.convolutional import PaperAutoencoder
from nica_lightning.fitted.vae.pyramid import (
    centre_weights,
    laplacian_pyramid,
    pyramid_depth,
    pyramid_loss,
)
from nica_lightning.flow.posterior import Posterior, gaussian_kl, laplace_kl
from nica_lightning.metrics.attributes import auc, best_sources


def quadrature_kl(q, p):
    edges = sorted([*q.interval(1 - 1e-13), q.median(), p.median()])
    density = lambda z: q.pdf(z) * (q.logpdf(z) - p.logpdf(z))  # noqa: E731
    return sum(
        integrate.fixed_quad(density, *edges[i : i + 2], n=200)[0] for i in range(len(edges) - 1)
    )


@pytest.mark.parametrize(
    ("exact", "family"), [(laplace_kl, stats.laplace), (gaussian_kl, stats.norm)]
)
@given(loc=st.floats(-4, 4), log_scale=st.floats(-3, 1))
def test_kl_matches_quadrature(exact, family, loc, log_scale):
    found = exact(*torch.tensor([loc, log_scale], dtype=torch.float64))
    assert found == pytest.approx(
        quadrature_kl(family(loc, math.exp(log_scale)), family()), abs=1e-8
    )


@pytest.mark.parametrize(
    ("name", "arguments", "q_family", "prior"),
    [
        ("laplace", {"loc": 0.5, "scale": 2.0}, stats.laplace, stats.laplace(0.5, 2)),
        ("gaussian", {"loc": 0.5, "scale": 2.0}, stats.norm, stats.norm(0.5, 2)),
        ("student_t", {}, stats.laplace, stats.t(4)),
    ],
)
def test_posterior_draws_and_kl(name, arguments, q_family, prior):
    n = 20_000
    spec = {"class_path": name, "init_args": arguments}
    posterior = Posterior(registry.build("priors", spec), *torch.full((2, n, 1), -0.7))
    levels = (torch.arange(n)[:, None] + 0.5) / n
    z, kl = posterior.draw(levels)
    q = q_family(-0.7, math.exp(-0.7))
    np.testing.assert_allclose(z, q.ppf(levels.numpy()), atol=1e-4)
    assert posterior.variance[0, 0] == pytest.approx(q.var(), rel=1e-5)
    assert kl.mean() == pytest.approx(quadrature_kl(q, prior), abs=1e-3)


def test_sampled_kl_on_a_half_line():
    n = 20_000
    prior = registry.build("priors", "exponential")
    posterior = Posterior(prior, torch.full((n, 1), 0.3), torch.full((n, 1), -1.0))
    z, kl = posterior.draw((torch.arange(n)[:, None] + 0.5) / n)
    entropy = stats.differential_entropy(z[:, 0].double().numpy())
    assert z.min() > 0
    assert kl.mean() == pytest.approx(-entropy - prior.log_prob(z).mean().item(), abs=0.01)


def test_extreme_encodings_stay_finite_and_in_float32():
    encoded = torch.tensor([[1e4, -1e4, -1e4, 1e4]], dtype=torch.bfloat16, requires_grad=True)
    net = PaperAutoencoder((1, 8, 8), 2, [4], "softplus")
    net.encoder = torch.nn.Identity()
    posterior = Posterior(registry.build("priors", "laplace"), *net.encode(encoded))
    z, kl = posterior.draw(torch.tensor([[2.0**-25, 1 - 2.0**-24]]))
    (z + kl).sum().backward()
    assert z.dtype == kl.dtype == torch.float32
    assert all(t.isfinite().all() for t in (z, kl, encoded.grad))


@given(height=st.integers(8, 70), width=st.integers(8, 70), levels=st.integers(1, 4))
def test_pyramid_rebuilds_its_image(height, width, levels):
    x = torch.rand(2, 3, height, width, dtype=torch.float64, generator=torch.manual_seed(0))
    pyramid = laplacian_pyramid(x, levels)
    assert len(pyramid) == levels
    rebuilt = pyramid[-1]
    for band in reversed(pyramid[:-1]):
        rebuilt = band + torch.nn.functional.interpolate(rebuilt, band.shape[2:], mode="bilinear")
    torch.testing.assert_close(rebuilt, x, atol=1e-14, rtol=0)


def test_pyramid_separates_scales():
    board = (-1.0) ** (torch.arange(16) + torch.arange(16)[:, None])
    fine, middle, rest = laplacian_pyramid(board[None, None] + 3, 3)
    assert torch.equal(fine[0, 0], board)
    assert not middle.any()
    assert (rest == 3).all()
    assert [pyramid_depth(side, side) for side in (8, 32, 64, 128)] == [1, 3, 4, 5]


def test_ratio_one_is_the_papers_loss():
    x, y = torch.rand(2, 1, 3, 32, 32, generator=torch.manual_seed(0))
    pairs = zip(laplacian_pyramid(x, 3), laplacian_pyramid(y, 3), strict=True)
    paper = sum(4**j * (a - b).abs().sum() for j, (a, b) in enumerate(pairs))
    assert pyramid_loss(x - y, 3).item() == pytest.approx(paper.item() / x.numel() / 3, rel=1e-5)


def test_centre_weights_average_one_and_fall_as_a_gaussian():
    weights = centre_weights(9, 21, 0.5)
    assert weights.mean() == pytest.approx(1)
    assert weights[4, 15] / weights[4, 10] == pytest.approx((math.exp(-0.5) + 0.05) / 1.05)


@given(seed=st.integers(0, 1000))
def test_auc_matches_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores, truth = rng.integers(0, 5, (40, 2)), rng.random((40, 2)) < 0.5
    expected = [[roc_auc_score(t, s) for s in scores.T] for t in truth.T]
    np.testing.assert_allclose(auc(scores, truth), expected)


def test_source_and_sign_are_chosen_without_the_held_out_rows():
    yes = np.arange(10) < 5
    truth = pd.DataFrame({"hat": yes, "never": False})
    train = np.c_[np.arange(10) % 2, -1.0 * yes]
    table = best_sources(train, truth, np.c_[yes, yes], truth)
    assert table.to_numpy().tolist() == [["hat", "s2", -1, 1.0, 0.0]]


def test_the_pyramid_loss_of_no_images_is_empty():
    assert pyramid_loss(torch.zeros(0, 3, 16, 16), 2).shape == (0,)
