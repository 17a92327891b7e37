"""The default solver: its derivatives against autograd, and what it finds."""

import copy

import numpy as np
import pytest
import torch
from scipy import optimize

from nica_lightning._support.errors import NicaWarning
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.mixings import mix
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.flow.density import Density
from nica_lightning.layers.rows import Rows
from nica_lightning.metrics.mcc import correlations
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations
from nica_lightning.search import settings
from nica_lightning.search.optimisers import curvature
from nica_lightning.search.optimisers.lbfgs import _inverse_hessian_times, minimise
from nica_lightning.search.optimisers.likelihood import Likelihood, log_likelihoods
from nica_lightning.search.ranks import Ranks
from nica_lightning.training.fit import fit

STUDENT = {"class_path": "student_t", "init_args": {"df": None}}
LAYOUTS = {
    "deep": (3, {"prior": "laplace", "depth": 2, "front": True}),
    "learned": (3, {"prior": "learned", "depth": 1, "tails": True}),
    "mixture": (3, {"prior": "gaussian_mixture", "depth": 0}),
    "half-line": (3, {"prior": "gamma", "depth": 0, "back": True}),
    "noise": (5, {"prior": "laplace", "depth": 1, "front": True}),
    "labels": (3, {"prior": "logistic", "depth": 1, "dynamics": {"labels": 3}}),
    "spectrum": (3, {"prior": "gamma", "depth": 0, "dynamics": {"lags": 2}}),
    "variance": (5, {"prior": "learned", "depth": 0, "dynamics": {"variance": True}}),
    "all dynamics": (
        3,
        {"prior": STUDENT, "depth": 1, "dynamics": {"labels": 3, "lags": 3, "variance": True}},
    ),
}
# Segments end at a gap after rows 11 and 12, and at a change of label after rows 24 and 33.
POSITION = torch.cat([torch.arange(12), torch.tensor([13]), torch.arange(20, 47)])
LABEL = torch.tensor([0] * 25 + [2] * 9 + [1] * 6)
BREAKS = [12, 13, 25, 34]


def problem(name):
    channels, layout = LAYOUTS[name]
    torch.manual_seed(0)
    density = Density(channels, 3, "dense", "learned", **layout).double().requires_grad_()
    for parameter in density.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return density, Rows(torch.randn(40, channels, dtype=torch.float64), POSITION, LABEL)


def likelihood(density, rows):
    return Likelihood(density.layers, density.source_model, rows, Ranks())


def log_density(density, rows, breaks):
    """Of each row, by the layers' definitions, with each segment taken on its own."""
    if density.dynamics is None:
        return density.log_prob(rows.x) + density.log_normaliser
    found, errors = [], density.dynamics.errors
    for x, label in zip(rows.x.tensor_split(breaks), rows.label.tensor_split(breaks), strict=True):
        (e, rest), segment = density(x), Rows(x, torch.arange(len(x)), label)
        for step in density.dynamics.steps.values():
            e, logdet = step.unmix(e, segment)
            rest = rest + logdet
        e, log_slope = errors.to_support(e)
        found.append(rest + (errors.log_prob(e) + log_slope).sum(1))
    return torch.cat(found)


def autograd(value, density, loss):
    """Its gradient by each weight; for a dense layer's `A = [W | b]`, by `E` in `A + E A`."""
    gradients = list(torch.autograd.grad(value, loss.weights))
    for i, layer in enumerate(loss.layers):
        if layer.relative:
            last_row = torch.eye(len(layer.weight) + 1)[-1:]
            gradients[i] = gradients[i] @ torch.cat([layer.weight.detach(), last_row]).T
        if layer is density.reduction:
            gradients[i][: density.sources] = 0
    return torch.cat([gradient.flatten() for gradient in gradients])


def row_scores(loss):
    scores = loss.derivatives(loss.start, loss.rows, "all").by_weight
    return torch.cat([score.flatten(0, 1) for score in scores])


def fitted(data, **options):
    model = Flow(**options)
    return model, fit(model, data, seed=0).summary


def table(x, sources=None):
    return InMemory(Observations(x, sources=sources))


@pytest.mark.parametrize(("chunk_rows", "cuts"), [(100, []), (11, [10, 20, 30])])
@pytest.mark.parametrize("name", LAYOUTS)
def test_loss_and_gradient_equal_autograd_in_any_chunks(name, chunk_rows, cuts, monkeypatch):
    monkeypatch.setattr(settings, "CHUNK_VALUES_CPU", 1)
    monkeypatch.setattr(settings, "CHUNK_ROWS", chunk_rows)
    density, rows = problem(name)
    loss, expected = likelihood(density, rows), log_density(density, rows, sorted(BREAKS + cuts))
    with torch.no_grad():
        value, gradient = loss(loss.start)
        each = log_likelihoods(density.layers, density.source_model, rows)
    torch.testing.assert_close(each, expected)
    torch.testing.assert_close(value, -expected.mean())
    torch.testing.assert_close(gradient, autograd(-expected.mean(), density, loss))


