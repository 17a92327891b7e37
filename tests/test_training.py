"""The one training path: what it leaves alone, and what a user may add to it."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from small_runs import assert_same_end, command, history, nica, resume

from nica_lightning.data.synthetic import Synthetic
from nica_lightning.models.flow import Flow
from nica_lightning.training.fit import fit


def test_without_a_folder_a_fit_leaves_no_trace(tmp_path, monkeypatch, capfd):
    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    monkeypatch.chdir(tmp_path)
    model, before = Flow(max_depth=1), generators()
    assert fit(model, Synthetic("L", 2, 300), seed=0).summary["mcc"] > 0.9
    assert generators() == before
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_two_runs_in_one_place_get_a_folder_each_and_say_nothing_else(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text("mine")
    args = command("adam", None, "--trainer.max_epochs", 1)
    del args[args.index("--run_dir") : args.index("--run_dir") + 2]
    nica(args)
    nica(args)
    assert capfd.readouterr().err == ""
    assert len(list(Path("runs").glob("*/config.yaml"))) == 2
    assert Path("config.yaml").read_text() == "mine"


def test_the_users_logger_and_callbacks_work_and_repeat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}
    saver = {"dirpath": "kept", "every_n_train_steps": 7, "save_top_k": -1, "filename": "{step}"}
    callbacks = [
        {"class_path": "EarlyStopping", "init_args": {"monitor": "val_loss", "min_delta": 1e9}},
        {"class_path": "ModelCheckpoint", "init_args": saver},
        {"class_path": "TQDMProgressBar"},
    ]
    more = ["--trainer.logger", json.dumps(logger), "--trainer.callbacks", json.dumps(callbacks)]
    nica(command("adam", "run", *more, "--trainer.max_epochs", 50))
    ours, theirs = history(Path("run")), pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert len(ours) == 4
    np.testing.assert_allclose(theirs["val_loss"].dropna(), ours["val_loss"])
    assert "val_loss" in nica(["validate", "--config", "run/config.yaml"])

    # Outside a run folder, a checkpoint makes its own folder one.
    nica(["fit", "--config", "run/config.yaml", "--ckpt_path", "kept/step=7.ckpt"])
    assert_same_end(Path("kept"), Path("run"), but=["train_loss"])


def test_only_fresh_validation_figures_are_recorded_and_choose_the_best(tmp_path):
    more = ["--trainer.check_val_every_n_epoch", 2, "--trainer.max_epochs", 3]
    nica(command("adam", tmp_path, *more))
    losses = history(tmp_path)["val_loss"]
    assert losses.isna().tolist() == [True, False, True]
    scored = nica(["validate", "--ckpt_path", tmp_path]).split()
    assert float(scored[scored.index("val_loss") + 1]) == pytest.approx(losses[1], rel=1e-5)


def test_a_finished_run_can_be_extended(tmp_path):
    nica(command("adam", tmp_path / "whole"))
    nica(command("adam", tmp_path / "run", "--trainer.max_epochs", 2))
    nica(resume(tmp_path / "run", "--trainer.max_epochs", 4))
    assert_same_end(tmp_path / "run", tmp_path / "whole")


def test_a_continued_flow_says_which_settings_it_keeps(tmp_path, capsys):
    nica(command("adam", tmp_path / "a", "--trainer.max_epochs", 1))
    more = ["--init_from", tmp_path / "a", "--model.prior", "logistic", "--trainer.max_epochs", 1]
    nica(command("adam", tmp_path / "b", *more))
    assert "keeps its prior, laplace, so logistic is not used" in capsys.readouterr().err


def test_validate_takes_jacobians_as_a_fit_does(tmp_path):
    """It runs in inference mode, where autograd gives zeros or raises."""
    nica(command("oct", tmp_path, "--model.steps", 5, "--model.oct_weight", 0))
    words = nica(["validate", "--ckpt_path", tmp_path]).split()
    figures, last = dict(zip(words[::2], words[1::2], strict=True)), history(tmp_path).iloc[-1]
    for name in ("val_c_oct", "val_amari"):
        assert last[name] > 1e-4
        assert float(figures[name]) == pytest.approx(last[name], rel=1e-2)


def test_predict_gives_the_runs_sources_with_their_labels_and_gaps(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2024-01-01", periods=150, name="day")
    table = pd.DataFrame(np.random.default_rng(0).laplace(size=(150, 2)), days, ["a", "b"])
    table.iloc[3, 0] = np.nan
    table.to_csv("all.csv")
    table[:40].to_csv("some.csv")
    args = "fit --config table.yaml --data.path all.csv --model.max_depth 0 --run_dir run"
    nica(args.split())
    sources = pd.read_csv("run/sources.csv")
    assert "150 rows. Add --output" in nica(["predict", "--ckpt_path", "run"])
    for name, rows in (("all", 150), ("some", 40)):
        nica(f"predict --ckpt_path run --data.path {name}.csv --output out.csv".split())
        pd.testing.assert_frame_equal(pd.read_csv("out.csv"), sources[:rows])
    with pytest.raises(SystemExit):
        nica(["predict", "--ckpt_path", "run", "--output", "all.csv"])
    assert "would overwrite the run's data" in capsys.readouterr().err
