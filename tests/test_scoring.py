"""`nica score`: calibrated p-values, and what is to blame."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaWarning
from nica_lightning.cli import main
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import anomalies
from nica_lightning.fitted.surprise import levels_of, p_values
from nica_lightning.layers.rows import Rows
from nica_lightning.search.optimisers.likelihood import log_likelihoods

FIXTURES = Path(__file__).parent / "fixtures"


def fitted(**options):
    x = Synthetic("A", 4, 9000, seed=2, **options).read().values
    return NonlinearICA(max_depth=1, random_state=0).fit(x[:4000]), x[4000:]


@pytest.fixture(scope="module")
def independent():
    return fitted()


@pytest.fixture(scope="module")
def ordered():
    return fitted(prior="gaussian", dynamics="oscillators")


def test_levels_give_the_survival_function_and_go_on_beyond_the_rows():
    law = stats.gamma(5)
    levels = levels_of(torch.tensor(law.ppf((np.arange(5000) + 0.5) / 5000)))
    shares = np.array([0.9, 0.5, 0.05, 0.01, 0.003])
    assert p_values(torch.tensor(law.isf(shares)), levels).numpy() == pytest.approx(
        shares, rel=0.05
    )
    far = p_values(torch.tensor(law.isf([1e-5, 1e-8])), levels).numpy()
    assert 1e-5 < far[0] < 1e-4
    assert 1e-8 < far[1] < 1e-6


@pytest.mark.parametrize("case", ["independent", "ordered"])
def test_new_rows_have_uniform_p_values(case, request):
    ica, new = request.getfixturevalue(case)
    p = ica.score_rows(new)["p_value"]
    assert 0.005 < (p < 0.01).mean() < 0.02
    assert stats.kstest(p, "uniform").statistic < 0.05


def test_without_dynamics_the_likelihood_is_that_of_score_samples(independent):
    ica, new = independent
    rows = new[:200].copy()
    rows[::7, 1] = rows[3] = np.nan
    scores = ica.score_rows(rows)
    assert scores["log_likelihood"].to_numpy() == pytest.approx(
        ica.score_samples(rows), nan_ok=True
    )
    assert scores.isna().any(axis=1).to_numpy().nonzero()[0].tolist() == [3]


def test_with_dynamics_it_is_the_one_that_was_fitted(ordered):
    ica, new = ordered
    flow = ica.model_
    rows = Rows.in_order(flow.scaled(torch.tensor(new[:300])))
    own = log_likelihoods(flow.density.layers, flow.density.source_model, rows)
    expected = (own - flow.density.source_normaliser + flow.scaling.logdet).numpy()
    assert ica.score_rows(new[:300])["log_likelihood"][8:].to_numpy() == pytest.approx(expected[8:])


def test_a_normal_row_at_the_wrong_time_is_found_by_its_past(ordered):
    ica, new = ordered
    rows = new.copy()
    at = np.arange(100, 4900, 100)
    rows[at] = new[at[::-1] + 50]
    assert (ica.score_rows(rows)["p_value"][at] < 0.01).mean() > 0.9
    # As epochs of one row, they have no past, and are judged as rows without one.
    assert (ica.score_rows(rows[:, :, None])["p_value"] < 0.01).mean() < 0.03


def test_pieces_do_not_show(ordered, monkeypatch):
    ica, new = ordered
    whole = ica.score_rows(new)
    monkeypatch.setattr(anomalies, "_PIECE_VALUES", 8000)
    assert ica.score_rows(new)["p_value"].to_numpy() == pytest.approx(whole["p_value"], abs=1e-3)


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_the_blame_tells_a_sensor_from_a_source():
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(2200, 2)) @ rng.normal(size=(2, 10)) + rng.normal(0, 0.1, (2200, 10))
    ica = NonlinearICA(2, max_depth=0, random_state=0).fit(x[:2000])
    new = x[2000:]
    new[:20, 6] += 2
    new[20:40] += 20 * ica.mixing_[:, 1] * ica.transform(x[:2000])[:, 1].std()
    scores = ica.score_rows(new)
    assert (scores["p_value"][:40] < 0.01).all()
    assert scores["blame"][:40].tolist() == ["x7"] * 20 + ["s2"] * 20


def test_the_command_writes_a_table_with_the_rows_labels(independent, tmp_path, capsys):
    ica, new = independent
    ica.save(tmp_path / "run")
    table = pd.DataFrame(new[:100], columns=["x1", "x2", "x3", "x4"])
    table.insert(0, "date", pd.date_range("2024-01-01", periods=100))
    table.to_csv(tmp_path / "new.csv", index=False)
    command = ["score", str(tmp_path / "run"), str(tmp_path / "new.csv"), "--output"]
    main([*command, str(tmp_path / "scores.csv")])
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert list(scores) == ["date", "log_likelihood", "p_value", "blame"]
    assert scores["p_value"].to_numpy() == pytest.approx(ica.score_rows(new[:100])["p_value"])
    assert "of 100 rows have p < 0.01" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main([*command, str(tmp_path / "scores.wav")])
    assert "This result has text" in capsys.readouterr().err


@pytest.mark.parametrize("version", [1, 3])
def test_an_earlier_release_scores_and_fills_by_its_own_samples(version):
    old = load(FIXTURES / f"format{version}_flow.ckpt")
    rows = old.sample(2000, seed=5)
    with pytest.warns(NicaWarning, match="p-values come from its samples"):
        assert 0.003 < (old.score_rows(rows)["p_value"] < 0.01).mean() < 0.025
    rows.iloc[:10, 0] = np.nan
    assert old.transform(rows).notna().all().all()


def test_a_gross_fault_is_scored_and_not_refused(independent):
    ica, new = independent
    rows = new[:100].copy()
    rows[80:, 2] = 9999
    with pytest.warns(NicaWarning, match="scored as they are"):
        scores = ica.score_rows(rows)[80:]
    assert (scores["p_value"] < 1e-6).all()
    assert (scores["blame"] == "x3").all()


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_a_column_that_the_others_determine_is_watched_too():
    x = np.random.default_rng(0).laplace(size=(900, 3)) @ [[1, 2, 0], [0, 1, 1], [1, 0, 2]]
    x = np.column_stack([x, x[:, 0] + x[:, 1]])
    ica = NonlinearICA(max_depth=0, random_state=0).fit(x[:600])
    new = x[600:].round(2)
    new[:5, 3] += 1
    p = ica.score_rows(new)["p_value"]
    assert (p[:5] < 1e-6).all()
    assert (p[5:] < 0.01).mean() < 0.03
