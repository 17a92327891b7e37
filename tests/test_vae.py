import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from PIL import Image
from sklearn.metrics import roc_auc_score

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning._support.randomness import seeded
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.blobs import Blobs
from nica_lightning.fitted import checkpoint
from nica_lightning.flow.posterior import Posterior
from nica_lightning.metrics.attributes import tad
from nica_lightning.metrics.disentanglement import mig
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.refinement import (
    continued,
    given_subspace,
    informative_axes,
    informative_subspace,
    unmixed,
)
from nica_lightning.models.vae import VAE
from nica_lightning.models.vae.appearance import cells
from nica_lightning.observations import Observations
from nica_lightning.training.fit import fit


def small(**options):
    return VAE(**{"n_components": 3, "widths": [8, 8], "refine": False, **options})


def built(shape=(3, 16, 16), **options):
    torch.manual_seed(0)
    model = small(**options)
    model.build({"shape": list(shape)})
    return model


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 9, 9), (3, 21, 38)])
@pytest.mark.parametrize(
    "options",
    [
        {"focus": 0.5, "dense": [6, 5]},
        {"network": "paper", "activation": "softplus", "channels_last": False},
        {"prior": "gaussian", "pyramid_weight": 0, "mse_weight": 1},
        {"prior": "learned", "activation": "learned"},
        {"prior": "gamma"},
    ],
)
def test_any_shape_and_part_trains_every_parameter(shape, options):
    model, x = built(shape, **options), noise(4, *shape)
    model.losses(x, torch.rand(4, 3))["loss"].mean().backward()
    learned = [p for p in model.parameters() if p.requires_grad]
    assert all(p.grad is not None and p.grad.isfinite().all() for p in learned)
    assert model.to_data(model.to_sources(x)).shape == x.shape


def test_the_papers_network():
    model = VAE(network="paper", activation="softplus", n_components=128)
    model.build({"shape": [3, 64, 64]})
    convolutions = [m for m in model.net.encoder if isinstance(m, torch.nn.Conv2d)]
    assert [(m.out_channels, m.kernel_size) for m in convolutions] == [
        (width, (3, 3)) for width in (32, 64, 128, 256, 512)
    ]
    assert model.net.decode(torch.full((2, 128), 50.0)).abs().max() <= 1
    assert model.theory().promise == "identifiable"
    assert built(prior="gaussian").theory().promise == "not identifiable"
    assert built(activation="leaky_relu").theory().promise == "no guarantee"


@pytest.mark.parametrize(("batch", "side"), [(1, 16), (5, 64)])
def test_the_loss_does_not_scale_with_batch_or_image_size(batch, side):
    model = built((3, side, side), kl_weight=0.01, mse_weight=1, pyramid_ratio=1)
    for parameter in model.parameters():
        parameter.data.zero_()
    white = torch.full((batch, 3, side, side), 255)
    terms = model.losses(white, torch.rand(batch, 3))
    # Grey for white is an error of 1 everywhere, which lies wholly in the coarsest level.
    expected = 1 + 1 / model.observed.levels + 0.01 * terms["kl"].sum(1)
    torch.testing.assert_close(terms["loss"], expected)
    torch.testing.assert_close(terms["mse"], torch.full((batch,), 0.25))


def test_bfloat16_keeps_the_draw_and_the_loss_in_float32():
    model, x, uniform = built(), noise(4, 3, 16, 16), torch.rand(4, 3)
    exact = model.losses(x, uniform)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model.losses(x, uniform)
    assert {term.dtype for term in rounded.values()} == {torch.float32}
    assert not torch.equal(rounded["loss"], exact["loss"])
    torch.testing.assert_close(rounded["loss"], exact["loss"], rtol=0.02, atol=0)


def test_only_the_kl_term_moves_a_latents_origin_and_unit():
    model, x, uniform = built(), noise(4, 3, 16, 16), torch.rand(4, 3)
    before = model.losses(x, uniform)
    model.net.units.data.uniform_(0.05, 0.1)
    after = model.losses(x, uniform)
    torch.testing.assert_close(after["reconstruction"], before["reconstruction"])
    assert (after["kl"] - before["kl"]).abs().mean() > 0.1


