"""Surfaces and their optimiser, against SciPy and quadrature."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nica_lightning._support.randomness import drawing, generator, seeded
from nica_lightning.flow.surfaces import kinds
from nica_lightning.flow.surfaces.base import Surface
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.noise import ChannelNoise
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.flow.surfaces.projection import Projection
from nica_lightning.metrics.mcc import mcc
from nica_lightning.search import settings
from nica_lightning.search.optimisers.soap import Soap
from nica_lightning.search.restarts import restarted
from nica_lightning.search.surfaces import evidence, factors, variational
from nica_lightning.search.surfaces.plan import Job, SurfaceSearch
from nica_lightning.search.surfaces.trials import restored


def normal(z):
    return torch.distributions.Normal(0.0, 1.0).log_prob(z).sum(1)


def chosen(plan):
    result = None
    with seeded(0), pytest.raises(StopIteration) as end:
        while True:
            result = plan.send(result).run()
    return end.value.value


def test_channel_noise_is_students_t():
    noise = ChannelNoise(3).double()
    noise.log_scale.data += torch.tensor([-2.0, 0.0, 1.0])
    noise.log_excess_degrees.data += torch.tensor([-1.0, 0.0, 9.0])
    t, x = noise.distribution(), torch.linspace(-9, 9, 30).double().view(10, 3)
    expected = stats.t(t.df.detach(), scale=t.scale.detach())
    np.testing.assert_allclose(noise.log_prob(x).detach(), expected.logpdf(x).sum(1))
    with seeded(0), drawing(), torch.no_grad():
        assert stats.kstest(expected.cdf(noise.sample(2000)).ravel(), "uniform").pvalue > 0.01


@given(st.integers(0, 100), st.integers(1, 3))
def test_a_planes_density_is_scipys_and_it_returns_its_coordinates(seed, k):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.standard_t(4, (200, 5)) @ rng.normal(size=(5, 5)) + 3)
    plane = Plane.fitted(x, k)
    variances, axes = np.linalg.eigh(np.cov(x.T, bias=True))
    turned, nu = (x - x.mean(0)).numpy() @ axes, float(plane.degrees)
    shape = np.diag(variances[:-k]) * (nu - 2) / nu
    expected = stats.multivariate_t(shape=shape, df=nu).logpdf(turned[:, :-k])
    expected += stats.norm(0, variances[-k:] ** 0.5).logpdf(turned[:, -k:]).sum(1)
    np.testing.assert_allclose(plane.log_prob(x, normal), expected, rtol=1e-6)
    torch.testing.assert_close(plane.encode(plane.decode(x[:, :k], noisy=True)), x[:, :k])


def test_a_projection_is_probabilistic_pca_in_the_columns_own_units():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(50, 2)) @ rng.normal(size=(2, 7)) + 0.3 * rng.normal(size=(50, 7))
    z, unit = z - z.mean(0), np.r_[rng.uniform(0.1, 9, 7), 0]  # The last column is constant.
    projection = Projection.onto(z, np.full(8, 5.0), unit, 2)
    x = torch.tensor(np.c_[z, np.zeros(50)] * unit + 5)
    ours = normal(projection(x)) + projection.logdet + projection.log_rest(x)
    axes = np.linalg.svd(z)[2]
    deviations = np.r_[projection.scale, [float(projection.noise)] * 5]
    covariance = (axes.T * deviations**2 @ axes) * np.outer(unit[:7], unit[:7])
    np.testing.assert_allclose(ours, stats.multivariate_normal(cov=covariance).logpdf(x[:, :7] - 5))
    assert float(projection.noise) == pytest.approx(0.3, rel=0.15)
    rest = projection.sample_rest(2000)
    assert (rest @ projection.project).abs().max() < 1e-12
    assert ((rest[:, :7].numpy() / unit[:7]) ** 2).sum(1).mean() == pytest.approx(5 * 0.09, rel=0.3)


def test_a_curved_surfaces_score_is_just_below_the_integral_over_its_latent():
    with seeded(0), drawing():
        s = torch.distributions.Laplace(0.0, 1.0).sample((1000, 1))
        x = torch.cat([s, s.tanh(), (s - 1).tanh()], 1) * 3 + 0.3 * torch.randn(1000, 3)
        surface = Curved(3, 1, 2)
    with seeded(0):
        surface.start_at(x, (s - s.mean()) / s.std(), x.std(0))
        variational.train(surface, x, 200, 0.02, generator())
    with torch.no_grad():
        grid, prior = torch.linspace(-15, 15, 3001)[:, None], lambda z: -z.abs().sum(1) - np.log(2)
        residuals = (x[:100, None] - surface.decode(grid)) / surface.unit
        joint = surface.noise.log_prob(residuals.flatten(0, 1)).view(100, -1) + prior(grid)
        exact = joint.logsumexp(1) + np.log(0.01) - surface.unit.log().sum()
        bound = surface.log_prob(x[:100], prior)
        elbo = (
            -surface.loss(x[:100].repeat(50, 1), torch.rand(5000, 1))[0] - surface.unit.log().sum()
        )
        torch.testing.assert_close(surface.log_prob(x[7:8], prior), bound[7:8])
    assert elbo.mean() < bound.mean()
    assert -0.02 < (exact - bound).mean() < 0.05


def test_correlated_noise_scores_as_its_integral_and_is_sampled_with_its_correlation():
    with seeded(0), drawing():
        s = torch.distributions.Laplace(0.0, 1.0).sample((2000, 1))
        shared = 0.3 * torch.randn(2000, 1) * torch.tensor([0, 1.0, -1.0, 0])
        x = torch.cat([s, s.tanh(), s.tanh(), -s], 1) * 3 + shared + 0.1 * torch.randn(2000, 4)
        surface = Curved(4, 1, 2)
    with seeded(0):
        surface.start_at(x, (s - s.mean()) / s.std(), x.std(0))
        variational.train(surface, x, 300, 0.02, generator())
    with seeded(0), drawing(), torch.no_grad():
        grid, prior = torch.linspace(-15, 15, 6001)[:, None], lambda z: -z.abs().sum(1) - np.log(2)
        independent = surface.log_prob(x[:100], prior)
        surface.correlate_noise(x, torch.Generator().manual_seed(0))
        bound = surface.log_prob(x[:100], prior)
        residuals = ((x[:100, None] - surface.decode(grid)) / surface.unit).flatten(0, 1)
        joint = surface.correlated.log_prob(residuals, normal).view(100, -1) + prior(grid)
        exact = joint.logsumexp(1) + np.log(0.005) - surface.unit.log().sum()
        noise = surface.decode(s, noisy=True) - surface.decode(s)
    assert -0.02 < (exact - bound).mean() < 0.1 and (bound - independent).mean() > 0.4
    assert noise.T.corrcoef()[1, 2] < -0.7


def test_a_flow_that_equals_the_surfaces_prior_leaves_its_loss_unchanged():
    surface, x, uniform = Curved(3, 2, 2), torch.randn(20, 3), torch.rand(20, 2)
    own = surface.loss(x, uniform)[0]
    same = surface.loss(x, uniform, lambda z: (-z.abs() - np.log(2)).sum(1))[0]
    torch.testing.assert_close(same, own)
    assert (surface.loss(x, uniform, normal)[0] - own).abs().mean() > 0.05


class Ring(Surface):
    """A toy surface of closed form: the unit circle, with Gaussian noise in three channels."""

    name = "ring"
    depth = 1

    @classmethod
    def fitted(cls, x, sources):
        return cls(x.shape[1], sources)

    def encode(self, x):
        return torch.atan2(x[:, 1:2], x[:, :1])

    def log_prob(self, x, prior, quick=False):
        radius = x[:, :2].norm(dim=1)
        noise = torch.stack([radius - 1, x[:, 2]], 1) / 0.02
        return prior(self.encode(x)) + normal(noise) - 2 * np.log(0.02) - radius.log()


def test_a_surface_of_closed_form_needs_only_its_registration(monkeypatch):
    monkeypatch.setitem(kinds.CLOSED_FORM, "ring", Ring)
    monkeypatch.setattr(settings, "SURFACE_PROBE_STEPS", 30)
    rng = np.random.default_rng(0)
    angle = rng.uniform(-2.3, 2.3, 900)
    x = np.c_[np.cos(angle), np.sin(angle), 0 * angle] + 0.02 * rng.normal(size=(900, 3))
    x = torch.tensor(x).float()
    rows = dict(zip(["train", "val", "test"], x.split([600, 150, 150]), strict=True))
    found = chosen(SurfaceSearch(rows, 1, False).fresh(1, False))
    assert isinstance(restored(found, 3), Ring)


@pytest.mark.parametrize(("k", "counting", "bent"), [(2, False, True), (4, True, False)])
def test_only_a_plane_that_the_rows_bend_from_rules_out_blocks(k, counting, bent, monkeypatch):
    def no_curve(*arguments):
        yield from ()

    monkeypatch.setattr(SurfaceSearch, "_curved", no_curve)
    rng = np.random.default_rng(0)
    x = np.tanh(rng.laplace(size=(900, 2)) @ rng.normal(size=(2, 4)))
    x = torch.tensor(x + 0.02 * rng.normal(size=x.shape)).float()
    rows = dict(zip(["train", "val", "test"], x.split([600, 150, 150]), strict=True))
    search = SurfaceSearch(rows, 2, False)
    chosen(search.fresh(k, counting))
    assert search.bent == bent


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4))
def test_restarts_go_on_while_they_gain_and_never_end_clearly_lower(scores):
    first, *later = scores
    asked = []

    def attempt(best):
        asked.append(best)
        return (yield Job("again", lambda: later[len(asked) - 1]))

    best = chosen(restarted(first, attempt, float, 0.3))
    assert best > max(asked) - 0.3
    assert all(np.diff(asked) > 0.3)
    assert len(asked) == 3 or later[len(asked) - 1] - asked[-1] <= 0.3


@pytest.mark.parametrize("shape", ["laplace", "uniform", "exponential"])
def test_curvature_is_a_property_of_the_surface_and_not_of_the_sources(shape):
    rng = np.random.default_rng(0)
    s = stats.zscore(getattr(rng, shape)(size=(3000, 2)))
    flat, noise = s @ rng.normal(size=(2, 8)), 0.1 * rng.standard_t(3, (3000, 8))
    gains = [
        evidence.curvature(*torch.tensor(x + noise).split(2400), 2).mean()
        for x in (flat, np.tanh(flat))
    ]
    assert gains[0] < 0.02 and gains[1] > 0.3


def test_channels_are_weighted_by_their_noise_only_where_factors_stand_clear():
    rng = np.random.default_rng(0)
    noise = np.geomspace(0.05, 2, 10)
    x = rng.laplace(size=(4000, 2)) @ rng.normal(size=(2, 10)) + noise * rng.normal(size=(4000, 10))
    z, deviations = stats.zscore(x), x.std(0)
    np.testing.assert_allclose(
        factors.channel_units(z, deviations, 2) * deviations, noise, rtol=0.5
    )
    units = factors.channel_units(z, deviations * np.r_[1e6, np.ones(9)], 4)
    assert np.ptp(np.log(units)) <= np.log(9) + 1e-9  # A column in another unit cannot dominate.


def test_soap_solves_an_ill_conditioned_regression_that_adam_does_not():
    random = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=random))[0]
    x = torch.randn(300, 8, generator=random) * torch.logspace(-2, 0, 8) @ turn
    truth, errors = torch.randn(8, 8, generator=random), []
    for kind in (Soap, torch.optim.Adam):
        weight, bias = torch.zeros(8, 8, requires_grad=True), torch.ones(8, requires_grad=True)
        optimiser = kind([weight, bias])
        for rate in np.linspace(0.1, 0, 300):
            (x @ (weight - truth) + bias).square().mean().backward()
            if kind is Soap:
                optimiser.step(rate)
            else:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
                optimiser.zero_grad()
        errors.append((weight - truth).norm() + bias.norm())
    assert errors[0] < 0.05 and errors[1] > 10 * errors[0]


def test_a_bend_with_more_variance_than_a_source_does_not_take_its_place(monkeypatch):
    monkeypatch.setattr(settings, "SURFACE_STEPS", 100)
    monkeypatch.setattr(settings, "SURFACE_PROBE_STEPS", 200)
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(3000, 2))
    # Five channels see the first source, five its bends, and only two the second source.
    x = np.repeat(np.c_[s[:, 0], np.abs(s[:, 0]), np.sin(2 * s[:, 0]), s[:, 1]], [5, 4, 1, 2], 1)
    x = torch.tensor((x - x.mean(0)) / x.std(0) + 0.1 * rng.normal(size=x.shape)).float()
    assert mcc(variational.rough_coordinates(x, 2, False).numpy(), s) < 0.6
    rows = dict(zip(["train", "val", "test"], x.split([2000, 500, 500]), strict=True))
    found = chosen(SurfaceSearch(rows, 2, False).fresh(2, False))
    assert mcc(restored(found, 12).encode(x).detach().numpy(), s) > 0.95
