"""Which device a fit takes, what it says about it, and how much work each one gets."""

import shutil

import pretend_cuda
import pytest
import torch
from every_config import in_brief
from lightning import Callback
from processes import on_ranks, probe, succeeded
from small_runs import command, history, nica, resume

from nica_lightning import NonlinearICA
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.blobs import Blobs
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import checkpoint
from nica_lightning.models.vae import VAE
from nica_lightning.training import devices
from nica_lightning.training.devices import choose_accelerator
from nica_lightning.training.fit import fit

ROWS = Synthetic("L", 2, 100).read().values


@pytest.fixture
def no_gpu(tmp_path, monkeypatch):
    """A machine with no card, no driver and CUDA 13. Files in the folder add to it."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return tmp_path


def add_card(machine, driver):
    (machine / "pci/0").mkdir(parents=True)
    (machine / "pci/0/vendor").write_text("0x10de\n")
    (machine / "pci/0/class").write_text("0x030200\n")
    if driver:
        (machine / "nvidia-smi").write_text(f"#!/bin/sh\necho 'NVIDIA A100, {driver}'\n")
        (machine / "nvidia-smi").chmod(0o755)


@pytest.mark.parametrize(
    ("driver", "cuda", "cause"),
    [
        ("550.54.15", "13.0", "A100: its driver is 550.54.15, and CUDA 13.0 needs 580"),
        ("580.65", None, "built without CUDA"),
        ("580.65", "13.0", "CUDA does not start"),
        (None, "13.0", "no driver answers"),
    ],
)
def test_a_card_that_torch_cannot_use_is_explained(driver, cuda, cause, no_gpu, monkeypatch):
    add_card(no_gpu, driver)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.warns(NicaWarning, match=cause):
        assert choose_accelerator({"devices": 1}) == "cpu"
    for options in ({"devices": 8}, {"devices": 1, "accelerator": "cuda"}):
        with pytest.raises(NicaError, match=f"(?s){cause}.*--trainer.accelerator cpu"):
            choose_accelerator(options)
    assert choose_accelerator({"devices": 8, "accelerator": "cpu"}) == "cpu"


@pytest.mark.filterwarnings("error")
def test_a_card_that_is_hidden_on_purpose_goes_unmentioned(no_gpu, monkeypatch):
    add_card(no_gpu, "580.65")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_accelerator({"devices": 1}) == "cpu"


def test_several_processes_do_not_take_the_cpu_in_silence(no_gpu):
    with pytest.warns(NicaWarning, match="all processes use the CPU"):
        assert choose_accelerator({"devices": 8}) == "cpu"


def test_an_old_card_is_refused_and_its_neighbour_is_not():
    with pretend_cuda.machine(2):
        torch.cuda.get_device_capability = lambda index: [(7, 0), (8, 6)][index]
        with pytest.raises(NicaError, match=r"capability is 7\.0, and this build needs 7\.5"):
            choose_accelerator({"devices": 2})
        assert choose_accelerator({"devices": [1]}) == "cuda"


def test_apples_gpus_are_refused_at_once(tmp_path, capsys):
    with pytest.raises(SystemExit):
        nica(command("vae", tmp_path / "run", "--trainer.accelerator", "mps"))
    assert "lack float64" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_auto_takes_the_cpu_for_a_small_table_only():
    small, large = (Synthetic("L", 2, n) for n in (100, devices.SMALL_TABLE // 2))
    with pretend_cuda.machine():
        assert choose_accelerator({"devices": 1}, small) == "cpu"
        for options, data in [
            ({"devices": 1}, large),
            ({"devices": 1}, Blobs(4, 8)),
            ({"devices": 2}, small),
            ({"devices": 1, "accelerator": "cuda"}, small),
        ]:
            assert choose_accelerator(options, data) == "cuda"


@pytest.mark.parametrize(("device", "used"), [("auto", set()), ("cpu", set()), ("cuda:2", {2})])
def test_the_estimator_and_its_refits_keep_to_its_device(device, used, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(devices, "SMALL_TABLE", 0)
    with pretend_cuda.machine() as cuda, in_brief():
        ica = NonlinearICA(max_depth=0, prior="laplace", device=device).fit(ROWS)
        ica.stability(ROWS, refits=1)
        assert ica.model_.device.type == "cpu"
    assert cuda.used == used


def test_the_estimator_names_the_devices_that_it_takes():
    with pytest.raises(NicaError, match="'cuda:1', not 'mps'"):
        NonlinearICA(device="mps").fit(ROWS)


def test_a_cpu_run_leaves_the_gpus_alone_in_its_second_step_and_refits(tmp_path):
    more = ["--model.refine", "true", "--data.n_samples", 160, "--trainer.max_epochs", 1]
    with pretend_cuda.machine() as cuda, in_brief():
        assert nica(command("vae", tmp_path, *more)).startswith("CPU, 1 process\n")
        nica(["stability", tmp_path, "--refits", 1])
    assert "refined_sources" in (tmp_path / "summary.json").read_text()
    assert not cuda.used


def test_each_process_gets_a_full_batch_which_a_resume_keeps(tmp_path):
    run, more = tmp_path / "run", ["--data.batch_size", "null", "--data.n_samples", 341]
    args = command("vae", run, *more, "--trainer.max_epochs", 1, *probe("Witness", folder=tmp_path))
    assert succeeded(on_ranks(args)).startswith("CPU, 2 processes\n")
    assert [len(rows) for rows in torch.load(tmp_path / "rank1.pt")["rows"]] == [64, 64]
    (group,) = checkpoint.read(run / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert group["initial_lr"] == pytest.approx(0.006 * 2**0.5)

    # Version 0.1 recorded no scale, and its batch was 64 on any number of devices.
    old = shutil.copytree(run, tmp_path / "old")
    contents = checkpoint.read(old / "checkpoints/last.ckpt")
    del contents["batch_scale"]
    checkpoint.write(contents, old / "checkpoints/last.ckpt")
    for folder, steps in ((run, [2, 4]), (old, [2, 6])):
        with in_brief():
            nica(resume(folder, "--trainer.devices", 1, "--trainer.max_epochs", 2))
        assert history(folder)["step"].tolist() == steps


def rates(scale, epochs, steps):
    """The learning rate at these steps, over `lr`, on 8 images with 2 for each device."""

    class Schedule(Callback):
        def on_train_batch_end(self, trainer, *_):
            self.scheduler, trainer.should_stop = trainer.lr_scheduler_configs[0].scheduler, True

    data, seen = Blobs(8, 8, batch_size=2), Schedule()
    data.batch_scale = scale
    model = VAE(n_components=2, widths=[4], refine=False, lr=0.01)
    fit(model, data, max_epochs=epochs, callbacks=[seen])
    return [seen.scheduler.base_lrs[0] * seen.scheduler.lr_lambdas[0](i) / 0.01 for i in steps]


def test_a_larger_batch_warms_up_as_steeply_to_a_higher_rate():
    assert rates(1, 10_000, (49, 99, 199, 299)) == pytest.approx([0.5, 1, 1, 1])
    assert rates(4, 10_000, (49, 99, 199, 299)) == pytest.approx([0.5, 1, 2, 2])
    # Also where the run is so short that its warm-up is cut.
    assert rates(4, 40, (9, 19)) == pytest.approx(rates(1, 40, (9, 19)))
