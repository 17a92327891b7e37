"""The models are ordinary LightningModules: a stock Trainer, plain loaders, and torch.export."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from small_runs import assert_same_end, command, nica, resume
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from nica_lightning import VAE, Dynamics, Flow, OCTFlow, Prior, load
from nica_lightning.data.blobs import Blobs
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import checkpoint
from nica_lightning.metrics.mcc import mcc

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

MIXTURE = Synthetic("A", 3, 2000).read()
X = torch.tensor(MIXTURE.values, dtype=torch.float32)
MODELS = {
    "search": lambda: Flow(max_depth=1),
    "reduced": lambda: Flow(n_components=2, max_depth=0),
    "adam": lambda: Flow(prior="laplace", depth=1, lr=0.01),
    "oct": lambda: OCTFlow(steps=20, depth=1),
    "vae": lambda: VAE(widths=[8], n_components=3, max_depth=0, lr=0.02),
}


def trainer(folder, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return Trainer(accelerator="cpu", default_root_dir=folder, **quiet | options)


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, tmp_path_factory):
    torch.manual_seed(0)
    model = MODELS[request.param]()
    x = torch.tensor(Blobs(400, 8).read().values) / 255 if request.param == "vae" else X
    stock = trainer(tmp_path_factory.mktemp("stock"), max_epochs=30 if model.epochs < 0 else 4)
    rows = TensorDataset(x[:-100], torch.zeros(len(x) - 100))
    stock.fit(model, DataLoader(rows, 32, shuffle=True), DataLoader(x[-100:], 50))
    return model, x, stock


def test_lightnings_call_and_load_give_the_model_that_was_trained(fitted):
    model, x, stock = fitted
    path = stock.checkpoint_callback.best_model_path
    again = type(model).load_from_checkpoint(path)
    torch.testing.assert_close(again(x), model(x))
    assert again.hparams == model.hparams == model.arguments
    rows = (x * 255).round().byte() if x.ndim > 2 else x
    with torch.no_grad():
        np.testing.assert_allclose(load(path).transform(rows.numpy()), model(x), atol=1e-3)


def test_the_other_loops_take_plain_loaders(fitted):
    model, x, stock = fitted
    loader, path = DataLoader(x[:40], 16), stock.checkpoint_callback.best_model_path
    torch.testing.assert_close(torch.cat(stock.predict(model, loader)).float(), model(x[:40]))
    unbuilt = type(model)(**model.hparams)
    figures = stock.test(unbuilt, loader, ckpt_path=path, verbose=False)
    assert figures == stock.test(model, loader, verbose=False)


def test_an_export_takes_a_batch_of_any_size(fitted):
    model, x, stock = fitted
    model = load(stock.checkpoint_callback.best_model_path).model
    exported = torch.export.export(model, (x[:8],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    for size in (1, 3, 300):
        torch.testing.assert_close(exported.module()(x[:size]), model(x[:size]))


def test_a_shuffled_loader_keeps_the_order_of_time_and_a_sampler_its_rows(tmp_path):
    rows = Synthetic("A", 3, 3000, "gaussian", dynamics="oscillators").read()
    x = torch.tensor(rows.values)
    spoilt = torch.cat([x, torch.full((50, 3), torch.inf)])
    loader = DataLoader(spoilt, 64, sampler=SubsetRandomSampler(range(3000)))
    trainer(tmp_path, max_epochs=50).fit(flow := Flow(max_depth=1), loader)
    assert mcc(flow(x).detach(), rows.sources) > 0.99


@pytest.mark.parametrize("name", ["search", "adam"])
def test_a_stock_trainer_resumes(name, tmp_path):
    def ended(epochs, **resumed):
        torch.manual_seed(0)
        saving = ModelCheckpoint(tmp_path / str(epochs), "epoch", enable_version_counter=False)
        stock = trainer(tmp_path, max_epochs=epochs, callbacks=[saving])
        stock.fit(model := MODELS[name](), DataLoader(X, 500), **resumed)
        return model.log_prob(X).mean().item()

    ended(1)
    assert ended(12, ckpt_path=tmp_path / "1/epoch.ckpt") == pytest.approx(ended(12), abs=1e-4)


def test_a_subclass_and_parts_without_names_reload_when_given_again(tmp_path):
    class Sharp(Prior):
        def log_prob(self, s):
            return -2 * s.abs()

    class Lag(Dynamics):
        def build(self, sources):
            self.slope = torch.nn.Parameter(torch.zeros(sources))

        def forward(self, s, rows):
            return s - self.slope * rows.earlier(s, 1), s.new_zeros(len(s))

    class Mine(Flow):
        pass

    stock = trainer(tmp_path, max_epochs=20)
    stock.fit(model := Mine(Sharp(), max_depth=0, dynamics=Lag()), DataLoader(X, 500))
    path = stock.checkpoint_callback.best_model_path
    with pytest.raises(ValueError, match="could not hold its model's dynamics and prior"):
        Mine.load_from_checkpoint(path)
    again = Mine.load_from_checkpoint(path, prior=Sharp(), dynamics=Lag())
    torch.testing.assert_close(again(X), model(X))


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="not been fitted"):
        Flow()(X)
    with pytest.raises(ValueError, match="floats from 0 to 1"):
        trainer(tmp_path, max_epochs=1).fit(VAE(), DataLoader(torch.randn(8, 3, 8, 8), 4))
    with pytest.raises(ValueError, match="is for Adam"):
        Flow(lr=0.1)


@pytest.mark.parametrize("kind", ["adam", "vae"])
def test_the_command_line_takes_an_optimizer_and_a_scheduler(kind, tmp_path):
    flags = "--optimizer SGD --optimizer.lr 0.01 --optimizer.momentum 0.5 --lr_scheduler StepLR"
    flags = [*flags.split(), "--lr_scheduler.step_size", 2]
    nica(command(kind, whole := tmp_path / "whole", *flags))
    (group,) = checkpoint.read(whole / "checkpoints/last.ckpt")["optimizer_states"][0][
        "param_groups"
    ]
    assert (group["momentum"], group["lr"]) == (0.5, pytest.approx(1e-4))
    assert type(load(whole).model).load_from_checkpoint(whole).hparams["prior"]
    if kind == "adam":
        nica(command(kind, part := tmp_path / "part", *flags, "--trainer.max_epochs", 1))
        nica(resume(part, "--trainer.max_epochs", 4))
        assert_same_end(part, whole)
        nica(["stability", whole])
        assert len(pd.read_csv(whole / "stability.csv")) == 2


@pytest.mark.parametrize(
    ("kind", "flags", "cause"),
    [
        ("fisher", "--model.lr 0.1", "--model.lr is for Adam"),
        ("fisher", "--model.lr 0.001", "--model.lr is for Adam"),
        ("fisher", "--model.plateau true", "--model.plateau is for Adam"),
        ("fisher", "--data.batch_size 10", "--data.batch_size is for Adam"),
        ("fisher", "--optimizer SGD", "would ignore it"),
        ("oct", "--lr_scheduler StepLR --lr_scheduler.step_size 1", "would ignore it"),
        ("adam", "--optimizer SGD --model.lr 0.1", "takes the place of --model.lr"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(kind, flags, cause, tmp_path, capsys):
    with pytest.raises(SystemExit):
        nica(command(kind, tmp_path / "run", *flags.split()))
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()