def test_ranks_share_out_the_noise_of_one_device():
    model = built()
    whole = model._uniform([1, 2], 7)
    for rank, rows in enumerate([3, 2, 2]):
        assert torch.equal(model._uniform([1, 2], rows, rank, 3), whole[rank::3])


class Stop(Callback):
    def on_train_epoch_end(self, trainer, model):
        trainer.should_stop = True


def test_resuming_ends_where_an_unbroken_run_does(tmp_path):
    unbroken, resumed = small(flip=True), small(flip=True)
    data = lambda: Blobs(100, 16, batch_size=16)  # noqa: E731
    history = fit(unbroken, data(), seed=1, max_epochs=3).history
    fit(small(flip=True), data(), seed=1, max_epochs=3, run_dir=tmp_path, callbacks=[Stop()])
    fit(resumed, data(), seed=1, max_epochs=3, ckpt_path=tmp_path / "checkpoints/last.ckpt")
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    last = history[-1]
    assert last["val_loss"] < history[0]["val_loss"]
    assert last["val_active_latents"] == 3
    for part in ("train", "val"):
        expected = last[f"{part}_reconstruction"] + unbroken.kl_weight * last[f"{part}_kl"]
        assert last[f"{part}_loss"] == pytest.approx(expected, rel=1e-4)


def test_compiling_leaves_the_weights_names_alone(monkeypatch):
    graphs, real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: real(function, backend=backend))
    models = [small(compile=flag) for flag in (True, False)]
    for model in models:
        fit(model, Blobs(16, 16), seed=0, max_epochs=2, precision="bf16-mixed")
    assert len(graphs) == 1
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_repeated_and_idle_latents_are_not_informative():
    a, b, jitter = np.random.default_rng(0).laplace(size=(3, 2000))
    latents = np.c_[a, b, a + 0.01 * jitter, 0.01 * jitter**2]
    axes, active = informative_axes(latents, np.array([0.01, 0.01, 0.01, 2.0]))
    assert active == 2
    np.testing.assert_allclose(np.cov((latents @ axes[:, :2]).T), np.eye(2), atol=0.01)


def test_the_second_step_unmixes_latents_and_is_invertible(monkeypatch):
    """The encoder is replaced by a known mixture, which the flow has to undo."""
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(1500, 2))
    images = (128 + 10 * sources[:, :, None, None] * np.ones((8, 8))).clip(0, 255).astype(np.uint8)
    data = InMemory(Observations(images))
    data.setup()
    model = built((2, 8, 8), refine=True, max_depth=0)

    def posterior(x):
        z = (x[:, :, 0, 0] / 10 - 12.8) @ torch.tensor([[1.0, 1, 0], [1, -1, 0]])
        return Posterior(model.prior, z, torch.full_like(z, -4.0))

    monkeypatch.setattr(model, "posterior", posterior)
    x = torch.from_numpy(images)
    before = model.encode(x)
    decoded = model.decode(before[:4])
    model.second_step(data)
    after = model.encode(x)
    assert mcc(before, sources) < 0.8 < 0.99 < mcc(after, sources)
    torch.testing.assert_close(model.decode(after[:4]), decoded, atol=0.01, rtol=0)
    drawn = model.refinement.inverse(model.sample_latents(4000))
    np.testing.assert_allclose(drawn.std(0), before.std(0), rtol=0.1, atol=1e-6)


@pytest.mark.parametrize(
    ("first", "second", "promise"),
    [
        ("laplace", "laplace", "identifiable"),
        ("laplace", "learned", "no guarantee"),
        ("gaussian", "learned", "not identifiable"),
    ],
)
def test_theory_weighs_the_priors_of_both_steps(first, second, promise):
    layout = {"shape": [2], "kept": 2, "sources": 2, "prior": second, "depth": 0}
    model = small(prior=first)
    model.build({"shape": [3, 8, 8], "refinement": layout})
    assert model.theory().promise == promise


