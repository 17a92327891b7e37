"""`nica sweep` and `nica compare`, and the sharing of work among a team."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from processes import Process, probe
from small_runs import history, nica

from nica_lightning._support.errors import NicaError
from nica_lightning._support.team import Team
from nica_lightning.cli import lightning
from nica_lightning.experiments import sweep as sweeps
from nica_lightning.experiments.sweep import Sweep

FIXED = "--config=synthetic.yaml --model.solver=adam --data.n_samples=300 --trainer.max_epochs=3"


def sweep_file(folder, parameters, more=(), **others):
    command = ["nica", "fit", *FIXED.split(), "--trainer.accelerator=cpu", *more, "${args}"]
    spec = {"method": "grid", "command": command, "parameters": parameters, **others}
    (folder / "sweep.yml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return folder / "sweep.yml"


@pytest.fixture
def started(monkeypatch):
    """The commands of a sweep, which run in forked processes to spare the imports."""
    commands = []

    def status(command, variables):
        commands.append(command[3:])
        return Process(command[3:], variables).wait().status

    monkeypatch.setattr(sweeps, "_status", status)
    return commands


def test_a_sweep_outlasts_a_bad_point_and_resumes_a_stopped_one(tmp_path, started, capsys):
    priors = {"model.prior": {"values": ["laplace", "no_such", "logistic"]}}
    args = ["sweep", sweep_file(tmp_path, priors), "--run_dir", tmp_path / "runs"]
    first = Sweep(str(args[1])).points[0]
    stop = probe("Interrupt", name="SIGTERM", step=1)
    run = tmp_path / "runs" / first.name
    assert Process(["fit", *first.args, "--run_dir", run, *stop]).wait().status == -signal.SIGTERM
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["trainer"]["callbacks"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    for count in (3, 4):  # The second time, only the bad point is tried.
        with pytest.raises(SystemExit):
            nica(args)
        assert "1 of 3 runs failed, as shown above: no_such-" in capsys.readouterr().err
        assert len(started) == count
    assert f"--ckpt_path={run}" in started[0]
    assert history(run)["epoch"].tolist() == [0, 1, 2]
    assert "data:image/png" in (tmp_path / "runs/comparison.html").read_text(encoding="utf-8")


def test_a_sweep_starts_the_command_itself(tmp_path):
    file = sweep_file(tmp_path, {"model": {"parameters": {"depth": {"value": 1}}}})
    assert "1 of 1" in nica(["sweep", file, "--run_dir", tmp_path / "runs"])
    (summary,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/summary.json"))
    assert summary["depth"] == 1
    fitting = ("training", "validation", "encoding", "second_step")
    spent = sum(summary["phase_seconds"][phase] for phase in fitting)
    assert summary["fit_seconds"] == pytest.approx(spent, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"method": "bayes"}, "Only a grid"),
        ({"command": ["rm", "fit", "${args}"]}, "must be a list of `nica`, `fit`"),
        ({"parameters": {"model.lr": {"min": 0, "max": 1}}}, "model.lr needs a `value`"),
        ({"parameters": {"run_dir": {"value": "x"}}}, "Take --run_dir out"),
        ({"parameters": {name: {"values": list(range(30))} for name in "abc"}}, "27,000 runs"),
        ({"parameters": None}, "not a sweep file"),
    ],
)
def test_a_sweep_that_cannot_run_here_is_refused_at_once(changes, cause, tmp_path):
    with pytest.raises(NicaError, match=cause):
        Sweep(str(sweep_file(tmp_path, **{"parameters": {"a": {"value": 1}}} | changes)))


def test_values_become_flags_and_never_paths(tmp_path):
    values = ["../../x", "../../X/", [1, 2], None, True]
    points = Sweep(str(sweep_file(tmp_path, {"a": {"values": values}}))).points
    assert [point.args[-1][4:] for point in points] == [*values[:2], "[1, 2]", "null", "true"]
    assert len({point.name.lower() for point in points}) == 5
    assert not any("/" in point.name or point.name.startswith(".") for point in points)


def test_a_sweep_whose_config_was_edited_starts_anew(tmp_path):
    file = str(sweep_file(tmp_path, {"a": {"value": 1}}, ["--config", str(tmp_path / "my.yaml")]))
    names = set()
    for seed in (1, 1, 2):
        (tmp_path / "my.yaml").write_text(f"seed_everything: {seed}")
        names.add(Sweep(file).points[0].name)
    assert len(names) == 2


def test_the_packaged_sweep_varies_the_data_and_keeps_the_solver(monkeypatch):
    parsed = []
    monkeypatch.setattr(lightning, "_fit", lambda cli, flags: parsed.append(cli))
    for point in Sweep("sweep.yml").points[::19]:
        nica(["fit", *point.args])
    assert {(cli.model.by_solver, cli.model.depth) for cli in parsed} == {(False, 5)}
    assert len({cli.model.activation for cli in parsed}) == 4
    assert len({(cli.datamodule.mixing, cli.datamodule.seed) for cli in parsed}) > 3


def test_compare_shows_what_differs_and_keeps_names_as_text(tmp_path, capsys):
    names = ["<b>$x^$", "=1+1"]
    for name, prior in zip(names, ["laplace", "logistic"], strict=True):
        nica(["fit", *FIXED.split(), "--model.prior", prior, "--run_dir", tmp_path / name])
    shutil.copytree(tmp_path / names[0], tmp_path / "stopped")
    (tmp_path / "stopped/summary.json").unlink()
    assert "model.prior" in nica(["compare", tmp_path, "--output", tmp_path / "all.parquet"])
    assert "stopped has not finished" in capsys.readouterr().err
    table = pd.read_parquet(tmp_path / "all.parquet")
    assert list(table)[:3] == ["run", "model.prior", "mcc"]
    assert table["model.prior"].tolist() == ["laplace", "logistic", "laplace"]
    assert table["mcc"][1] == json.loads((tmp_path / "=1+1/summary.json").read_text())["mcc"]

    nica(["compare", *(tmp_path / name for name in names), "--output", tmp_path / "all.html"])
    page = (tmp_path / "all.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x^$" in page and page.count("<img") == 2
    for args, cause in [
        ([tmp_path, "--output", tmp_path / "=1+1/report.html"], "would overwrite"),
        ([tmp_path / "none"], "neither a run folder"),
    ]:
        with pytest.raises(SystemExit):
            nica(["compare", *args])
        assert cause in capsys.readouterr().err


@given(st.integers(0, 40), st.integers(1, 4), st.integers(1, 5))
def test_a_team_maps_as_one_process_does(count, size, at_once):
    barrier, board = threading.Barrier(size), [None] * size

    def member(rank):
        def gather(own):
            board[rank] = own
            barrier.wait(60)
            values = list(board)
            barrier.wait(60)
            return values

        made = Team(rank, size, gather=gather).map(
            lambda items: ((item, rank) for item in items), range(count), at_once
        )
        return list(made)

    with ThreadPoolExecutor(size) as pool:
        assert list(pool.map(member, range(size))) == [[(i, i % size) for i in range(count)]] * size
