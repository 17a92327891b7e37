"""Charts of rigs: their parts against SciPy and known geometry, and whole fits."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.signal import lfilter
from sklearn.decomposition import FastICA
from small_runs import nica

from nica_lightning import NonlinearICA, load
from nica_lightning.flow.contrast import column_contrast, oct_contrast
from nica_lightning.metrics.mcc import mcc
from nica_lightning.search.charts import box, choice, graph, topographic
from nica_lightning.search.charts.aligning import aligned
from nica_lightning.search.charts.views import Views


def rank_mcc(found, true):
    return mcc(np.asarray(found), np.asarray(true), "spearman")


def arm(rows, seed=0):
    """Two joints that swing so far that any plane folds the surface."""
    rng = np.random.default_rng(seed)
    s = rng.uniform(-1, 1, (rows, 2))
    ends = np.cumsum(np.exp(1j * np.cumsum(s * [2.2, 1.5], axis=1)), axis=1)
    x = np.c_[ends.real, ends.imag, np.abs(ends[:, 1:] - [2j, -2])]
    return x + 0.02 * rng.normal(size=x.shape), s


def uniform(rows, k, seed=0):
    return torch.rand(rows, k, generator=torch.Generator().manual_seed(seed))


def turn(u, degrees):
    return (u - 0.5) @ box.rotation(torch.tensor(np.radians(degrees), dtype=torch.float32))


@given(st.integers(0, 100), st.integers(1, 3))
def test_the_basis_is_scipys_shifted_legendre_polynomials(seed, k):
    u, terms = uniform(7, k, seed), box.cross_terms(k, 8)
    each = special.eval_sh_legendre(terms.numpy(), u.numpy()[:, None]) * np.sqrt(
        2 * terms.numpy() + 1
    )
    np.testing.assert_allclose(box.basis(u, terms), each.prod(2), atol=1e-3)


@pytest.mark.parametrize("family", [box.polynomials, box.cosines])
def test_both_families_are_orthonormal_on_the_box(family):
    values = family((torch.arange(4000.0)[:, None] + 0.5) / 4000, 6)[:, 0]
    np.testing.assert_allclose(values.T @ values / 4000, np.eye(7), atol=1e-3)


def test_misfit_is_the_gaussian_loss_of_least_squares():
    u, noise = uniform(300, 2), uniform(300, 3, 1)
    y, features = noise + u[:, :1] * u[:, 1:], box.basis(u, box.cross_terms(2, 4))
    left = y - features @ torch.linalg.lstsq(features, y).solution
    entropy = stats.multivariate_normal(cov=(left.T @ left / 300).numpy()).entropy()
    expected = entropy - 1.5 * np.log(2 * np.pi * np.e)
    assert float(box.misfit(features, y, 0.0)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("k", [2, 3])
def test_a_mixed_box_is_turned_back_to_its_axes(k):
    u = uniform(1500, k)
    mixed = u @ (torch.eye(k) + torch.ones(k, k).triu(1) - torch.ones(k, k).tril(-1))
    assert abs(box.dependence(u)) < 0.005 and box.dependence(mixed) > 0.03
    assert rank_mcc(box.turned(mixed), u) > 0.99


@given(st.integers(0, 100))
def test_a_surfaces_contrast_is_that_of_the_square_map_that_it_holds(seed):
    square = np.random.default_rng(seed).normal(size=(4, 3, 3))
    embedded = stats.ortho_group.rvs(7, random_state=seed)[:, :3] @ square
    expected = oct_contrast(torch.tensor(square).inverse())
    torch.testing.assert_close(column_contrast(torch.tensor(embedded).mT), expected)


def test_the_graph_unrolls_a_spiral_and_its_first_harmonic_is_a_cosine():
    t = np.random.default_rng(0).permutation(np.linspace(0, 1, 500))
    spiral = (1 + 2 * t) * np.exp(12j * t)
    edges = graph.neighbourhood(np.c_[spiral.real, spiral.imag])
    assert abs(stats.spearmanr(graph.geodesic(edges, 1)[:, 0], t).statistic) > 0.999
    assert abs(np.corrcoef(graph.harmonics(edges, 2)[0][:, 0], np.cos(np.pi * t))[0, 1]) > 0.99


def test_repeated_settings_are_joined_and_far_clusters_are_not():
    rng = np.random.default_rng(0)
    repeats = np.arange(20.0).repeat(15)[:, None] + 1e-3 * rng.normal(size=(300, 2))
    assert graph.neighbourhood(repeats)[20].nnz >= 45  # Its repeats, and those on either side.
    assert graph.neighbourhood(repeats + 100 * (np.arange(300) % 2)[:, None]) is None


def test_a_map_is_drawn_to_the_corners_and_prefers_them():
    u = uniform(800, 2)
    y = torch.cat([u, u.square(), u.prod(1, keepdim=True)], 1) * 4 + 0.1 * uniform(800, 5, 1)
    y -= y.mean(0)
    near, across = (topographic.fitted(y, turn(u, by), [6] * 50) for by in (20, 45))
    assert rank_mcc(turn(u, 20), u) < 0.95 and rank_mcc(near.u, u) > 0.99
    assert near.likelihood > across.likelihood
    assert stats.kstest(near.u[:, 0], "uniform").statistic < 0.05


def test_aligning_finds_axes_that_a_disc_has_no_corners_for():
    u = uniform(1000, 2)
    u = u[(u - 0.5).norm(dim=1) < 0.5]
    x = torch.cat([(3 * u).sin(), (5 * u).cos(), u], 1) + 0.05 * uniform(len(u), 6, 1)
    views, start = Views(x, False), box.ranks(turn(u, 25))[None]
    slid = aligned(start, views.smooth, views.ranked, views.geodesics[0], views.neighbours)
    assert rank_mcc(start[0], u) < 0.92 and rank_mcc(slid[0], u) > 0.96


def test_a_consensus_matches_order_and_sign_and_leaves_out_another_solution():
    u = uniform(500, 2)
    first, second = (box.ranks(u + 0.25 * uniform(500, 2, seed)) for seed in (1, 2))
    found = choice.consensus([first, 1 - second.flip(1), box.ranks(turn(u, 45))])
    torch.testing.assert_close(found, (first + second) / 2)


def test_stretch_tells_limits_from_long_tails():
    u = box.ranks(uniform(2000, 2))
    assert choice.stretch(u, u) == pytest.approx(1, abs=0.02)
    assert choice.stretch(u, torch.tensor(stats.laplace.ppf(u)).float()) > 4


def test_an_idle_pose_is_found_and_a_squeezed_end_is_not():
    x = arm(500)[0]
    x[:75] = x[0] + 0.02 * np.random.default_rng(1).normal(size=(75, 6))
    resting = graph.at_rest(x, 2)
    assert resting[:75].mean() > 0.8 and resting[75:].mean() < 0.02
    squeezed = np.c_[uniform(500, 2) ** 4, np.zeros(500)]
    assert not graph.at_rest(squeezed, 2).any()


def test_a_spike_does_not_move_the_views():
    x = torch.tensor(arm(400)[0]).float()
    clean = Views(x, False).plain
    x[7, 2] = 30
    assert rank_mcc(Views(x, False).plain[:, :3], clean[:, :3]) > 0.98


def test_saturated_oscillators_keep_their_dynamics_and_get_no_chart():
    rng = np.random.default_rng(2)
    filters = [1, -0.8], [1, -0.9, 0.8]
    s = stats.zscore(np.column_stack([lfilter([1], a, rng.normal(size=800)) for a in filters]))
    x = np.tanh(np.tanh(0.6 * s @ rng.normal(size=(2, 8))) @ rng.normal(0, 0.6, (8, 8)))
    x += 0.02 * rng.normal(size=x.shape)
    ica = NonlinearICA(2, random_state=0).fit(x)
    assert ica.summary_["surface"] == "vae" and rank_mcc(ica.transform(x), s) > 0.99


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """A run on a few hundred rows, with its readings and settings."""
    folder = tmp_path_factory.mktemp("rig")
    x, s = arm(500)
    table = pd.DataFrame(x, columns=["$x^", "y", "tip x", "tip y", "left", "right"])
    table.to_csv(folder / "arm.csv", index=False)
    options = ["--data.path", folder / "arm.csv", "--model.n_components", 2]
    options += ["--trainer.precision", "64-true"]  # Surfaces are fitted in float32 even so.
    nica(["fit", "--config", "table.yaml", *options, "--run_dir", folder / "run"])
    return folder / "run", table, s


def test_the_default_recovers_a_folded_rig_where_fastica_cannot(rig):
    run, table, s = rig
    assert rank_mcc(FastICA(2, random_state=0).fit_transform(stats.zscore(table)), s) < 0.8
    assert rank_mcc(pd.read_csv(run / "sources.csv"), s) > 0.95
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["surface"], summary["theory"]) == ("chart", "no guarantee")
    assert summary["nonlinearity_helped"]


def test_a_chart_serves_new_rows_and_rebuilds_them(rig):
    run, table, _ = rig
    x, s = arm(300, seed=1)
    fitted, new = load(run), pd.DataFrame(x, columns=table.columns)
    assert rank_mcc(fitted.transform(new), s) > 0.95
    assert np.median(np.abs(fitted.reconstruct(new) - new)) < 0.05


def test_the_report_draws_the_rows_in_their_sources(rig):
    assert (rig[0] / "figures/coordinates.png").stat().st_size > 10_000
    assert "The rows in their sources" in (rig[0] / "report.html").read_text(encoding="utf-8")


def test_a_continued_chart_keeps_its_sources_on_part_of_the_box(rig, tmp_path):
    run, table, s = rig
    table[s[:, 0] > -0.3].to_csv(tmp_path / "part.csv", index=False)
    options = [
        "--data.path",
        tmp_path / "part.csv",
        "--init_from",
        run,
        "--run_dir",
        tmp_path / "b",
    ]
    nica(["fit", "--config", run / "config.yaml", *options])
    before = pd.read_csv(run / "sources.csv")[s[:, 0] > -0.3].reset_index(drop=True)
    assert pd.read_csv(tmp_path / "b/sources.csv").corrwith(before).min() > 0.97


def test_one_setting_along_a_spiral_is_unrolled_and_survives_a_pickle():
    rng = np.random.default_rng(0)
    t = rng.uniform(size=(400, 1))
    spiral = (1 + t) * np.exp(7j * t)
    x = np.c_[spiral.real, spiral.imag, t * (1 - t)] + 0.01 * rng.normal(size=(400, 3))
    ica = pickle.loads(pickle.dumps(NonlinearICA(1, random_state=0).fit(x)))
    assert rank_mcc(ica.transform(x), t) > 0.99
