"""A checkpoint that is damaged, too new or hostile gets a short message, and runs nothing."""

import copy
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from probes import Hooked
from small_runs import command, nica

from nica_lightning import registry
from nica_lightning._support.errors import NicaError
from nica_lightning.data.celeba import datamodule as celeba
from nica_lightning.data.table import Table
from nica_lightning.fitted import checkpoint
from nica_lightning.models.flow import Flow
from nica_lightning.priors.kinked import Laplace
from nica_lightning.training.fit import fit


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    nica(command("adam", folder, "--trainer.max_epochs", 1))
    return folder


@pytest.fixture
def contents(run):
    return copy.deepcopy(torch.load(run / "checkpoints/last.ckpt"))


@pytest.fixture(autouse=True)
def canary(tmp_path, monkeypatch):
    """A module that no test may cause to be imported."""
    (tmp_path / "canary.py").write_text("class Bird: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("checkpoints").mkdir()
    yield
    assert sys.modules.pop("canary", None) is None


BAD = "checkpoints/last.ckpt"


def refusals(run, capsys):
    """What each kind of command says about `BAD`."""
    fit = ["fit", "--config", run / "config.yaml"]
    for args in (
        ["sample", BAD, "--output", "out.csv"],
        ["validate", "--ckpt_path", BAD],
        [*fit, "--ckpt_path", BAD],
        [*fit, "--init_from", BAD],
    ):
        with pytest.raises(SystemExit) as stop:
            nica(args)
        assert stop.value.code == 1
        yield capsys.readouterr().err


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("exploded",)


def loop():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("format", checkpoint.FORMAT_VERSION + 1, "Upgrade nica-lightning"),
        ("model", {"class_path": "absent", "init_args": {}}, "Install the plug-in"),
        ("structure.prior", "absent", "Install the plug-in"),
        ("structure.shape", "wide", "does not fit"),
        ("structure", None, "damaged"),
        ("columns", loop(), "damaged"),
        ("columns", [Bomb()], "more than weights and plain values"),
        ("model", {"class_path": "canary.Bird", "init_args": {}}, "only registered parts"),
        ("data", "canary.Bird", "damaged"),
        ("data.init_args.prior", {"class_path": "canary.Bird"}, "only registered parts"),
        ("structure.prior", "canary.Bird", "Unknown prior"),
    ],
)
def test_a_bad_header_is_refused_by_every_command(key, value, cause, run, contents, capsys):
    *path, last = key.split(".")
    place = contents["nica"]
    for name in path:
        place = place[name]
    place[last] = value
    torch.save(contents, BAD)
    for message in refusals(run, capsys):
        assert cause in message
        assert len(message.splitlines()) <= 2
    assert not Path("exploded").exists()
    assert not Path("runs").exists()


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_checkpoint_is_refused(share, run, capsys):
    whole = (run / "checkpoints/last.ckpt").read_bytes()
    Path(BAD).write_bytes(whole[: int(share * len(whole))])
    for message in refusals(run, capsys):
        assert "truncated or damaged" in message


@pytest.mark.parametrize("version", [1, 3, 4])
def test_a_flipped_bit_is_noticed(version):
    whole = (Path(__file__).parent / f"fixtures/format{version}_flow.ckpt").read_bytes()
    Path(BAD).write_bytes(whole)
    weights = checkpoint.read(BAD)["state_dict"]["scaling.shift"].numpy().tobytes()
    attributes = whole.rindex(b"PK\x01\x02", 0, whole.rindex(b"/data/0")) + 38
    for place in (whole.index(weights) + 3, whole.index(b"x1") + 1, attributes):
        damaged = bytearray(whole)
        damaged[place] ^= 0x10
        Path(BAD).write_bytes(damaged)
        with pytest.raises(NicaError, match="truncated or damaged"):
            checkpoint.read(BAD)


