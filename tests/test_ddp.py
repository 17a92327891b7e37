"""Several real processes, over gloo, give what one gives."""

import functools
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from PIL import Image
from probes import count_work, seed_by_rank
from processes import PATIENCE, Process, free_port, on_ranks, probe, succeeded
from small_runs import KINDS, TRAINING_MEANS, assert_same_end, command, history, nica, resume

from nica_lightning import load, registry
from nica_lightning._support.errors import NicaWarning
from nica_lightning.data.blobs import Blobs
from nica_lightning.data.images import Images
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import checkpoint
from nica_lightning.flow.networks import FLOW_NETWORKS
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.flow import Flow
from nica_lightning.models.vae import VAE
from nica_lightning.training.fit import fit


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    """For each kind, the folder that holds its unbroken run on two processes, as `two`."""

    @functools.cache
    def run(kind):
        here = tmp_path_factory.mktemp(kind)
        ranks = on_ranks(command(kind, here / "two", *probe("Witness", folder=here)))
        assert "Run folder" in succeeded(ranks)
        assert ranks[1].output == ""
        return here

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_two_processes_follow_one(kind, on_two, tmp_path):
    here = on_two(kind)
    nica(command(kind, here / "one", *probe("Witness", folder=tmp_path)))
    alone = torch.load(tmp_path / "rank0.pt")
    first, second = (torch.load(here / f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)

    one, two = (pd.read_csv(here / name / "sources.csv") for name in ("one", "two"))
    assert one.shape == two.shape
    if kind == "fisher":  # Its line searches amplify rounding, but not into another answer.
        assert (
            history(here / "one")["depth"].iloc[-1] == history(here / "two")["depth"].iloc[-1] > 0
        )
        assert mcc(one, two) > 0.999
    else:
        np.testing.assert_allclose(two, one, atol=1e-4)
        losses = [history(here / name)["val_loss"] for name in ("one", "two")]
        np.testing.assert_allclose(*losses, atol=1e-4)

    for whole, *shares in zip(alone["rows"], first["rows"], second["rows"], strict=False):
        assert shares == [whole[0::2], whole[1::2]]
    if kind == "vae":
        assert not np.isin(first["noise"][0], second["noise"][0]).any()

    # Neither padded with repeated rows, nor cut down to one rank's share.
    validate = ["validate", "--ckpt_path", here / "two", "--trainer.accelerator", "cpu"]
    assert "val_mcc" in (figures := nica(validate))
    assert succeeded(on_ranks(validate)) == figures
    succeeded(on_ranks(["predict", *validate[1:], "--output", here / "predicted.csv"]))
    np.testing.assert_allclose(pd.read_csv(here / "predicted.csv"), two, atol=1e-5)


@pytest.mark.parametrize(("kind", "step"), [("fisher", 1), ("vae", 6)])
def test_a_signal_to_any_rank_stops_all_and_they_resume(kind, step, on_two, tmp_path):
    # At the end of a batch, Lightning's own handler leaves the ranks waiting for each other.
    stop = probe("Interrupt", name="SIGTERM", step=step, rank=1, at_end=True)
    ranks = on_ranks(command(kind, tmp_path / "run", *stop))
    assert [rank.status for rank in ranks] == [-signal.SIGTERM] * 2
    assert checkpoint.read(tmp_path / "run/checkpoints/last.ckpt")["global_step"] == step + 1
    succeeded(on_ranks(resume(tmp_path / "run")))
    assert history(tmp_path / "run")["step"].max() > step + 1
    assert_same_end(tmp_path / "run", on_two(kind) / "two", but=TRAINING_MEANS)


def test_the_refits_of_a_verdict_take_the_runs_devices(on_two):
    run = on_two("fisher") / "two"
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [Process(["stability", run], place | {"LOCAL_RANK": rank}) for rank in "01"]
    assert "Wrote" in succeeded([rank.wait() for rank in ranks])
    assert ranks[1].output == ""
    shared = pd.read_csv(run / "stability.csv")
    nica(["stability", run, "--devices", 1])
    pd.testing.assert_frame_equal(pd.read_csv(run / "stability.csv"), shared, atol=0.01)


def test_ranks_decode_and_encode_each_image_once_between_them(tmp_path, monkeypatch):
    monkeypatch.setenv("NICA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for i in range(41):
        Image.new("L", (8, 8), 6 * i).save(f"photos/{i:02}.png")
    Path("photos/07.png").write_bytes(b"damaged")
    args = "fit --config images.yaml --data.root photos --data.image_size 8 --model.widths [4]"
    args += " --model.refine false --trainer.max_epochs 1 --trainer.accelerator cpu --run_dir run"
    assert "Skipped 1 of 41" in succeeded(on_ranks(args.split(), before=count_work))
    first, second = (Counter(Path(f"work{rank}").read_text().split()) for rank in range(2))
    assert (first["decoded"], second["decoded"]) == (21, 20)
    assert second["scored"] == 3  # Of six that validate.
    assert second["encoded"] == 20
    data = Images("photos", 8)
    with pytest.warns(NicaWarning, match="Skipped 1"):
        assert data.read().values[:, 0, 0, 0].tolist() == [6 * i for i in range(41) if i != 7]
    found = load("run").transform(data.read().values)
    np.testing.assert_allclose(pd.read_csv("run/sources.csv", index_col=0), found, atol=1e-5)


def test_two_slurm_nodes_outlast_one_slow_download_and_share_one_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    args = "fit --model flow --model.max_depth 0 --data probes.Download --trainer.accelerator cpu"
    more = ["--data.folder", tmp_path, "--trainer.strategy", "{class_path: probes.Impatient}"]
    more += probe("Witness", folder=tmp_path)
    succeeded(on_ranks([*args.split(), *more], devices=2, nodes=2, slurm=True))
    assert sorted(path.name for path in tmp_path.glob("* by *")) == ["fetched by 0", "found by 2"]
    (folder,) = Path("runs").iterdir()
    assert {torch.load(f"rank{rank}.pt")["folder"] for rank in range(4)} == {str(folder)}


def test_ranks_share_out_the_rows_without_a_common_seed(tmp_path):
    more = ["--seed_everything", "false", "--trainer.max_epochs", 1]
    args = command("adam", tmp_path / "run", *more, *probe("Witness", folder=tmp_path))
    succeeded(on_ranks(args, before=seed_by_rank))
    batches = [torch.load(tmp_path / f"rank{rank}.pt")["rows"] for rank in range(2)]
    rows = [row for share in batches for batch in share for row in batch]
    assert len(rows) == len(set(rows)) == 451


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--trainer.devices 2 --trainer.strategy ddp_spawn", "need the strategy ddp"),
        ("--trainer.devices 2 --trainer.sync_batchnorm true", "needs GPUs"),
        ("--trainer.devices 0", "Check the --trainer options"),
    ],
)
def test_unusable_devices_are_refused(options, cause, tmp_path, capsys):
    with pytest.raises(SystemExit):
        nica(command("adam", tmp_path / "run", *options.split()))
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


