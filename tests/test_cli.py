"""The `nica` command, through its real `main`."""

import contextlib
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from nica_lightning import load, registry
from nica_lightning._support.packaged import config_names
from nica_lightning.cli import main
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.flow import Flow

TRUTH = Synthetic("A", 3, 1500).read()
TABLE = "fit --config table.yaml --data.path data.csv"


def nica(command):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(shlex.split(command))
    return output.getvalue()


def figures(printed):
    return {name: float(value) for name, value in map(str.split, printed.splitlines())}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with `data.csv` and its `run`."""
    folder = tmp_path_factory.mktemp("cli")
    days = pd.date_range("2020-01-01", periods=1500, name="day")
    pd.DataFrame(TRUTH.values, days, ["a", "b", "c"]).to_csv(folder / "data.csv")
    with contextlib.chdir(folder):
        nica("fit --config table.yaml --data.path data.csv --model.max_depth 1 --run_dir run")
    return folder


@pytest.fixture
def here(fitted, monkeypatch):
    monkeypatch.chdir(fitted)
    return fitted


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_do_not_import_torch(flag):
    command = [sys.executable, "-X", "importtime", "-m", "nica_lightning", flag]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "nica" in done.stdout
    assert "argparse" in done.stderr and "torch" not in done.stderr


@pytest.mark.parametrize(
    "command", ["fit --help", "fit --model.help oct_flow", "reproduce", "list"]
)
def test_help_survives_a_cp1252_console(command):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    with contextlib.redirect_stdout(console):
        try:
            main(command.split())
        except SystemExit as stop:
            assert stop.code == 0
    assert len(console.buffer.getvalue()) > 200


def test_run_folder(here):
    sources = pd.read_csv("run/sources.csv")
    assert list(sources) == ["day", "s1", "s2", "s3"]
    assert sources["day"][0] == "2020-01-01"
    assert mcc(sources.iloc[:, 1:], TRUTH.sources) > 0.98
    summary = json.loads((here / "run/summary.json").read_text())
    assert (summary["depth"], summary["prior"], summary["theory"]) == (1, "laplace", "identifiable")
    assert summary["fit_seconds"] > 0
    assert {"train_loss", "val_loss"} <= set(pd.read_csv("run/metrics.csv"))
    config = (here / "run/config.yaml").read_text()
    assert yaml.safe_load(config)["model"]["class_path"] == "flow"
    assert "nica_lightning" not in config and "run_dir" not in config


def test_config_repeats_the_run_from_another_folder(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nica(f"fit --config {fitted}/run/config.yaml")
    (again,) = (tmp_path / "runs").iterdir()
    assert (again / "sources.csv").read_text() == (fitted / "run/sources.csv").read_text()


@pytest.mark.parametrize("run", ["run", "run/checkpoints/best.ckpt", "run/checkpoints/last.ckpt"])
def test_transform_gives_the_fits_numbers(here, tmp_path, run):
    nica(f"transform {run} data.csv --output {tmp_path}/s.csv")
    assert (tmp_path / "s.csv").read_text() == (here / "run/sources.csv").read_text()


def test_results_keep_a_frames_index_and_an_array_is_told_the_order(here):
    fitted, frame = load("run"), pd.DataFrame(TRUTH.values, columns=list("abc")).iloc[700::3]
    for rows in (frame, frame.set_index([frame.index % 2, frame.index])):
        sources = fitted.transform(rows)
        assert sources.index.equals(rows.index)
        pd.testing.assert_frame_equal(fitted.inverse_transform(sources), rows)
    with pytest.warns(UserWarning, match="taken as 'a', 'b', 'c'"):
        fitted.transform(TRUTH.values)


def test_a_search_that_is_cut_short_says_so(here, tmp_path, capsys):
    nica(f"{TABLE} --trainer.max_epochs 1 --run_dir {tmp_path}")
    assert "early candidate" in capsys.readouterr().err
    assert json.loads((tmp_path / "summary.json").read_text())["cut_short"]


def test_other_rows_are_not_taken_for_the_runs_own(fitted, tmp_path, capsys):
    run, path = tmp_path / "run", tmp_path / "data.csv"
    table = pd.read_csv(fitted / "data.csv", index_col=0)[:300]
    table.to_csv(path)
    nica(f"fit --config table.yaml --data.path {path} --model.max_depth 0 --run_dir {run}")
    before = (run / "sources.csv").read_text()
    (5 * table).to_csv(path)
    with pytest.raises(SystemExit, match="1"):
        nica(f"fit --config {run}/config.yaml --ckpt_path {run}")
    assert "--init_from" in capsys.readouterr().err
    assert (run / "sources.csv").read_text() == before
    nica(f"stability {run} --refits 1")
    assert "has changed" in capsys.readouterr().err


def test_samples_look_like_the_data(here, tmp_path):
    nica(f"sample run --n 3000 --output {tmp_path}/x.csv")
    drawn = pd.read_csv(tmp_path / "x.csv")
    assert list(drawn) == ["a", "b", "c"] and len(drawn) == 3000
    np.testing.assert_allclose(drawn.corr(), np.corrcoef(TRUTH.values.T), atol=0.08)
    np.testing.assert_allclose(drawn.std(), TRUTH.values.std(0), rtol=0.15)


def test_test_and_validate_score_their_own_rows(here):
    summary = json.loads((here / "run/summary.json").read_text())
    test_loss = figures(nica("test --ckpt_path run"))["test_loss"]
    assert test_loss == pytest.approx(-summary["test_log_likelihood"], abs=1e-5)
    assert figures(nica("validate --config run/config.yaml"))["val_loss"] != test_loss


def test_a_config_in_the_home_folder_needs_no_shell(fitted, monkeypatch):
    monkeypatch.setenv("HOME", str(fitted))
    assert "val_loss" in nica("validate --config=~/run/config.yaml")


def test_a_null_checkpoint_is_none(here, tmp_path):
    nica(f"{TABLE} --model.max_depth 0 --ckpt_path null --run_dir {tmp_path}")
    assert (tmp_path / "sources.csv").exists()


def test_demo_prints_its_score_beside_fastica_and_draws_it(tmp_path):
    small = "--data.mixing A --data.n_sources 3 --data.n_samples 2000"
    printed = nica(f"fit --config synthetic.yaml {small} --run_dir {tmp_path}")
    score = json.loads((tmp_path / "summary.json").read_text())["mcc"]
    assert score > 0.98
    assert f"MCC {score:.3f}" in printed and "for FastICA" in printed
    assert "Theory for this model: identifiable" in printed
    assert (tmp_path / "figures/recovery.png").read_bytes().startswith(b"\x89PNG")


def test_a_local_config_wins_and_flags_win_wherever_they_stand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prior = {"class_path": "laplace", "init_args": {"loc": 1}}
    config = {
        "model": {"class_path": "flow", "init_args": {"prior": prior, "max_depth": 3}},
        "data": {"class_path": "synthetic", "init_args": {"n_samples": 300, "n_sources": 2}},
    }
    (tmp_path / "table.yaml").write_text(yaml.safe_dump(config))
    nica("fit --model.max_depth 0 --model.prior.scale 2 --config table.yaml --run_dir run")
    model = load("run").model
    assert (model.max_depth, model.density.prior.loc, model.density.prior.scale) == (0, 1, 2)


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, capsys):
    step = Flow.training_step
    monkeypatch.setattr(
        Flow,
        "training_step",
        lambda self, *args: step(self, *args) * (torch.nan if self.current_epoch == 2 else 1),
    )
    with pytest.raises(SystemExit, match="1"):
        nica(f"fit --config paper/table1.yaml --data.n_samples 500 --run_dir {tmp_path}")
    assert "NaN" in capsys.readouterr().err
    kept = torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)
    assert kept["epoch"] == 1
    assert all(value.isfinite().all() for value in kept["state_dict"].values())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fitt", "invalid choice"),
        ("fit", "Add --config"),
        ("fit --config tabel.yaml", "table.yaml"),
        ("fit --config table.yaml", "--data.path"),
        ("fit --config table.yaml --data.path absent.csv", "absent.csv"),
        ("fit --config data.csv", "not a config"),
        (f"{TABLE} --run_dir run", "already holds a run"),
        (f"{TABLE} --model.prior laplce", "laplace"),
        (f"{TABLE} --model.prior laplace --model.prior.scale -1", "must be positive"),
        (f"{TABLE} --model.activation gelu", "invertible"),
        (f"{TABLE} --model.n_components 9", "3 columns"),
        (f"{TABLE} --model.max_depth many", "max_depth"),
        (f"{TABLE} --model.dept 2", "dept"),
        (f"{TABLE} --data.batch_size 0", "batch_size must be"),
        (f"{TABLE} --trainer.max_epochs few", "max_epochs"),
        (f"{TABLE} --trainer.precision bf16-mixed", "32 or 64 bits"),
        ("validate", "--ckpt_path"),
        ("transform absent data.csv --output s.csv", "no run folder"),
        ("transform run data.csv --output data.csv", "overwrite the input"),
        ("sample run --output data.csv", "overwrite the run's data"),
        ("transform run data.csv --output run/sources.csv", "overwrite a file of the run"),
        ("predict --ckpt_path run --output run/metrics.csv", "overwrite a file of the run"),
        ("sample run --seed -1 --output s.csv", "seed"),
        (f"{TABLE} --seed_everything -1", "seed"),
        (f"{TABLE} --trainer.devices abc", "--trainer"),
        (f"{TABLE} --model.max_depth 0 --model.depth 3", "max_depth"),
        ("fit --config run/config.yaml --ckpt_path run --data.exclude c", "'c'"),
        ("transform run run/metrics.csv --output s.csv", "'a'"),
        ("reconstruct run data.csv --drop s4 --output s.csv", "s1 to s3"),
        ("sample run --n 0 --output s.csv", "1 to"),
        ("reproduce table9", "table1"),
    ],
)
def test_a_mistake_gets_two_lines_and_leaves_nothing(here, capsys, command, cause):
    before = sorted(here.rglob("*"))
    with pytest.raises(SystemExit, match="1"):
        nica(command)
    message = capsys.readouterr().err
    assert cause in message
    assert len(message.splitlines()) <= 2 and len(message) < 400
    assert sorted(here.rglob("*")) == before


def test_an_oct_weight_makes_a_flow_an_oct_flow(capsys):
    printed = []
    for config in ("table.yaml", "oct_table.yaml"):
        with pytest.raises(SystemExit, match="0"):
            main(["fit", "--config", config, "--model.oct_weight", "3", "--print_config"])
        printed.append(yaml.safe_load(capsys.readouterr().out)["model"])
    assert printed[0] == printed[1]
    assert printed[0]["init_args"]["oct_weight"] == 3


def test_list_shows_every_name():
    words = set(nica("list").split())
    assert {name for kind in registry.KINDS for name in registry.names(kind)} <= words
    assert set(config_names()) <= words


def test_real_stock_prices(shared, tmp_path):
    prices = shared / "stocks15/adj_close.csv"
    nica(f"fit --config stocks.yaml --data.path {prices} --model.max_depth 0 --run_dir {tmp_path}")
    nica(f"transform {tmp_path} {prices} --output {tmp_path}/again.csv")
    assert pd.read_csv(tmp_path / "sources.csv", index_col=0).shape == (6922, 15)
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "sources.csv").read_text()


def test_a_path_that_is_not_utf8_is_named(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--config", "images.yaml", "--data.root", "caf\udce9"])
    assert r"--data.root 'caf\udce9' is not valid UTF-8. Rename" in capsys.readouterr().err
