"""`NonlinearICA`, as a scikit-learn user meets it."""

import pickle
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import trapezoid
from scipy.stats import ks_2samp
from sklearn.base import clone
from sklearn.decomposition import FastICA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.cli import main
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.metrics.mcc import correlations, mcc
from nica_lightning.models.oct import OCTFlow

TRUTH = Synthetic("A", 3, 2000, seed=1).read()
X = pd.DataFrame(TRUTH.values, pd.date_range("2020-01-01", periods=2000, name="day"), [*"abc"])
SMALL = Synthetic("L", 3, 300).read().values


def linear(**settings):
    return NonlinearICA(**{"max_depth": 0, "prior": "laplace", "random_state": 0} | settings)


@pytest.fixture(scope="module")
def ica():
    return NonlinearICA(random_state=0).fit(X)


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
@estimator_checks.parametrize_with_checks([NonlinearICA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_scikit_learns_checks_of_names(check):
    check("NonlinearICA", linear())


def test_it_unmixes_what_fastica_cannot_and_mixes_it_again(ica):
    sources = ica.transform(X)
    baseline = mcc(FastICA(random_state=0).fit_transform(X), TRUTH.sources)
    assert mcc(sources, TRUTH.sources) > 0.98 > baseline + 0.05
    assert ica.summary_["nonlinearity_helped"]
    np.testing.assert_allclose(ica.inverse_transform(sources), X, atol=1e-8)
    shuffled = pd.DataFrame(sources, columns=["s1", "s2", "s3"])[["s3", "s1", "s2"]]
    np.testing.assert_allclose(ica.inverse_transform(shuffled), X, atol=1e-8)
    with pytest.raises(ValueError, match="2 sources, but the model has 3"):
        ica.inverse_transform(sources[:, :2])


def test_order_and_sign_do_not_depend_on_the_seed(ica):
    other = NonlinearICA(max_depth=1, random_state=1).fit_transform(X)
    assert np.diag(correlations(other, ica.transform(X))).min() > 0.99


def test_the_score_is_a_density_in_the_datas_units_and_samples_follow_it():
    x = 40 * np.random.default_rng(0).gamma(4, size=(600, 1)) + 1000
    fitted, grid = NonlinearICA(max_depth=0, random_state=0).fit(x), np.linspace(500, 2500, 4001)
    assert trapezoid(np.exp(fitted.score_samples(grid[:, None])), grid) == pytest.approx(1, 1e-3)
    assert fitted.score(x) == pytest.approx(fitted.score_samples(x).mean())
    assert ks_2samp(fitted.sample(2000)[:, 0], x[:, 0]).pvalue > 0.01
    assert (fitted.sample(3, 1) == fitted.sample(3, 1)).all()
    assert (fitted.sample(3, 1) != fitted.sample(3, 2)).all()


def test_empty_rows_are_counted_and_keep_their_place():
    x = SMALL.copy()
    x[[0, 7]] = np.nan
    with pytest.warns(NicaWarning, match="2 of 300 rows are empty"):
        fitted = linear().fit(x)
    sources = fitted.transform(x)
    for found in (sources, fitted.inverse_transform(sources), fitted.score_samples(x)[:, None]):
        assert np.flatnonzero(np.isnan(found).any(1)).tolist() == [0, 7]
    assert fitted.score(x) == pytest.approx(fitted.score(np.delete(x, [0, 7], axis=0)))


def test_a_grid_search_over_a_pipeline_finds_that_depth_helps():
    pipeline = make_pipeline(StandardScaler(), linear()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"nonlinearica__max_depth": np.arange(2)}, cv=2).fit(X)
    assert search.best_params_ == {"nonlinearica__max_depth": 1}
    sources = search.transform(X)
    assert list(sources) == ["s1", "s2", "s3"] and sources.index.equals(X.index)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("random_state", [None, 3])
def test_it_is_quiet_and_leaves_no_trace(random_state, tmp_path, monkeypatch, capfd):
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), legacy, torch.get_rng_state().tolist()))

    monkeypatch.chdir(tmp_path)
    before = states()
    fitted = linear(random_state=random_state).fit(SMALL)
    fitted.sample(5)
    fitted.stability(SMALL, refits=1)
    assert states() == before
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


