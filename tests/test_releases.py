"""What users made with a release keeps working. Each fixture folder's `make.py` recorded it."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from packaging.version import Version
from sklearn.base import clone
from small_runs import history, nica, resume

from nica_lightning import load

FIXTURES = Path(__file__).parent / "fixtures"


def recorded(kind):
    return sorted(
        f"{path.parts[-3]}/{kind}/{path.stem}" for path in FIXTURES.glob(f"*/{kind}/*.npz")
    )


FINISHED, STOPPED, PICKLED = map(recorded, ("finished", "stopped", "pickled"))
SEARCHES = [name for name in STOPPED if name.endswith(("search", "surface"))]

# Flows compute in float64. A VAE computes in float32, and its pixels run up to 255.
FLOAT64, FLOAT32 = {"rtol": 1e-6, "atol": 1e-6}, {"rtol": 1e-3, "atol": 1e-2}
# A source that is trained further correlates at least this well with what it was. One that has
# changed its place or its sign comes out near 0 or -1.
SAME_SOURCE = 0.9


def copied(name, tmp_path):
    """A run folder that may be written to, and what was recorded beside it."""
    return shutil.copytree(FIXTURES / name, tmp_path / "run"), np.load(FIXTURES / f"{name}.npz")


def sources(run):
    return pd.read_csv(run / "sources.csv")


def agreement(found, then):
    """The lowest rank correlation of a source with the one in its place."""
    ranks = [pd.DataFrame(np.asarray(each)).rank() for each in (found, then)]
    assert ranks[0].shape == ranks[1].shape
    return ranks[0].corrwith(ranks[1]).min(skipna=False)


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_computes_what_it_did(name, tmp_path):
    run, then = copied(name, tmp_path)
    fitted, rows, close = load(run), then["rows"], FLOAT32 if name.endswith("vae") else FLOAT64
    for key, found in {
        "sources": fitted.transform(rows),
        "rebuilt": fitted.inverse_transform(then["sources"]),
        "without": fitted.reconstruct(rows, ["s1"]),
        "samples": fitted.sample(len(rows), seed=0),
    }.items():
        np.testing.assert_allclose(found, then[key], err_msg=key, **close)

    printed = dict(
        line.partition(" ")[::2] for line in nica(["test", "--ckpt_path", run]).split("\n")
    )
    recorded = {key: float(then[key]) for key in then if key.startswith("test_")}
    assert "test_loss" in recorded
    assert {key: float(printed[key]) for key in recorded} == pytest.approx(recorded, 1e-4, 1e-6)


@pytest.mark.parametrize("name", [n for n in FINISHED if not n.endswith(("gamma", "reduced"))])
def test_a_runs_report_is_written_again(name, tmp_path):
    run, _ = copied(name, tmp_path)
    pictures = (run / "report.html").read_text(encoding="utf-8").count("<img")
    (run / "report.html").unlink()
    nica(["report", run])
    page = (run / "report.html").read_text(encoding="utf-8")
    assert json.loads((run / "summary.json").read_text())["theory"] in page
    assert page.count("<img") >= pictures > 0


@pytest.mark.parametrize("name", FINISHED)
def test_a_new_run_starts_from_an_old_one(name, tmp_path):
    run, _ = copied(name, tmp_path)
    brief = {
        "oct_flow": ["--model.steps", 10],
        "vae": ["--trainer.max_epochs", 1, "--model.lr", 1e-4],
    }.get(Path(name).name, [])
    new = tmp_path / "new"
    nica(["fit", "--config", run / "config.yaml", "--init_from", run, "--run_dir", new, *brief])
    assert agreement(sources(new), sources(run)) > SAME_SOURCE
    before, after = (json.loads((folder / "summary.json").read_text()) for folder in (run, new))
    assert [after.get(key) for key in ("depth", "prior")] == [
        before.get(key) for key in ("depth", "prior")
    ]


def test_a_finished_vae_keeps_its_free_second_step_and_resumes_with_its_time(tmp_path):
    run, _ = copied("format3/finished/vae", tmp_path)
    trained = pd.read_csv(run / "metrics.csv")["seconds"].iloc[-1]
    assert load(run).model.arguments["prior"] == "auto"
    nica(["fit", "--config", run / "config.yaml", "--ckpt_path", run])
    summary = json.loads((run / "summary.json").read_text())
    assert summary["phase_seconds"]["training"] == pytest.approx(trained, abs=0.5)


def test_a_finished_run_is_resumed_to_write_its_results(tmp_path):
    run, _ = copied("v0_1/finished/flow_reduced", tmp_path)
    then = sources(run)
    (run / "sources.csv").unlink()
    nica(resume(run))
    assert agreement(sources(run), then) > SAME_SOURCE


@pytest.mark.parametrize("name", [name for name in STOPPED if name not in SEARCHES])
def test_a_stopped_run_ends_as_an_unbroken_one_did(name, tmp_path):
    run, unbroken = copied(name, tmp_path)
    before = history(run)
    nica(resume(run))
    pd.testing.assert_frame_equal(history(run)[: len(before)][list(before)], before)
    assert history(run)["step"].tolist() == unbroken["steps"].tolist()
    # Not to the last bit, since another processor rounds its float32 steps differently.
    assert agreement(sources(run), unbroken["sources"]) > 0.999


@pytest.mark.parametrize("name", SEARCHES)
def test_a_stopped_search_ends_as_well_as_an_unbroken_one_did(name, tmp_path, capsys):
    run, unbroken = copied(name, tmp_path)
    before = history(run)
    nica(resume(run))
    assert ("from its best fit" in capsys.readouterr().err) == name.endswith("search")
    pd.testing.assert_frame_equal(history(run)[: len(before)][list(before)], before)
    summary = json.loads((run / "summary.json").read_text())
    assert "cut_short" not in summary
    # Two good fits to these 1,000 rows differ by less than this in MCC.
    assert summary["mcc"] > unbroken["mcc"] - 0.005


@pytest.mark.parametrize("name", [name for name in STOPPED if not name.endswith("vae")])
def test_a_stopped_run_can_be_used_as_it_is(name):
    with pytest.warns(UserWarning, match="saved during training"):
        fitted = load(FIXTURES / name)
    rows = fitted.reconstruct(fitted.sample(4, seed=0))
    np.testing.assert_allclose(fitted.inverse_transform(fitted.transform(rows)), rows, atol=1e-6)


def unpickled(name):
    then = np.load(FIXTURES / f"{name}.npz")
    if Version(pd.__version__).major < Version(str(then["pandas"])).major:
        pytest.skip("pandas cannot read the pickles of a later major version")
    ica = pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())
    return ica, pd.DataFrame(then["rows"], columns=ica.feature_names_in_), then


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_estimator_computes_what_it_did(name):
    ica, X, then = unpickled(name)
    assert "NonlinearICA(" in repr(ica)
    rebuilt = then.get("rebuilt", X)
    if "mixing" in then:
        np.testing.assert_array_equal(ica.mixing_, then["mixing"])
    for each in (ica, pickle.loads(pickle.dumps(ica))):
        np.testing.assert_allclose(each.transform(X), then["sources"], **FLOAT64)
        np.testing.assert_allclose(each.inverse_transform(then["sources"]), rebuilt, **FLOAT64)
        np.testing.assert_allclose(each.score_samples(X), then["scores"], **FLOAT64)
        np.testing.assert_allclose(each.sample(len(then["samples"])), then["samples"], **FLOAT64)


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_estimator_has_the_defaults_of_later_settings(name):
    ica = unpickled(name)[0]
    assert ica.get_params()["dynamics"] is None and "dynamics" not in repr(ica)
    assert repr(clone(ica)) == repr(ica)


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_estimator_is_saved_as_a_run(name, tmp_path):
    ica, X, then = unpickled(name)
    ica.save(tmp_path)
    np.testing.assert_allclose(load(tmp_path).transform(X), then["sources"], **FLOAT64)


def test_a_new_pickle_names_no_inner_class():
    ica = unpickled("format3/pickled/curved")[0]
    assert set(re.findall(rb"nica_lightning[.a-z_]*", pickle.dumps(ica))) == {
        b"nica_lightning.estimator"
    }


def test_a_run_that_was_given_an_ignored_learning_rate_opens_and_resumes(tmp_path):
    run, _ = copied("format3/stopped/search", tmp_path)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.001", "lr: 0.5"))
    for path in run.glob("checkpoints/*.ckpt"):
        contents = torch.load(path)
        contents["nica"]["model"]["init_args"]["lr"] = 0.5
        torch.save(contents, path)
    nica(resume(run))
    nica(["fit", "--config", config, "--run_dir", tmp_path / "again"])
    assert agreement(sources(run), sources(tmp_path / "again")) > SAME_SOURCE


@pytest.mark.parametrize("name", ["v0_1/pickled/flow", "format3/pickled/dynamics"])
def test_a_pickled_estimator_starts_warm(name):
    ica, X, then = unpickled(name)
    ica.set_params(warm_start=True).fit(X)
    assert agreement(ica.transform(X), then["sources"]) > SAME_SOURCE


def test_a_program_that_uses_the_whole_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = (FIXTURES / "v0_1/program.py").read_text(encoding="utf-8")
    # The changelog's one step for programs: only an empty row transforms to NaN.
    assert program.count("X * [1, np.nan]") == 1
    upgraded = program.replace("X * [1, np.nan]", "X * np.nan")
    exec(upgraded, {"__name__": "__main__", "__file__": str(FIXTURES / "v0_1/program.py")})