def test_a_path_that_starts_with_http_is_no_exception(run, contents, capsys):
    """Lightning unpickles anything from such a path."""
    torch.save(contents | {"extra": Bomb()}, "http.ckpt")
    with pytest.raises(SystemExit):
        nica(["fit", "--config", run / "config.yaml", "--ckpt_path", "http.ckpt"])
    assert "more than weights and plain values" in capsys.readouterr().err
    assert not Path("exploded").exists()


@pytest.mark.parametrize("solver", ["adam", "fisher"])
def test_arguments_from_python_are_saved_as_plain_values(solver):
    np.save("rows.npy", np.random.default_rng(0).laplace(size=(200, 2)))
    model = Flow(prior=Laplace(), solver=solver, lr=np.float64(0.001), max_depth=np.int64(1))
    fit(model, Table(Path("rows.npy")), run_dir=Path("run"), seed=0, max_epochs=1)
    for name in ("best", "last"):
        header = checkpoint.read(f"run/checkpoints/{name}.ckpt")["nica"]
        assert header["model"]["init_args"]["prior"]["class_path"] == "laplace"
        assert header["data"]["init_args"]["path"] == "rows.npy"
    model = Flow(**model.arguments)
    assert len(fit(model, Table("rows.npy"), ckpt_path="run", max_epochs=2).history) == 2


def test_a_damaged_training_state_is_refused(run, contents, capsys):
    del contents["callbacks"]
    torch.save(contents, BAD)
    with pytest.raises(SystemExit):
        nica(["fit", "--config", run / "config.yaml", "--ckpt_path", BAD])
    assert "without the state of its training" in capsys.readouterr().err


def test_lightnings_own_class_paths_are_not_followed(run, contents):
    bird = {"class_path": "canary.Bird"}
    contents["hyper_parameters"] = {"_class_path": "canary.Bird", "prior": bird}
    contents["datamodule_hyper_parameters"] = {"_instantiator": "canary.Bird"}
    torch.save(contents, BAD)
    assert "val_loss" in nica(["validate", "--ckpt_path", BAD])
    assert "Run folder" in nica(["fit", "--config", run / "config.yaml", "--ckpt_path", BAD])


@pytest.mark.parametrize("flags", [[], ["--data.batch_size", 8]])
def test_a_plug_ins_stored_arguments_stay_text(flags, contents, monkeypatch, capsys):
    resolve = registry.resolve
    monkeypatch.setattr(
        registry, "resolve", lambda k, n: Hooked if n == "hooked" else resolve(k, n)
    )
    contents["nica"]["data"] = {"class_path": "hooked", "init_args": {"hook": "canary.Bird"}}
    torch.save(contents, BAD)
    with pytest.raises(SystemExit):
        nica(["validate", "--ckpt_path", BAD, *flags])
    assert "No table was given" in capsys.readouterr().err


@pytest.mark.parametrize("given", [{}, {"download": True}])
def test_a_checkpoint_cannot_start_a_download(given, contents, monkeypatch, capsys):
    downloads = []
    monkeypatch.setattr(celeba, "download", downloads.append)
    contents["nica"]["data"] = {"class_path": "celeba", "init_args": {"root": "anywhere", **given}}
    torch.save(contents, BAD)
    with pytest.raises(SystemExit):
        nica(["validate", "--ckpt_path", BAD])
    assert "CelebA is not in anywhere" in capsys.readouterr().err
    assert not downloads


def test_a_checkpoint_whose_tensors_were_on_a_gpu_opens_on_a_cpu(run, contents, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:5")
        torch.save(contents, BAD)
    assert b"cuda:5" in Path(BAD).read_bytes()
    last = run / "checkpoints/last.ckpt"
    assert nica(["validate", "--ckpt_path", BAD]) == nica(["validate", "--ckpt_path", last])
    nica(["fit", "--config", run / "config.yaml", "--ckpt_path", BAD, "--trainer.max_epochs", 2])
    assert checkpoint.read(BAD)["global_step"] == 2 * contents["global_step"]
