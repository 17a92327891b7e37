"""A seed belongs to its own fit or sample, whatever other threads do meanwhile."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from processes import PATIENCE
from torch import distributions, nn

from nica_lightning import NonlinearICA, Prior, registry
from nica_lightning._support.errors import muted, warn
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.data.blobs import Blobs
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow
from nica_lightning.models.vae import VAE
from nica_lightning.training.baselines import fastica
from nica_lightning.training.fit import fit

ROWS = Synthetic("A", 2, 300).read().values
ONES = torch.ones(5)
DRAWS = {
    "factories": lambda: (
        torch.rand(5) + torch.randn(5) + torch.randint(9, (5,)) + torch.randperm(5)
    ),
    "like": lambda: torch.rand_like(ONES) + torch.randn_like(ONES),
    "methods": lambda: torch.empty(5).cauchy_() + (ONES / 2).bernoulli() + ONES.multinomial(5),
    "layers": lambda: nn.Conv2d(2, 2, 3).weight + nn.Linear(3, 3).bias,
    "starts": lambda: nn.init.orthogonal_(torch.empty(3, 3)) + nn.init.trunc_normal_(ONES[:3] * 1),
    "distributions": lambda: sum(
        kind(ONES, ONES).sample()
        for kind in (distributions.Normal, distributions.Beta, distributions.Gumbel)
    ),
    "own generator": lambda: torch.rand(5, generator=torch.Generator().manual_seed(7)),
    **{
        name: lambda name=name: registry.build("priors", name).sample((50, 1))
        for name in registry.names("priors")
    },
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_threads_generator_gives_the_numbers_of_torchs_and_leaves_that_alone(name):
    torch.manual_seed(3)
    expected, state = DRAWS[name](), torch.get_rng_state()
    with seeded(3), drawing():
        assert torch.equal(DRAWS[name](), expected)
    assert torch.equal(torch.get_rng_state(), state)


class PlugIn(Prior):
    """Draws from torch's global generator."""

    def log_prob(self, s):
        return -s.abs()

    def sample(self, shape):
        return distributions.Laplace(0.0, 1.0).sample(shape)


def estimate(seed, **settings):
    ica = NonlinearICA(max_depth=1, random_state=seed, warm_start=True, **settings)
    return np.vstack([ica.fit(ROWS).fit_transform(ROWS), ica.sample(50)])


def train(seed, model, data, **options):
    model = model()
    fit(model, data(), seed=seed, accelerator="cpu", **options)
    return np.concatenate([weight.flatten() for weight in model.state_dict().values()])


def test_fits_and_samples_in_threads_give_what_each_gives_alone():
    table, images = partial(Synthetic, "A", 2, 200), partial(Blobs, n_samples=40, image_size=8)
    jobs = [
        partial(estimate, 0),
        partial(estimate, 1, prior=PlugIn()),
        partial(train, 2, partial(Flow, solver="adam", depth=1), table, max_epochs=2),
        partial(train, 3, partial(OCTFlow, depth=1, steps=5), table),
        partial(train, 4, partial(VAE, widths=[4], dense=[], n_components=2), images, max_epochs=2),
    ]
    alone, filters = [job() for job in jobs], list(warnings.filters)
    torch.manual_seed(9)
    own = torch.Generator().manual_seed(9)
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job) for job in jobs]
        while not all(job.done() for job in running):
            assert torch.rand(()) == torch.rand((), generator=own)
            threading.Event().wait(0.001)
    assert torch.equal(torch.get_rng_state(), own.get_state())
    assert warnings.filters == filters
    for job, expected in zip(running, alone, strict=True):
        np.testing.assert_array_equal(job.result(), expected)


def test_a_fit_never_sets_a_global_generator_not_even_back_to_what_it_was(monkeypatch):
    monkeypatch.setattr(torch, "set_rng_state", None)
    monkeypatch.setattr(np.random, "set_state", None)
    assert len(NonlinearICA(max_depth=0).fit(ROWS).stability(ROWS, refits=1)) == 2


def test_a_refits_silence_is_its_own_threads():
    with pytest.warns(match="heard") as said, muted(), ThreadPoolExecutor() as pool:
        warn("muted")
        pool.submit(warn, "heard").result(PATIENCE)
    assert len(said) == 1


@pytest.mark.filterwarnings("error")
def test_a_baseline_that_does_not_converge_is_quiet_and_leaves_the_filters():
    filters = list(warnings.filters)
    fastica(np.random.default_rng(0).normal(size=(100, 8)))
    assert warnings.filters == filters
