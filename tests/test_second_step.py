"""A VAE's second step, on latents and a decoder that are known functions of the factors."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.randomness import seeded
from nica_lightning.data.sprites import Sprites, draw_sprite
from nica_lightning.fitted.vae.unfolding import Waves
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models import refinement
from nica_lightning.models.vae import VAE
from nica_lightning.models.vae.chart import unevenness
from nica_lightning.models.vae.second_step import second_step
from nica_lightning.models.vae.surface import surface_of

LATENTS, ROWS = 8, 1500
TURN = np.array([[0.8, 0.6], [-0.6, 0.8]])
RNG = np.random.default_rng


@pytest.fixture(autouse=True)
def two_starts(monkeypatch):
    monkeypatch.setattr(refinement, "_STARTS", 2)


def stepped(used, image, blank=slice(0), **options):
    """The VAE after its second step, and the latents, of which these are in use."""
    latents = np.c_[used, 1e-3 * RNG(1).normal(size=(ROWS, LATENTS - used.shape[1]))]
    latents[blank] = latents[1]
    vae = VAE(n_components=LATENTS, widths=[4], **options)
    vae.build({"shape": [1, 8, 8]})
    vae.net.decode = image
    with seeded(0):
        vae.refinement = second_step(vae, latents[:, None], np.full(LATENTS, 1e-3), None)
    return vae, torch.tensor(latents)


def test_a_box_that_is_rolled_up_in_three_latents_is_unfolded_and_comes_back():
    s = RNG(0).uniform(-1, 1, (ROWS, 2))
    a, b = (s @ TURN).T

    def image(z):
        rolled = torch.stack([torch.atan2(z[:, 0], z[:, 1]) / 1.5, z[:, 2]], 1)
        return rolled @ torch.tensor(TURN.T * [1, 0.5]).float()

    vae, z = stepped(np.c_[np.sin(1.5 * a), np.cos(1.5 * a), b], image)
    found = vae.refinement(z)
    assert mcc(z, s, "spearman") < 0.9 < 0.98 < mcc(found[:, :2], s, "spearman")
    assert (vae.summary()["unfolded_latents"], vae.theory().promise) == (3, "no guarantee")
    torch.testing.assert_close(vae.refinement.inverse(found)[:, :3], z[:, :3])

    again = VAE(n_components=LATENTS, widths=[4])
    again.restore(vae.structure(), vae.state_dict())
    torch.testing.assert_close(again.refinement(z), found, atol=1e-4, rtol=0)


@pytest.mark.parametrize("draw", ["uniform", "laplace"])
def test_two_plain_factors_are_unmixed_among_blank_frames(draw):
    s = getattr(RNG(0), draw)(size=(ROWS, 2))
    s[::12] = s[1]
    vae, z = stepped((s - s.mean(0)) @ TURN, lambda z: z[:, :2], blank=slice(None, None, 12))
    assert mcc(vae.refinement(z)[:, :2], s, "spearman") > 0.98


def test_a_spare_latent_is_not_mixed_into_the_sources():
    s = RNG(0).laplace(size=(ROWS, 2))
    used = np.c_[s @ TURN, np.tanh(s @ TURN[:, 0])]
    vae, z = stepped(used, lambda z: z[:, :2])
    assert vae.refinement.active == 2
    assert mcc(vae.refinement(z)[:, :2], s) > 0.98


@pytest.mark.parametrize("max_depth", [0, 1])
def test_latents_stay_as_trained_if_the_flow_would_mix_them(max_depth):
    """A Laplace prior turns uniform sources by 45°."""
    s = RNG(0).uniform(-1, 1, (ROWS, 2))
    assert (
        stepped(s, lambda z: z[:, :2], prior="laplace", max_depth=max_depth)[0].refinement is None
    )


def test_a_named_prior_holds_for_the_second_step_too():
    mixed = RNG(0).laplace(size=(ROWS, 2)) @ TURN
    vae, _ = stepped(mixed, lambda z: z[:, :2], prior="logistic")
    assert vae.summary()["refinement_prior"] == "logistic"
    assert stepped(mixed, lambda z: z[:, :2], prior="gaussian")[0].refinement is None


def test_the_flaw_of_a_turned_pair_is_its_mutual_information():
    """Two uniform sources that are turned by 45° share `1 − log 2` nats."""
    s = RNG(0).uniform(size=(5000, 2))

    def products(pairs):
        differences = pairs[:, :, 0] - pairs[:, :, 1]
        return differences @ differences.swapaxes(1, 2)

    surface = surface_of(s, np.full(2, 1e-4), products)
    turn = torch.tensor([[1.0, 1], [-1, 1]]).double()
    shared = surface.flaw(lambda z: z @ turn) - surface.flaw(lambda z: z)
    assert shared == pytest.approx(1 - np.log(2), abs=0.03)


@given(st.integers(0, 1000))
def test_the_slopes_of_the_waves_are_autograds(seed):
    x, direction = torch.tensor(RNG(seed).normal(size=(2, 4, 3)))
    waves = Waves(3, 1)
    expected = torch.func.jvp(waves.features, (x,), (direction,))[1]
    torch.testing.assert_close(waves.slopes(x, direction), expected)


def test_unevenness_sees_dependence_that_only_a_triple_has():
    u = torch.tensor(RNG(0).uniform(size=(4000, 3))).float()
    tied = torch.column_stack([u[:, :2], u[:, :2].sum(1) % 1])
    assert unevenness(u) < 0.02 < 0.1 < unevenness(tied)


def test_a_sprites_factors_can_be_read_off_its_image():
    found = Sprites(200, seed=3).read()
    np.testing.assert_array_equal(found.values[7], draw_sprite(found.sources[7], 32))
    red, green, _ = found.values.astype(float).swapaxes(0, 1)
    area = green.sum((1, 2))
    place = np.arange(32) + 1j * np.arange(32)[:, None]
    centre = (green * place).sum((1, 2)) / area
    corners = (green * (place - centre[:, None, None]) ** 4).sum((1, 2))
    turn = (np.angle(-corners) + 0.5) % (2 * np.pi)
    read = [centre.real, centre.imag, area**0.5, red.sum((1, 2)) / area, turn]
    assert np.diag(np.corrcoef(read, found.sources.T), 5).min() > 0.99
