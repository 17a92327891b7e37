"""Every packaged config obeys CUDA's rules, on one and two ranks. It is no stand-in for a GPU."""

from functools import partial

import numpy as np
import pandas as pd
import pretend_cuda
import pytest
import torch
from every_config import exercise, exercise_all
from PIL import Image
from probes import on_pretend_gpus
from processes import Process, on_ranks, probe, succeeded
from small_runs import command
from tiny_backbone import save_backbone

from nica_lightning._support.packaged import config_names
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.models.flow import Flow
from nica_lightning.training.replicas import fit_replicas


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A table, prices, and CelebA's layout with tinted squares for faces."""
    here, rng = tmp_path_factory.mktemp("pretend"), np.random.default_rng(0)
    table = pd.DataFrame(Synthetic("A", 2, 200).read().values, columns=["a", "b"])
    table.to_csv(here / "table.csv", index=False)
    prices = 100 * np.exp((table - table.mean()).cumsum() / 100)
    prices.set_axis(pd.bdate_range("2020-01-01", periods=200, name="Date")).to_csv(
        here / "prices.csv"
    )
    (here / "faces/img_align_celeba").mkdir(parents=True)
    names, colours = [f"{i + 1:06}.jpg" for i in range(160)], rng.integers(256, size=(160, 3))
    for name, colour in zip(names, colours, strict=True):
        Image.new("RGB", (18, 22), tuple(colour)).save(here / "faces/img_align_celeba" / name)
    red = pd.DataFrame({"image_id": names, "Red": np.where(colours[:, 0] > 128, 1, -1)})
    red.to_csv(here / "faces/list_attr_celeba.csv", index=False)
    save_backbone(here / "backbone")
    return here


@pytest.mark.parametrize("config", config_names())
def test_a_config_on_one_gpu(config, inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    exercise(config, [3])


def test_every_config_on_two_gpus(inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    ranks = [
        Process(["--version"], {"LOCAL_RANK": str(rank)}, partial(exercise_all, [3, 5], rank))
        for rank in range(2)
    ]
    succeeded([rank.wait() for rank in ranks])


def test_a_vaes_steps_on_two_gpus_do_not_make_the_host_wait(tmp_path):
    more = ["--trainer.accelerator", "cuda", "--data.n_samples", 400, "--trainer.max_epochs", 1]
    args = command("vae", tmp_path / "run", *more, *probe("Waits", folder=tmp_path))
    succeeded(on_ranks(args, before=on_pretend_gpus))
    # Of its 28 steps, one asks the other rank for signals.
    assert set(torch.load(tmp_path / "waits0.pt")) == {"Signals._agreed"}
    assert torch.load(tmp_path / "waits0.pt")["Signals._agreed"] <= 3


def test_replicas():
    with pretend_cuda.machine() as cuda:
        flow, data = Flow(solver="adam", plateau=True), Synthetic("L", 2, 60)
        assert len(fit_replicas(flow, [data, data], [0, 1], max_epochs=2)) == 2
    assert cuda.used == {0}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(2), "same device"),
        (lambda x: x + x.to("cuda:1"), "same device"),
        (lambda x: torch.stack([x.sum(), torch.tensor(1.0)]), "same device"),
        (lambda x: torch.ones(2)[x.long()], "same device"),
        (lambda x: torch.nn.Linear(2, 2)(x), "same device"),
        (lambda x: np.asarray((2 * x)[:1]), "numpy"),
        (lambda x: x.normal_(generator=torch.Generator()), "generator"),
        (lambda x: x.median(0), "deterministic"),
        (lambda x: torch.distributed.all_reduce(x.cpu()), "NCCL"),
    ],
)
def test_the_pretence_refuses_what_cuda_does(mistake, message, request):
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    torch.use_deterministic_algorithms(True)
    with pretend_cuda.machine():
        x = torch.ones(2, device="cuda")
        assert (x * torch.tensor(2.0)).cpu().numpy().tolist() == [2, 2]
        with pytest.raises((RuntimeError, TypeError), match=message):
            mistake(x)