def test_a_pickle_gives_the_same_sources_and_holds_no_data(ica):
    pickled = pickle.dumps(ica)
    assert (pickle.loads(pickled).transform(X) == ica.transform(X)).all()
    assert len(pickled) < TRUTH.values.nbytes


def test_a_warm_start_keeps_order_and_sign_where_a_cold_one_does_not():
    sources = np.random.default_rng(0).laplace(size=(1000, 2))
    mixing = np.array([[1.0, 0.5], [0.5, -1.0]])
    before, after = sources * [3, 1] @ mixing, sources * [1, 3] @ mixing
    warm = linear(warm_start=True)
    first = warm.fit_transform(before)
    assert np.diag(correlations(warm.fit_transform(after), first)).min() > 0.9
    assert np.diag(correlations(clone(warm).fit_transform(after), first)).max() < 0.3
    with pytest.raises(NicaError, match="warm_start=False"):
        warm.set_params(n_components=1).fit(after)


def test_a_failed_fit_leaves_the_last_one_whole():
    fitted = linear().fit(X)
    before = fitted.transform(X)
    with pytest.raises(NicaError, match=r"Infinite values.*'q'"):
        fitted.fit(pd.DataFrame({"p": [1.0, 2, 3], "q": [1, np.inf, 2]}))
    assert (fitted.transform(X) == before).all()


def test_oct_weight_gives_an_oct_flow(monkeypatch):
    monkeypatch.setattr("nica_lightning.estimation.settings.OCTFlow", partial(OCTFlow, steps=2))
    fitted = NonlinearICA(oct_weight=5, max_depth=1, random_state=0).fit(SMALL[:, :2])
    assert (fitted.summary_["oct_weight"], fitted.summary_["theory"]) == (5, "locally only")


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"n_components": 4}, "there are 3 columns"),
        ({"n_components": 1.5}, "n_components"),
        ({"max_depth": -1}, "max_depth"),
        ({"oct_weight": -1}, "oct_weight"),
        ({"prior": 3}, "prior must be a registered name"),
        ({"random_state": -1}, "random_state"),
        ({"warm_start": "yes"}, "warm_start"),
        ({"prior": "lapalce"}, "choose from"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        NonlinearICA(**settings).fit(SMALL)


def test_a_saved_model_serves_load_and_the_command_line(ica, tmp_path, capsys):
    run, rows, output = tmp_path / "run", tmp_path / "rows.csv", tmp_path / "sources.csv"
    with pytest.raises(NotFittedError):
        NonlinearICA().save(run)
    ica.save(run)
    np.testing.assert_allclose(load(run).transform(X[["c", "a", "b"]]), ica.transform(X))
    X.to_csv(rows)
    main(["transform", str(run), str(rows), "--output", str(output)])
    np.testing.assert_allclose(pd.read_csv(output, index_col=0), ica.transform(X), atol=1e-9)
    assert "saved without its rows" in (run / "report.html").read_text(encoding="utf-8")
    with pytest.raises(NicaError, match="already holds a run"):
        ica.save(run)
    with pytest.raises(SystemExit):
        main(["stability", str(run)])
    assert "ica.save(FOLDER, X)" in capsys.readouterr().err


@pytest.mark.parametrize("rows", [X[:600], SMALL, X[:600].set_axis(["date", "x1", "s1"], axis=1)])
def test_saved_with_its_data_it_gets_the_same_verdict_from_the_command_line(rows, tmp_path):
    fitted = linear().fit(rows)
    fitted.save(tmp_path, rows)
    main(["stability", str(tmp_path), "--refits", "1"])
    written = pd.read_csv(tmp_path / "stability.csv").iloc[:, :3]
    pd.testing.assert_frame_equal(written, fitted.stability(rows, 1), check_dtype=False)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "sources.csv").iloc[:, -3:], fitted.transform(rows)
    )