@pytest.mark.parametrize("row", [0, 7, 12, 24, 39])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_rows_score_is_the_gradient_by_weights_that_it_alone_uses(name, row):
    density, rows = problem(name)
    loss, own = likelihood(density, rows), torch.arange(40) == row
    fixed = likelihood(copy.deepcopy(density), rows)
    x, total = rows.x, 0
    for layer, other in zip(loss.layers, fixed.layers, strict=True):
        (y, logdet), (other_y, other_logdet) = layer.unmix(x, rows), other.unmix(x, rows)
        x, total = y.where(own[:, None], other_y), total + logdet.where(own, other_logdet)
    s, log_slope = loss.prior.to_support(x)
    log_prob = loss.prior.log_prob(s).where(own[:, None], fixed.prior.log_prob(s))
    expected = autograd(-(total + (log_prob + log_slope).sum(1)).sum(), density, loss)
    with torch.no_grad():
        torch.testing.assert_close(row_scores(loss)[:, row], expected)


@pytest.mark.parametrize("name", ["deep", "mixture", "all dynamics"])
@torch.no_grad()
def test_away_from_the_start_the_gradient_is_the_slope_along_a_move(name):
    density, rows = problem(name)
    loss = Likelihood(density.layers, density.source_model, rows, Ranks(), width=0.2)
    theta, step = loss.start + 0.1 * torch.randn_like(loss.start), torch.randn_like(loss.start)
    above, below = (loss(loss.move(theta, size * step))[0] for size in (1e-6, -1e-6))
    assert float((above - below) / 2e-6) == pytest.approx(float(loss(theta)[1] @ step), rel=1e-6)


@pytest.mark.parametrize("name", LAYOUTS)
@torch.no_grad()
def test_float32_with_its_kernels_follows_float64(name):
    density, rows = problem(name)
    exact = likelihood(density, rows)
    quick = likelihood(copy.deepcopy(density).float(), rows.with_values(rows.x.float()))
    close = {"rtol": 1e-3, "atol": 1e-3, "check_dtype": False}
    torch.testing.assert_close(quick(quick.start), exact(exact.start), **close)
    torch.testing.assert_close(row_scores(quick), row_scores(exact), **close)


@pytest.mark.parametrize("name", ["deep", "learned", "all dynamics"])
@torch.no_grad()
def test_the_whole_preconditioner_inverts_the_damped_fisher_matrix(name):
    loss = likelihood(*problem(name))
    scores, vector = row_scores(loss), torch.randn_like(loss.start)
    fisher = scores @ scores.T / 40
    fisher += torch.diag(settings.DAMPING + 1e-4 * fisher.diagonal())
    found = curvature.whole(loss, loss.start, ordered=False)(vector)
    torch.testing.assert_close(found, torch.linalg.solve(fisher, vector))


@pytest.mark.parametrize("fisher", [curvature.whole, curvature.by_layer])
@pytest.mark.parametrize("name", ["deep", "mixture", "noise", "all dynamics"])
@torch.no_grad()
def test_a_preconditioner_is_symmetric_and_positive(name, fisher):
    density, rows = problem(name)
    loss = likelihood(density, Rows.in_order(torch.cat([rows.x, rows.x.flip(0) / 2])))
    precondition = fisher(loss, loss.start, ordered=density.looks_back)
    matrix = torch.stack([precondition(unit) for unit in torch.eye(len(loss.start)).double()])
    torch.testing.assert_close(matrix, matrix.T)
    assert torch.linalg.eigvalsh(matrix).min() > 0


@torch.no_grad()
def test_one_step_with_the_blocks_nearly_unmixes_a_small_linear_mixture():
    torch.manual_seed(0)
    density = Density(3, 3, "dense", "learned", prior="logistic", depth=0).double()
    sources = torch.rand(4000, 3, dtype=torch.float64).logit()
    loss = likelihood(density, Rows.in_order(sources))
    best, _ = minimise(loss, loss.start, Ranks(), 100, 1e-12, move=loss.move)
    theta = loss.move(best, 0.02 * torch.randn_like(best))
    step = -curvature.by_layer(loss, theta, ordered=False)(loss(theta)[1])
    least, before, after = (loss(each)[0] for each in (best, theta, loss.move(theta, step)))
    assert after - least < 0.05 * (before - least)


def test_the_two_loop_recursion_equals_dense_bfgs_updates():
    torch.manual_seed(0)
    root, steps, g = (torch.randn(size).double() for size in [(6, 6), (4, 6), 6])
    changes, scales = steps @ (root @ root.T + torch.eye(6)), torch.rand(6).double() + 0.5
    inverse = scales.diag() * (steps[-1] @ changes[-1]) / (changes[-1] @ (scales * changes[-1]))
    for s, y in zip(steps, changes, strict=True):
        left = torch.eye(6) - s.outer(y) / (s @ y)
        inverse = left @ inverse @ left.T + s.outer(s) / (s @ y)
    torch.testing.assert_close(_inverse_hessian_times(g, steps, changes, scales.mul), inverse @ g)


def test_lbfgs_finds_rosenbrocks_minimum_and_never_steps_to_nan():
    def objective(theta):
        x = theta.numpy()
        value = optimize.rosen(x) if x.max() < 1.2 else np.nan
        return theta.new_tensor(value), torch.tensor(optimize.rosen_der(x))

    start = torch.zeros(4, dtype=torch.float64)
    theta, settled = minimise(objective, start, Ranks(), 500, 1e-14)
    assert settled
    np.testing.assert_allclose(theta, 1, atol=1e-4)
    assert not minimise(objective, start, Ranks(), 3, 1e-14)[1]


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