def test_the_kl_terms_gradient_warms_up_but_the_papers_does_not():
    class First(Callback):
        def on_train_batch_end(self, trainer, model, outputs, *_):
            self.objective, trainer.should_stop = float(outputs["loss"]), True

    for lr_decay, share in [(None, 0.01), (0.95, 1)]:
        model, first = small(kl_weight=0.1, lr_decay=lr_decay), First()
        (row,) = fit(model, Blobs(8, 8), seed=0, max_epochs=40, callbacks=[first]).history
        expected = row["train_reconstruction"] + share * 0.1 * row["train_kl"]
        assert first.objective == pytest.approx(expected, rel=1e-4)


def test_a_second_step_goes_on_from_an_earlier_one_only_while_the_latents_stay():
    latents = np.random.default_rng(0).laplace(size=(400, 2)) @ [[1, 1], [0, 2]]
    subspace, z = informative_subspace(latents, np.full(2, 0.01), 2), torch.tensor(latents)
    with seeded(0):
        first = unmixed(latents[:, None], subspace, max_depth=0)
        near = continued(latents + 0.01, first, max_depth=0)
    assert first.suits(latents + 0.01) and not first.suits(latents[:, ::-1])
    assert torch.equal(near.axes, first.axes)
    torch.testing.assert_close(near(z), first(z), atol=0.1, rtol=0.05)


def test_a_run_writes_figures_and_attributes_and_loads_again(tmp_path):
    blobs = Blobs(600, 16).read()
    blobs.attributes = pd.DataFrame({"Right": blobs.sources[:, 0] > 0, "Never": False})
    seen = []

    class Watch(Callback):
        def on_train_end(self, trainer, model):
            seen.extend(path.name for path in tmp_path.rglob("*.png"))

    model, data = small(refine=True, max_depth=0, lr=0.01), InMemory(blobs, batch_size=32)
    summary = fit(model, data, run_dir=tmp_path, seed=0, max_epochs=8, callbacks=[Watch()]).summary
    pictures = ("reconstructions", "samples", "traversals", "attributes", "extremes")
    assert set(seen) == {f"{name}.png" for name in pictures}
    height = Image.open(tmp_path / "figures/traversals.png").height
    assert height == summary["active_latents"] * 17 - 1
    (row,) = pd.read_csv(tmp_path / "attributes.csv").itertuples()
    sources = pd.read_csv(tmp_path / "sources.csv")
    test = data.rows["test"]
    scores = row.sign * sources[row.source][test]
    assert row.auc == pytest.approx(roc_auc_score(blobs.sources[test, 0] > 0, scores), abs=1e-4)
    assert row.auc > 0.65
    assert summary["attribute_auc"] == pytest.approx(row.auc, abs=1e-4)
    assert summary["refined_sources"] >= 2
    assert "collapsed" not in summary
    assert summary["tad"] == pytest.approx(tad(sources.iloc[test], blobs.attributes.iloc[test, :1]))
    assert summary["mig"] == pytest.approx(mig(sources.iloc[test], blobs.sources[test]), abs=0.01)
    assert list(summary["scores"]) == ["This model", "PCA + FastICA"]
    assert {"val_mig", "val_tad"} <= set(pd.read_csv(tmp_path / "metrics.csv"))

    again = checkpoint.load_model(checkpoint.read(tmp_path))
    found = again.in_chunks(again.to_sources, blobs.values)
    np.testing.assert_allclose(found, sources[["s1", "s2", "s3"]], atol=1e-4)
    going_on = small(refine=True, max_depth=0, lr=1e-4)
    fit(going_on, data, init_from=tmp_path, seed=0, max_epochs=1)
    later = going_on.in_chunks(going_on.to_sources, blobs.values)
    assert np.diag(np.corrcoef(found.T, later.T), 3).min() > 0.9


def test_a_handful_of_images_trains_with_a_notice(tmp_path):
    with pytest.warns(NicaWarning, match="too few|Fewer than two"):
        fit(small(refine=True), Blobs(3, 8), run_dir=tmp_path, seed=0, max_epochs=2)
    assert len(pd.read_csv(tmp_path / "sources.csv")) == 3


