"""A missing cell costs a cell."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, signal

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError
from nica_lightning.cli import main
from nica_lightning.data.arrays import InMemory
from nica_lightning.fitted.gaps import Filler, filled
from nica_lightning.flow.gaps import estimation
from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.io.signals import Recording
from nica_lightning.metrics.mcc import mcc
from nica_lightning.observations import Observations
from nica_lightning.trust.refits import Refitter

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
LINEAR = {"max_depth": 0, "random_state": 0}


def with_gaps(x, share=0.1, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def factors(n, m, k, noise, seed=0):
    rng = np.random.default_rng(seed)
    s = rng.laplace(size=(n, k))
    return s @ rng.normal(size=(k, m)) + noise * rng.normal(size=(n, m)), s


def error(found, x, gappy):
    return np.sqrt(np.mean(((found - x) / x.std(0))[np.isnan(gappy)] ** 2))


def conditional(covariance, x):
    """The textbook's mean and covariance of the missing entries of a vector."""
    gaps = np.isnan(x)
    slopes = linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps][:, gaps]).T
    left = covariance[gaps][:, gaps] - slopes @ covariance[~gaps][:, gaps]
    return slopes @ x[~gaps], left


def gaussian(matrix, autocorrelation=None):
    m = len(matrix)
    lags = np.zeros((m, 0)) if autocorrelation is None else autocorrelation
    return RowGaussian(*map(torch.tensor, (np.zeros(m), np.ones(m), matrix, lags)))


@given(st.integers(0, 1000), st.sampled_from([(6, 6), (200, 3)]))
def test_gaps_get_the_conditional_mean(seed, shape):
    rng = np.random.default_rng(seed)
    m, r = shape
    matrix = rng.normal(size=shape) + 3 * np.eye(*shape)
    if r < m:  # With 100 gaps a row has two blocks.
        matrix = linalg.orth(matrix) * rng.uniform(0.3, 0.95, r)
    whitening = matrix if r == m else np.eye(m) - matrix @ matrix.T
    x = rng.normal(size=m)
    x[rng.permutation(m)[: m // 2]] = np.nan
    found = gaussian(matrix).filled(torch.tensor(x[None]))[0].numpy()
    expected, _ = conditional(linalg.inv(whitening @ whitening.T), x)
    assert found[np.isnan(x)] == pytest.approx(expected, abs=1e-3)
    assert np.array_equal(found[~np.isnan(x)], x[~np.isnan(x)])


def test_draws_have_the_conditional_covariance():
    matrix = np.random.default_rng(0).normal(size=(4, 4)) + 2 * np.eye(4)
    x = np.array([np.nan, 1.0, np.nan, -0.5])
    random = torch.Generator().manual_seed(0)
    draws = gaussian(matrix).filled(torch.tensor(x).repeat(20_000, 1), random=random)[:, [0, 2]]
    mean, covariance = conditional(linalg.inv(matrix @ matrix.T), x)
    assert draws.mean(0).numpy() == pytest.approx(mean, abs=0.02)
    assert draws.T.cov().numpy() == pytest.approx(covariance, rel=0.05, abs=0.003)


def test_rows_in_order_are_filled_as_one_gaussian_process_on_each_side_of_a_break():
    rng = np.random.default_rng(0)
    rho = np.array([0.95, 0.6])
    mixing = np.array([[1.0, 0.5], [-0.3, 1.0]])
    covariance = sum(
        np.kron(linalg.toeplitz(rho[c] ** np.arange(30)), np.outer(mixing[c], mixing[c]))
        for c in range(2)
    )
    halves = with_gaps(rng.multivariate_normal(np.zeros(60), covariance, 2), 0.2)
    model = gaussian(linalg.inv(mixing), rho[:, None] ** np.arange(1, 3))
    found = model.filled(torch.tensor(halves.reshape(60, 2)), torch.arange(60) % 30 > 0)
    for own, half in zip(found.view(2, 60).numpy(), halves, strict=True):
        assert own[np.isnan(half)] == pytest.approx(conditional(covariance, half)[0], abs=1e-3)


def test_em_finds_a_column_that_is_mostly_missing():
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.1], [0.3, 0.1, 1]])
    x = np.random.default_rng(0).multivariate_normal([5, 0, -5], covariance, 4000)
    x[:3000, 0] = x[3000:, 2] = np.nan
    found = estimation.fitted(torch.tensor(x), torch.arange(4000) > 0)
    root = (found.matrix.inverse() * found.unit).numpy()
    assert (root.T @ root)[1] == pytest.approx(covariance[1], abs=0.07)
    assert found.mean.numpy() == pytest.approx([5, 0, -5], abs=0.07)


