"""Under a scheduler: the right job or the right flags, requeues, and ranks that die."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from every_config import in_brief
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from probes import die_at_the_first_checkpoint
from processes import PATIENCE, Process, on_ranks, probe
from small_runs import assert_same_end, command, history, nica, resume

from nica_lightning import NonlinearICA
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import folder
from nica_lightning.training.trainer import make_trainer


def slurm(**variables):
    first = {"JOB_NAME": "faces", "NNODES": 1, "NODEID": 0, "PROCID": 0, "LOCALID": 0}
    return {f"SLURM_{name}": str(value) for name, value in (first | variables).items()}


@pytest.fixture
def within(monkeypatch):
    return lambda job: [monkeypatch.setenv(name, value) for name, value in job.items()]


@pytest.fixture(autouse=True)
def brief():
    with in_brief():
        yield


EIGHT = {"NTASKS": 8, "NTASKS_PER_NODE": 8}


@pytest.mark.parametrize(
    ("job", "flags", "remedy"),
    [
        (slurm(**EIGHT), "", "add --trainer.devices 8 --trainer.num_nodes 1"),
        (slurm(**EIGHT), "--trainer.devices 4", "add --trainer.devices 8 --trainer.num_nodes 1"),
        (slurm(NTASKS=8), "", "--ntasks-per-node=8 instead, and give --trainer.devices 8"),
        (slurm(NTASKS=8), "--trainer.devices 8", "--nodes=1 --ntasks-per-node=8"),
        (
            slurm(NTASKS=16, NTASKS_PER_NODE=8, NNODES=2),
            "--trainer.devices 8",
            "--trainer.devices 8 --trainer.num_nodes 2",
        ),
        (
            slurm(NTASKS=2, NTASKS_PER_NODE=1, NNODES=2),
            "--trainer.devices 8 --trainer.num_nodes 2",
            "ask for --ntasks-per-node=8",
        ),
        (slurm(NTASKS=1), "--trainer.num_nodes 2", "--nodes=2 --ntasks-per-node=1"),
        (slurm(**EIGHT, JOB_NAME="interactive", STEP_NUM_TASKS=8), "", "--trainer.devices 8"),
    ],
)
def test_a_job_that_does_not_match_is_told_its_flags(job, flags, remedy, within, tmp_path, capsys):
    within(job)
    with pytest.raises(SystemExit, match="1"):
        nica(command("adam", tmp_path / "run", *flags.split()))
    assert remedy in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("job", "environment"),
    [
        (slurm(NTASKS=1), LightningEnvironment),
        (slurm(NTASKS=1, NTASKS_PER_NODE=1), LightningEnvironment),
        (slurm(**EIGHT) | {"ENVIRONMENT": "BATCH"}, LightningEnvironment),  # Without srun.
        (slurm(**EIGHT, STEP_NUM_TASKS=8) | {"ENVIRONMENT": "BATCH"}, SLURMEnvironment),
    ],
)
def test_a_job_that_matches_gets_eight_processes(job, environment, within):
    within(job)
    trainer = make_trainer([], accelerator="cpu", devices=8)
    assert (trainer.world_size, type(trainer.strategy.cluster_environment)) == (8, environment)


def test_tasks_may_still_fit_a_model_each(within, tmp_path):
    within(slurm(**EIGHT, PROCID=3, LOCALID=3))
    NonlinearICA(max_depth=0, prior="laplace").fit(Synthetic("L", 2, 100).read().values)
    more = ["--trainer.plugins", "LightningEnvironment", "--trainer.max_epochs", 1]
    assert "Run folder" in nica(command("adam", tmp_path, *more))


def test_the_same_command_restarts_a_run_that_has_no_checkpoint(tmp_path, capsys):
    nica(command("adam", tmp_path / "whole"))
    run = tmp_path / "run"
    killed = Process(command("adam", run), before=die_at_the_first_checkpoint).wait()
    assert killed.status == -signal.SIGKILL and (run / folder.BEST).exists()
    with pytest.raises(SystemExit):
        nica(command("adam", run, "--model.lr", 0.5))
    assert "already holds a run" in capsys.readouterr().err
    nica(command("adam", run))
    assert_same_end(run, tmp_path / "whole")

    # Without its checkpoint, a run that got further is still no folder to start in.
    for name in (folder.LAST, folder.SUMMARY, folder.SOURCES):
        (run / name).unlink()
    with pytest.raises(SystemExit):
        nica(command("adam", run))
    assert "already holds a run" in capsys.readouterr().err


def test_a_folder_in_use_is_refused_to_a_resume_and_to_a_restart(tmp_path, capsys):
    args = command("adam", tmp_path, "--trainer.max_epochs", 1)
    nica(args)
    second = []

    def start_another(*_, **__):
        second.append(Process(resume(tmp_path)).wait())

    # Still while the first writes its results, when training is over.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nica_lightning.training.fit.write_outputs", start_another)
        nica(resume(tmp_path))
    assert second[0].status == 1 and "Another fit is writing" in second[0].output

    for name in (folder.LAST, folder.SUMMARY, folder.SOURCES):
        (tmp_path / name).unlink()
    with folder.locked(tmp_path), pytest.raises(SystemExit):
        nica(args)
    assert "Another fit is writing" in capsys.readouterr().err


def advice_in(output):
    assert "Traceback" not in output
    return shlex.split(output.partition("Resume with:\n")[2].splitlines()[0])[1:]


@pytest.mark.parametrize("dead", [0, 1])
def test_the_rank_that_survives_prints_the_command_that_resumes(dead, tmp_path):
    kill = probe("Interrupt", name="SIGKILL", step=7, rank=dead)
    ranks = on_ranks(command("adam", tmp_path, *kill), slurm=True)
    assert (ranks[dead].status, ranks[1 - dead].status) == (-signal.SIGKILL, 1)
    assert "After a crash, resume with: nica fit --config" in ranks[0].output
    nica(
        [*advice_in(ranks[1 - dead].output), "--trainer.devices", 1, "--trainer.callbacks", "null"]
    )
    assert history(tmp_path)["epoch"].tolist() == [0, 1, 2, 3]


def test_one_slurm_task_starts_its_ranks_and_speaks_when_one_dies_unnoticed(tmp_path):
    probes = [*probe("Interrupt", name="SIGKILL", step=7, rank=1), *probe("Hang", step=7)]
    args = command("adam", tmp_path, "--trainer.devices", 2, *probes)
    done = subprocess.run(
        [Path(sys.executable).with_name("nica"), *map(str, args)],
        env=os.environ | slurm(NTASKS=1) | {"PYTHONPATH": str(Path(__file__).parent / "support")},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode != 0 and done.stdout.startswith("CPU, 2 processes\n")
    assert advice_in(done.stderr) == [str(arg) for arg in resume(tmp_path)]
