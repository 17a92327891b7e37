"""Fitting with a label for each row, from a table's column or from Python."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from small_runs import assert_same_end, nica, resume

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.conditions import as_labels, coded
from nica_lightning.data.table import Table
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow
from nica_lightning.models.vae import VAE
from nica_lightning.observations import Observations
from nica_lightning.training.fit import fit
from nica_lightning.trust.refits import Refitter

# Gaussian sources in random order, which only their labels can tell apart.
RNG = np.random.default_rng(0)
CODES = pd.factorize(RNG.integers(3, size=900))[0]
SOURCES = RNG.normal(size=(900, 2)) * np.array([[1, 3], [3, 1], [2, 2]])[CODES] + CODES[:, None]
X = pd.DataFrame(SOURCES @ [[1, 0.6], [-0.5, 1]], columns=["a", "b"])
SITES = np.array(["NA", "none", "=EU"])[CODES]
LINEAR = ["--config", "table.yaml", "--model.max_depth", "0", "--trainer.enable_progress_bar=false"]


def linear(**settings):
    return NonlinearICA(max_depth=0, random_state=0, **settings)


def ready(data):
    data.setup()
    return data


def labelled(labels):
    values = np.random.default_rng(0).normal(size=(len(labels), 2))
    return ready(InMemory(Observations(values, condition=as_labels(labels, len(labels)))))


@pytest.fixture(scope="module")
def ica():
    return linear().fit(X, condition=SITES)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    X.assign(Site=CODES - 1, Other=CODES[::-1]).to_csv(folder / "rows.csv", index=False)
    data = ["--data.path", folder / "rows.csv", "--data.columns", "a,b"]
    said = nica(["fit", *LINEAR, *data, "--data.condition", "site", "--run_dir", folder / "run"])
    assert "location and scale for each label" in said
    return folder / "run"


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize(
    "names",
    [["NA", "none", "-"], [-1, 0, 1], [0.5, 1.5, 2.0], ["1", "2", "2b"], ["x y", "1", "01"]],
    ids=str,
)
def test_a_column_of_text_or_numbers_gives_the_same_codes(names, suffix, tmp_path):
    frame, path = X.assign(**{"My Site": np.array(names)[CODES]})[:120], tmp_path / f"x{suffix}"
    write = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[suffix]
    write(path, index=False)
    found = ready(Table(str(path), condition="my  site")).observations
    assert found.columns == ["a", "b"] and found.labels is None
    assert (found.condition == CODES[:120]).all()


@pytest.mark.parametrize(("other", "expected"), [(["EU", "AS"], [0, 1, 2]), ([1, 2], [-1, 0, 1])])
def test_na_is_a_label_among_words_however_late_they_come_and_a_gap_among_numbers(
    other, expected, tmp_path
):
    X.assign(site=np.repeat(["NA", *other], 300)).to_csv(tmp_path / "x.csv", index=False)
    with pytest.warns(NicaWarning, match="no label") if -1 in expected else nullcontext():
        found = ready(Table(str(tmp_path / "x.csv"), condition="site")).observations
    assert (found.condition == np.repeat(expected, 300)).all()


def test_an_unnamed_column_is_a_condition_too_and_new_rows_need_not_have_it(tmp_path):
    np.save(tmp_path / "x.npy", np.column_stack([CODES, X]))
    table = ready(Table(str(tmp_path / "x.npy"), condition="x1"))
    assert table.observations.columns == ["x2", "x3"]
    assert (table.read_input(tmp_path / "x.npy", ["x2", "x3"]).values == X.to_numpy()).all()
    with pytest.warns(NicaWarning, match="taken as"):
        assert (table.read_input(X.to_numpy(), ["x2", "x3"]).values == X.to_numpy()).all()


def test_the_condition_is_never_a_source_and_days_still_label_the_rows(tmp_path):
    X.assign(day=[f"2024-01-0{code + 1}" for code in CODES], n=CODES).to_csv(tmp_path / "x.csv")
    path = str(tmp_path / "x.csv")
    assert Table(path, "a,b,n", condition="n").read().columns == ["a", "b"]
    assert Table(path, "a,b", condition="day").read().labels.name == "day"
    with pytest.raises(NicaError, match=r"no column 'site'\. Its columns are"):
        Table(path, condition="site").read()


@pytest.mark.parametrize("labels", [np.repeat(range(20), 40), np.tile(range(20), 40)])
def test_each_label_is_held_out_and_halved_in_blocks_of_its_own(labels):
    data = labelled(labels)
    splits = Refitter(data, 0).splits.values()
    for split, size in zip(splits, (20, 20, 40), strict=True):
        for part, share in (("train", 0.75), ("val", 0.15), ("test", 0.1)):
            assert (np.diff(split[part]) > 0).all()
            assert (np.bincount(labels[split[part]]) == share * size).all()
    held_out = np.isin(np.flatnonzero(labels == 3), data.rows["test"])
    assert np.flatnonzero(held_out).tolist() == [14, 15, 38, 39]


def test_rows_without_a_label_are_left_out_and_still_get_sources():
    labels = SITES.astype(object)
    labels[:5] = None, np.nan, "", " ", pd.NA
    with pytest.warns(NicaWarning, match=r"5 row\(s\) have no label"):
        assert min(rows.min() for rows in labelled(labels).rows.values()) == 5
    with pytest.warns(NicaWarning, match="no label"):
        assert np.isfinite(linear().fit_transform(X, condition=labels)).all()


def test_rare_labels_are_pooled_and_a_single_one_is_dropped():
    with pytest.warns(NicaWarning, match="'b', 'c' have under 20 rows .* 20 row"):
        data = labelled(["a"] * 20 + ["b"] * 19 + ["c"] + ["d"] * 20)
    assert data.observations.condition.tolist() == [0] * 20 + [1] * 20 + [2] * 20
    with pytest.warns(NicaWarning, match="same label"):
        assert linear().fit(X, condition=[7] * 900).summary_["dynamics"] == []
    with pytest.warns(NicaWarning, match="'typo'"):
        assert mcc(linear().fit_transform(X, condition=[*SITES[:-1], "typo"]), SOURCES) > 0.99


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (RNG.normal(size=200), "looks continuous"),
        (RNG.normal(size=5000).round(1), "looks continuous"),
        ([f"row {i}" for i in range(200)], "a name for each row"),
        (np.arange(3003) // 3, "limit is 1,000"),
        ([None] * 200, "Fill the labels in"),
        ([[1], [1, 2]] * 100, "one text or number"),
    ],
)
def test_what_is_no_label_is_refused(labels, message):
    with pytest.raises(NicaError, match=message):
        labelled(labels)


@pytest.mark.parametrize("condition", [SITES[1:], "site", X])
def test_a_condition_of_another_shape_is_refused(condition):
    with pytest.raises(NicaError, match="one label for each of the 900 rows"):
        linear().fit(X, condition=condition)


@pytest.mark.parametrize("model", [lambda: Flow(solver="adam"), OCTFlow, VAE])
def test_a_model_that_cannot_use_labels_says_so_and_writes_nothing(model, tmp_path):
    with pytest.raises(NicaError, match=r"cannot use labels\. Leave out"):
        fit(model(), labelled(SITES), run_dir=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_labels_separate_gaussian_sources_and_y_stays_ignored(ica):
    assert ica.summary_["dynamics"] == ["labels"] and mcc(ica.transform(X), SOURCES) > 0.99
    assert np.isfinite(ica.score_samples(pd.DataFrame(ica.sample(5), columns=X.columns))).all()
    assert linear().fit(X, SITES).summary_["dynamics"] == []
    for same in (CODES - 1, pd.Series(SITES, dtype="category"), pd.DataFrame(SITES)):
        assert (linear().fit_transform(X, condition=same) == ica.transform(X)).all()


def test_a_pipeline_passes_the_labels_on():
    pipeline = make_pipeline(StandardScaler(), linear())
    assert pipeline.fit(X, nonlinearica__condition=SITES)[-1].summary_["dynamics"] == ["labels"]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(linear().set_fit_request(condition=True), StandardScaler())
        assert pipeline.fit(X, condition=SITES)[0].summary_["dynamics"] == ["labels"]


def test_a_warm_start_takes_other_labels_or_none():
    ica = linear(warm_start=True).fit(X, condition=SITES)
    first = ica.transform(X)
    assert np.allclose(ica.fit_transform(X, condition=CODES == 0), first, atol=1.5)
    assert ica.fit(X).summary_["dynamics"] == []
    assert ica.fit(X, condition=SITES).summary_["dynamics"] == ["labels"]


def test_stability_needs_the_labels_and_judges_ties_within_them(ica):
    table = ica.stability(X, refits=1, condition=SITES)
    assert (table["stability"] > 0.95).all()
    assert not any(source["tied"] for source in table.attrs["sources"])
    assert all("labels" in source["evidence"] for source in table.attrs["sources"])
    with pytest.raises(NicaError, match=r"fitted with labels.*condition=labels"):
        ica.stability(X)
    with pytest.raises(NicaError, match="fitted without labels"):
        linear().fit(X).stability(X, condition=SITES)


@pytest.mark.filterwarnings("error::nica_lightning._support.errors.NicaWarning")
def test_a_saved_copy_keeps_the_labels(tmp_path, capsys):
    rows = X.rename(columns={"a": "condition"})
    ica = linear().fit(rows, condition=SITES)
    ica.save(tmp_path / "with", rows, condition=SITES)
    assert (pd.read_parquet(tmp_path / "with/data.parquet")["condition_"] == SITES).all()
    nica(["stability", tmp_path / "with", "--refits", "1"])
    found = pd.read_csv(tmp_path / "with/stability.csv")["stability"]
    assert np.allclose(found, ica.stability(rows, 1, SITES)["stability"])
    with pytest.warns(NicaWarning, match="Without the condition"):
        ica.save(tmp_path / "without", rows)
    with pytest.raises(SystemExit):
        nica(["stability", tmp_path / "without"])
    assert "fitted with labels" in capsys.readouterr().err
    with pytest.raises(NicaError, match="Give X too"):
        ica.save(tmp_path / "bare", condition=SITES)


@pytest.mark.parametrize("extra", [{}, {"Site": None}, {"Site": "new"}], ids=str)
def test_using_a_run_needs_no_label(extra, run, tmp_path, capsys):
    path, output = tmp_path / "new.csv", tmp_path / "out.csv"
    X.assign(**extra).to_csv(path, index=False)
    nica(["predict", "--ckpt_path", run, "--data.path", path, "--output", output])
    sources = pd.read_csv(run / "sources.csv")
    pd.testing.assert_frame_equal(pd.read_csv(output), sources)
    pd.testing.assert_frame_equal(load(run).transform(path), sources)
    pd.testing.assert_frame_equal(load(run).reconstruct(path), X)
    assert not capsys.readouterr().err


def test_a_run_is_tested_on_the_rows_that_it_held_out(run):
    loss = float(nica(["test", "--ckpt_path", run]).split()[-1])
    summary = json.loads((run / "summary.json").read_text())
    assert loss == pytest.approx(-summary["test_log_likelihood"], abs=1e-5)


def test_a_run_resumes_with_its_own_labels_and_starts_another_with_any(run, tmp_path, capsys):
    start, stopped = ["fit", "--config", run / "config.yaml"], tmp_path / "stopped"
    nica([*start, "--run_dir", stopped, "--trainer.max_epochs", "1"])
    shutil.copy(run / "config.yaml", stopped)
    with pytest.raises(SystemExit):
        nica(resume(stopped, "--data.condition", "Other"))
    assert "labels differ" in capsys.readouterr().err
    nica(resume(stopped))
    assert_same_end(stopped, run)
    other = ["--data.condition", "Other", "--run_dir", tmp_path / "next"]
    assert "for each label" in nica([*start, "--init_from", run, *other])


def test_accents_join_however_they_are_encoded_and_letter_case_is_pointed_out():
    labels = np.repeat(["Z\u00fcrich", "Zu\u0308rich", "z\u00fcrich"], 30)
    with pytest.warns(NicaWarning, match="differ only in letter case"):
        codes, _ = coded(labels, np.arange(90), 90)
    assert np.bincount(codes).tolist() == [60, 30]