@pytest.mark.parametrize(("n", "m", "k"), [(440, 100, 4), (100, 700, 3)])
def test_a_wide_table_with_no_complete_row(n, m, k):
    x, s = factors(n, m, k, 0.3)
    gappy = with_gaps(x)
    ica = NonlinearICA(k, **LINEAR).fit(gappy)
    assert mcc(ica.transform(gappy), s) > 0.97
    noise = np.sqrt(np.mean((0.3 / x.std(0)) ** 2))
    assert error(ica.reconstruct(gappy), x, gappy) < 1.15 * noise
    assert np.array_equal(np.isnan(ica.clean(gappy, "s1")), np.isnan(gappy))


def test_a_source_for_each_column_with_no_complete_row():
    x, s = factors(4000, 12, 12, 0)
    gappy = x.copy()
    gappy[np.arange(4000), np.arange(4000) % 12] = np.nan
    ica = NonlinearICA(**LINEAR).fit(gappy)
    assert mcc(ica.transform(x), s) > 0.97
    assert np.isfinite(ica.transform(gappy)).all()


@pytest.fixture(scope="module")
def bent():
    mixed = np.random.default_rng(0).laplace(size=(2000, 2)) @ [[1, 0.9], [0.2, -0.2]]
    x = np.column_stack([np.exp(mixed[:, 0] / 3), np.arcsinh(2 * mixed[:, 1])])
    return x, NonlinearICA(max_depth=1, random_state=0).fit(with_gaps(x))


def test_a_flow_gives_the_mean_and_the_marginal_of_its_own_density(bent):
    _, ica = bent
    grid = np.linspace(-5, 5, 4001)
    for present in (0.7, 1.0, 1.5):
        density = np.exp(ica.score_samples(np.column_stack([np.full(4001, present), grid])))
        marginal = integrate.trapezoid(density, grid)
        row = [[present, np.nan]]
        assert ica.score_samples(row)[0] == pytest.approx(np.log(marginal), abs=0.05)
        mean = integrate.trapezoid(density * grid, grid) / marginal
        assert ica.reconstruct(row)[0] == pytest.approx([present, mean], abs=0.05)


def test_a_row_is_filled_alike_alone_and_after_pickling_and_an_empty_one_not_at_all(bent):
    x, ica = bent
    gappy = with_gaps(x[:50], 0.3)
    found = ica.transform(gappy)
    assert np.array_equal(np.isnan(found).any(1), np.isnan(gappy).all(1))
    again = pickle.loads(pickle.dumps(ica))
    alone = np.vstack([again.transform(row[None]) for row in gappy])
    assert alone == pytest.approx(found, nan_ok=True)


def test_a_curved_surface_fills_better_than_a_plane():
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(400, 1))
    x = np.tanh(s * rng.uniform(0.5, 2, 8) + rng.uniform(-1, 1, 8)) + rng.normal(0, 0.02, (400, 8))
    gappy = with_gaps(x)
    curved = NonlinearICA(1, max_depth=1, random_state=0).fit(gappy)
    flat = NonlinearICA(1, **LINEAR).fit(gappy)
    assert curved.summary_["surface"] == "post_nonlinear"
    assert mcc(curved.transform(gappy), s, "spearman") > 0.99
    errors = [error(ica.reconstruct(gappy), x, gappy) for ica in (curved, flat)]
    assert errors[0] < errors[1]


@pytest.fixture(scope="module")
def smooth():
    noise = np.random.default_rng(0).laplace(size=(3, 3000))
    poles = [[1, -1.9 * np.cos(f), 0.9] for f in (0.1, 0.3, 0.6)]
    s = np.column_stack([signal.lfilter([1], a, e) for a, e in zip(poles, noise, strict=True)])
    return s / s.std(0) @ [[1, 0.5, -0.4], [-0.6, 1, 0.5], [0.5, -0.7, 1]], s


def test_neighbours_fill_a_gap_only_if_the_rows_are_in_order(smooth):
    x, s = smooth
    gappy = with_gaps(x)
    ica = NonlinearICA(**LINEAR).fit(gappy)
    found = ica.transform(gappy)
    assert mcc(found[np.isfinite(found).all(1)], s[np.isfinite(found).all(1)]) > 0.99
    order = np.random.default_rng(0).permutation(np.flatnonzero(np.isnan(gappy).sum(1) == 1))[:80]
    alone = np.vstack([ica.transform(row[None]) for row in gappy[order]])
    assert ica.transform(gappy[order]) == pytest.approx(alone)