class Gradients(Callback):
    def on_after_backward(self, trainer, model):
        learned = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.unused = [name for name, p in learned.items() if p.grad is None]


@pytest.mark.parametrize(
    "options",
    [
        *({"prior": name} for name in registry.names("priors")),
        *({"network": name} for name in FLOW_NETWORKS),
        {"n_components": 2},
    ],
    ids=str,
)
def test_adam_uses_every_parameter_of_a_flow_as_ddp_demands(options):
    seen, data = Gradients(), Synthetic("L", 3, 60, holdout=False)
    fit(Flow(solver="adam", **options), data, seed=0, max_steps=1, callbacks=[seen])
    assert seen.unused == []


@pytest.mark.parametrize(
    "options",
    [{"prior": "learned", "activation": "learned"}, {"prior": "gaussian"}, {"network": "paper"}],
    ids=str,
)
def test_a_vae_uses_every_parameter_as_ddp_demands(options):
    seen, model = Gradients(), VAE(n_components=2, widths=[8, 8], refine=False, **options)
    fit(model, Blobs(4, 16, holdout=False), seed=0, max_steps=1, callbacks=[seen])
    assert seen.unused == []


def test_torchrun_without_the_device_count_is_refused(tmp_path):
    env = {"TORCHELASTIC_RUN_ID": "0", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}
    process = Process(command("adam", tmp_path / "run"), env).wait()
    assert process.status == 1
    assert "--trainer.devices 4 --trainer.num_nodes 2" in process.output


def test_the_command_starts_its_own_ranks_and_sigterm_ends_them_all(tmp_path):
    more = ["--trainer.devices", 2, "--trainer.max_epochs", 100_000]
    args = command("adam", tmp_path / "run", *more, *probe("Witness", folder=tmp_path))
    process = subprocess.Popen(
        [Path(sys.executable).with_name("nica"), *map(str, args)],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent / "support")},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        deadline = time.monotonic() + PATIENCE
        while not (tmp_path / "run/checkpoints/last.ckpt").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        process.terminate()
    errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == -signal.SIGTERM
    assert errors.count("Resume with") == 1
    assert "Traceback" not in errors
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid1").read_text()), 0)

    epochs = len(history(tmp_path / "run")) + 2
    nica(resume(tmp_path / "run", "--trainer.devices", 1, "--trainer.max_epochs", epochs))
    assert history(tmp_path / "run")["epoch"].tolist() == list(range(epochs))