def test_mistakes_name_their_cause():
    for name, value in [("widths", []), ("kl_weight", -1), ("n_components", 0), ("focus", 0)]:
        with pytest.raises(NicaError, match=name):
            small(**{name: value})
    with pytest.raises(NicaError, match="image_size"):
        built().encode(noise(1, 3, 8, 8))
    with pytest.raises(NicaError, match="needs images"):
        fit(small(), InMemory(Observations(np.random.default_rng(0).normal(size=(200, 2)))))
    with pytest.raises(NicaError, match="bf16-mixed"):
        fit(small(), Blobs(4, 8), precision="bf16-true")


def test_free_latents_move_with_the_source_that_they_repeat():
    s, own = np.random.default_rng(0).laplace(size=(2, 2000, 2))
    latents = np.c_[s, own + s @ [[3, 0], [0, 0]]]
    centre, axes, unmixed = given_subspace(latents, np.array([0, 0, 0.01, 0.01]), 2)
    turned = (latents - centre) @ axes
    assert unmixed == 2
    np.testing.assert_allclose(turned[:, :2], s - s.mean(0))
    np.testing.assert_allclose(np.corrcoef(turned.T)[:2, 2:], 0, atol=1e-10)
    np.testing.assert_allclose(np.linalg.inv(axes)[0], [1, 0, 3, 0], atol=0.05)


def test_of_too_many_directions_those_with_most_effect_are_unmixed():
    latents = np.random.default_rng(0).laplace(size=(2000, 3))
    noise, effect = np.array([0.001, 0.01, 0.02]), lambda: np.diag([0.1, 1, 1])
    for given, kept in [(None, [0, 1]), (effect, [1, 2])]:
        centre, axes, count = informative_subspace(latents, noise, 2, given)
        chosen = ((latents - centre) @ axes)[:, :count]
        assert (np.linalg.lstsq(chosen, (latents - centre)[:, kept])[1] < 40).all()


@pytest.mark.parametrize("kinks", [True, False])
def test_the_second_step_keeps_a_kink_unless_it_fits_clearly_worse(kinks, monkeypatch):
    if not kinks:  # Then any loss is clear, and these sources are smooth.
        monkeypatch.setattr("nica_lightning.models.refinement._KINK_PRICE", 0)
    sources = np.random.default_rng(0).logistic(size=(6000, 2))
    latents = sources @ [[1, 1], [0, 2]]
    subspace = informative_subspace(latents, np.full(2, 0.01), 2)
    with seeded(0):
        found = unmixed(latents[:, None], subspace, max_depth=0)
    assert bool(found.flow.density.prior.kinks) == kinks
    assert mcc(found(torch.tensor(latents)), sources) > 0.98


def test_collapsed_latents_are_reported_and_promise_nothing(tmp_path):
    model, data = small(kl_weight=10.0, lr=0.02, refine=True), Blobs(200, 8, batch_size=16)
    with pytest.warns(NicaWarning, match="Fewer than two"):
        summary = fit(model, data, run_dir=tmp_path, seed=0, max_epochs=4).summary
    assert (summary["active_latents"], summary["theory"]) == (0, "no guarantee")
    assert "0 of 3 carry information" in (tmp_path / "report.html").read_text(encoding="utf-8")
    own, linear = summary["scores"].values()
    assert linear["mse"] < own["mse"] / 2


@pytest.mark.parametrize(
    ("ratios", "unmixed"), [([900, 200, 4], 2), ([900, 20, 4], 3), ([900, 800, 30], 3)]
)
def test_a_faint_direction_far_below_the_others_is_not_unmixed(ratios, unmixed):
    latents = np.random.default_rng(0).normal(size=(2000, 3))
    assert informative_subspace(latents, 1 / np.array(ratios), 32).unmixed == unmixed


def test_contrast_by_orientation_sees_an_edge_and_not_the_lighting():
    stripes = (torch.arange(32) // 2 % 2 * 200).expand(1, 3, 32, 32)
    upright, dim, lying = (cells(x)[0, :4] for x in (stripes, stripes // 2, stripes.mT))
    assert (upright.mean((1, 2)).argmax(), lying.mean((1, 2)).argmax()) == (0, 2)
    assert (upright - dim).abs().mean() < 0.2 * (upright - lying).abs().mean()