def test_cleaning_after_a_high_pass_is_not_thrown_by_a_gap(smooth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = pd.DataFrame(smooth[0] + [500, -300, 900], columns=list("abc"))
    gappy = whole.where(~np.isnan(with_gaps(smooth[0], 0.02)))
    gappy.to_csv("gappy.csv", index=False)
    options = ["--data.rate=200", "--data.highpass=1", "--model.max_depth=0", "--run_dir=run"]
    main(["fit", "--config=table.yaml", "--data.path=gappy.csv", *options])
    main(["predict", "--ckpt_path=run", "--output=predicted.csv"])
    pd.testing.assert_frame_equal(pd.read_csv("predicted.csv"), pd.read_csv("run/sources.csv"))
    cleaned, expected = (load("run").clean(each, "s1") for each in (gappy, whole))
    assert cleaned.isna().equals(gappy.isna())
    assert (cleaned - expected).abs().max().max() < 0.5 * (whole - expected).std().max()


def test_a_stock_that_lists_late_keeps_the_others_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    returns = factors(600, 4, 4, 0)[0] / 300
    prices = pd.DataFrame(100 * np.exp(returns.cumsum(0)), columns=["A", "B", "C", "NEW"])
    prices.insert(0, "Date", pd.bdate_range("2020-01-01", periods=600))
    prices.loc[:449, "NEW"] = np.nan
    prices.to_csv("prices.csv", index=False)
    main(["fit", "--config=stocks.yaml", "--data.path=prices.csv", "--run_dir=run"])
    sources = pd.read_csv("run/sources.csv", index_col=0)
    assert sources.shape == (599, 4)
    assert sources.notna().all().all()
    assert "Cumulative log return" in (tmp_path / "run/report.html").read_text()


def test_a_second_search_resumes_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.arcsinh(2 * factors(700, 3, 3, 0)[0])
    np.save("x.npy", with_gaps(x, 0.25))
    start = ["fit", "--config=table.yaml", "--data.path=x.npy", "--model.max_depth=1"]
    main([*start, "--run_dir=whole"])
    depths = pd.read_csv("whole/metrics.csv")["depth"]
    again = int(np.flatnonzero(depths.diff() < 0)[0]) + 1
    main([*start, "--run_dir=cut", f"--trainer.max_epochs={again}"])
    main(["fit", "--config=cut/config.yaml", "--ckpt_path=cut", "--trainer.max_epochs=-1"])
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{run}/sources.csv") for run in ("whole", "cut")))


def test_a_column_without_values_is_refused_by_name():
    x = pd.DataFrame(factors(200, 3, 3, 0)[0], columns=["a", "b", "dead"])
    x.loc[2:, "dead"] = np.nan
    with pytest.raises(NicaError, match="'dead' are nearly all gaps"):
        NonlinearICA().fit(x)


def test_an_average_reference_stays_exact_among_few_complete_rows():
    x = factors(600, 24, 24, 0)[0]
    x -= x.mean(1, keepdims=True)
    ica = NonlinearICA(**LINEAR).fit(with_gaps(x))
    assert ica.n_components_ == 23
    one_gap = x[:20].copy()
    one_gap[:, 5] = np.nan
    assert ica.reconstruct(one_gap) == pytest.approx(x[:20], abs=1e-3)
    assert ica.score_samples(one_gap) == pytest.approx(ica.score_samples(x[:20]), abs=0.01)


def test_the_few_values_of_a_column_in_a_long_table_are_seen():
    x = 1000 + np.random.default_rng(0).normal(size=(45_000, 3))
    x[:-180, 2] = np.nan
    rows = estimation.sampled(x, np.arange(45_000))
    assert len(rows) < 20_000
    assert np.isfinite(x[rows, 2]).sum() == 180


def test_each_half_of_a_verdict_has_its_own_values_of_a_late_column():
    x = factors(400, 3, 3, 0)[0]
    x[:360, 2] = np.nan
    halves = Refitter(InMemory(Observations(x)), 0).halves
    assert np.isfinite(x[halves, 2]).sum(axis=1).tolist() == [20, 20]


def test_the_drift_in_a_gap_comes_from_its_own_stretch(bent):
    x, ica = bent
    values = x[:30].copy()
    values[10:13, 0] = values[20:, 1] = np.nan
    offsets = np.repeat([[0, 7], [50, 7], [90, 7]], 10, axis=0)
    rows = Recording(values, breaks=np.array([10, 20]), unfiltered=values + offsets)
    found = filled(ica.model_, rows)
    assert found.recorded - found.values == pytest.approx(offsets)


def test_a_projection_that_runs_away_leaves_a_gap_near_the_gaussians_value(bent, monkeypatch):
    x, ica = bent
    filler = Filler(ica.model_)
    monkeypatch.setattr(filler, "projected", lambda rows: rows + rows.sum(1, keepdim=True))
    gappy = torch.tensor([[x[:, 0].max(), np.nan]])
    start = filler.gaussian.filled(gappy)
    found = filler._on_the_surface(gappy, start, torch.tensor([False]), None)
    assert found[0, 1] == pytest.approx(filler.projected(start)[0, 1])
