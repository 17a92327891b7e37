"""A run that is stopped, killed or out of disk loses nothing, and ends as an unbroken one does."""

import os
import random
import shlex
import signal
import time

import numpy as np
import pytest
import torch
import yaml
from lightning import Callback
from probes import Interrupt
from processes import PATIENCE, Process, probe
from small_runs import KINDS, TRAINING_MEANS, assert_same_end, command, history, nica, resume

from nica_lightning._support.randomness import generator
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import checkpoint
from nica_lightning.fitted.run import load
from nica_lightning.models.flow import Flow
from nica_lightning.training.fit import fit

KILLS = int(os.environ.get("NICA_KILLS", 4))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder of each kind's unbroken run, and the CPU seconds that it took."""
    made = {}

    def run(kind):
        if kind not in made:
            folder, start = tmp_path_factory.mktemp(kind), time.process_time()
            nica(command(kind, folder))
            made[kind] = folder, time.process_time() - start
        return made[kind]

    return run


def stopped(args, capsys):
    """Runs a command that Ctrl-C stops, and gives the command that it advises."""
    with pytest.raises(SystemExit) as stop:
        nica(args)
    assert stop.value.code == 130
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return shlex.split(capsys.readouterr().err.partition("Resume with:\n")[2])[1:]


@pytest.fixture(autouse=True)
def ctrl_c_is_not_ignored():
    """As it is in a job that a shell has put in the background."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize(("kind", "step"), [("adam", 1), ("adam", 9), ("vae", 7), ("oct", 1)])
def test_ctrl_c_saves_and_the_advised_command_ends_the_run(kind, step, whole, tmp_path, capsys):
    folder = tmp_path / "my run"
    advice = stopped(command(kind, folder, *probe("Interrupt", name="SIGINT", step=step)), capsys)
    last = checkpoint.read(folder / "checkpoints/last.ckpt")
    assert last["global_step"] == step + 1
    with pytest.warns(UserWarning, match="saved during training"):
        assert np.isfinite(np.asarray(load(folder).sample(3))).all()
    nica(advice)
    inside_epoch = last["callbacks"]["Position"]["batches"] > 0
    assert inside_epoch == ((kind, step) in [("adam", 1), ("vae", 7)])
    assert_same_end(folder, whole(kind)[0], but=TRAINING_MEANS if inside_epoch else ())


def test_the_default_solver_resumes_after_it_has_added_a_block(whole, tmp_path, capsys):
    advice = stopped(
        command("fisher", tmp_path, *probe("Interrupt", name="SIGINT", depth=1)), capsys
    )
    assert checkpoint.load_model(checkpoint.read(tmp_path)).density.depth == 1
    before = history(tmp_path)
    nica(advice)
    assert len(before) < len(history(tmp_path))
    assert_same_end(tmp_path, whole("fisher")[0])


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_a_run_whose_training_is_over_only_writes_its_results(kind, whole, tmp_path):
    nica(command(kind, tmp_path))
    for name in ("sources.csv", "summary.json"):
        (tmp_path / name).unlink()
    nica(["fit", "--config", tmp_path / "config.yaml", "--ckpt_path", tmp_path])
    assert_same_end(tmp_path, whole(kind)[0])


class Rates(Callback):
    """Makes the plateau scheduler halve the rate after every epoch, and draws random numbers."""

    def __init__(self):
        self.seen = []

    def on_fit_start(self, trainer, model):
        scheduler = trainer.lr_scheduler_configs[0].scheduler
        scheduler.patience, scheduler.threshold, scheduler.threshold_mode = 0, 1e9, "abs"

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        rate = trainer.optimizers[0].param_groups[0]["lr"]
        drawn = float(torch.rand((), generator=generator()))
        self.seen.append((rate, drawn, batch["index"].tolist()))


@pytest.mark.parametrize("limit", [{"max_epochs": 5}, {"max_steps": 15}])
@pytest.mark.parametrize("step", [5, 6])
@pytest.mark.parametrize("seeded_by", ["fit", "torch"])
def test_scheduler_generator_and_batches_carry_on(limit, step, seeded_by, tmp_path):
    def run(*callbacks, **options):
        if seeded_by == "torch":
            torch.manual_seed(options.pop("seed"))
        rates, data = Rates(), Synthetic(n_sources=2, n_samples=120, batch_size=30)
        model = Flow(solver="adam", plateau=True)
        result = fit(model, data, callbacks=[rates, *callbacks], **limit, **options)
        return rates.seen, [(row["epoch"], row["step"]) for row in result.history]

    unbroken, epochs = run(seed=3)
    assert len({rate for rate, _, _ in unbroken}) == 4
    with pytest.raises(KeyboardInterrupt):
        run(Interrupt("SIGINT", step), seed=3, run_dir=tmp_path)
    assert run(seed=4, ckpt_path=tmp_path) == (unbroken[step + 1 :], epochs)


def test_a_run_from_init_from_repeats_and_resumes_anywhere(whole, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(whole("adam")[0].parent)
    more = ["--init_from", whole("adam")[0].name, "--data.seed", 1]
    stop = probe("Interrupt", name="SIGINT", step=4)
    nica(command("adam", tmp_path / "first", *more))
    advice = stopped(command("adam", tmp_path / "second", *more, *stop), capsys)
    monkeypatch.chdir(tmp_path)
    nica(advice)
    nica(["fit", "--config", "first/config.yaml", "--run_dir", "third"])
    for name in ("second", "third"):
        assert_same_end(tmp_path / name, tmp_path / "first")
    text = (tmp_path / "first/config.yaml").read_text()
    assert "nica_lightning" not in text
    assert not {"run_dir", "ckpt_path"} & yaml.safe_load(text).keys()


def test_sigterm_saves_and_is_not_a_success(tmp_path):
    stop = probe("Interrupt", name="SIGTERM", step=2)
    process = Process(command("adam", tmp_path, *stop)).wait()
    assert process.status == -signal.SIGTERM
    assert f"--ckpt_path {tmp_path}/checkpoints/last.ckpt" in process.output
    assert checkpoint.read(tmp_path)["global_step"] == 3


def test_a_second_ctrl_c_stops_at_once(tmp_path, capsys):
    stop = probe("Interrupt", name="SIGINT", step=7)
    assert stopped(command("adam", tmp_path, *stop, *stop), capsys)
    assert checkpoint.read(tmp_path / "checkpoints/last.ckpt")["global_step"] == 5


def test_a_fit_without_a_folder_hands_signals_to_its_caller():
    data, received = Synthetic(n_sources=2, n_samples=100), []
    with pytest.raises(KeyboardInterrupt):
        fit(Flow(solver="adam"), data, seed=0, callbacks=[Interrupt("SIGINT", 1)])
    earlier = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        with pytest.raises(SystemExit) as stop:
            fit(Flow(solver="adam"), data, seed=0, callbacks=[Interrupt("SIGTERM", 1)])
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert (stop.value.code, received) == (143, [signal.SIGTERM])


@pytest.mark.parametrize("kill", range(KILLS))
def test_a_kill_at_a_random_moment(kill, whole, tmp_path):
    kind = KINDS[kill % len(KINDS)]
    reference, seconds = whole(kind)
    process = Process(command(kind, tmp_path))
    deadline = time.monotonic() + PATIENCE
    while not (tmp_path / "checkpoints/last.ckpt").exists():
        assert time.monotonic() < deadline
        time.sleep(0.002)
    time.sleep(random.Random(kill).uniform(0, seconds / 2))
    process.process.kill()
    print(kind, process.wait().status, len(history(tmp_path)), "of", len(history(reference)))
    (tmp_path / "checkpoints/.last.0a1b2c3d.partial.ckpt").write_bytes(b"half")
    (tmp_path / ".0a1b2c3d.partial").mkdir()  # As a killed `clean` leaves its draft of a recording.
    (tmp_path / ".0a1b2c3d.partial/cleaned.edf").write_bytes(b"half")
    nica(resume(tmp_path))
    assert_same_end(tmp_path, reference)
    assert not list(tmp_path.rglob(".*"))


def test_a_full_disk_is_an_error_and_keeps_the_last_checkpoint(whole, tmp_path):
    process = Process(command("adam", tmp_path, *probe("FillDisk", epoch=2))).wait()
    assert process.status == 1
    device, error = process.output.splitlines()
    assert device == "CPU, 1 process"
    assert error.startswith(f"error: File too large: {tmp_path}/checkpoints/")
    assert not list(tmp_path.rglob(".*"))
    nica(resume(tmp_path))
    assert_same_end(tmp_path, whole("adam")[0])


def test_a_refused_rename_is_an_error(tmp_path, monkeypatch, capsys):
    """Lightning's own writer swallows this one."""
    rename = os.replace

    def refuse(source, target):
        assert os.path.dirname(source) == os.path.dirname(target)  # noqa: PTH120
        if str(target).endswith("last.ckpt"):
            raise PermissionError(13, "Permission denied", str(source))
        rename(source, target)

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(SystemExit):
        nica(command("adam", tmp_path))
    assert (
        capsys.readouterr().err == f"error: Permission denied: {tmp_path}/checkpoints/last.ckpt.\n"
    )


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        nica(command("adam", tmp_path / "file/run"))
    assert capsys.readouterr().err == f"error: Not a directory: {tmp_path}/file/run.\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model.lr", 0.5], "started with --model.lr 0.001, not 0.5"),
        (["--ckpt_path", "checkpoints/best.ckpt"], "Resume from last.ckpt"),
        (["--model", "oct_flow"], "config.yaml"),
    ],
)
def test_a_resume_that_would_be_another_run_is_refused(options, cause, whole, monkeypatch, capsys):
    monkeypatch.chdir(whole("adam")[0])
    with pytest.raises(SystemExit):
        nica(resume(whole("adam")[0], *options))
    assert cause in capsys.readouterr().err
