"""A fit that uses the order of its rows, through its whole life and on several devices."""

import json
import pickle

import numpy as np
import pandas as pd
import pretend_cuda
import pytest
import torch
from every_config import in_brief
from processes import on_ranks, probe, succeeded
from scipy import stats
from sklearn.base import clone
from small_runs import assert_same_end, command, nica, resume

from nica_lightning import NonlinearICA, Prior, load
from nica_lightning._support.errors import NicaError
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import checkpoint
from nica_lightning.metrics.mcc import correlations, mcc
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations
from nica_lightning.training.fit import fit
from nica_lightning.trust.refits import FIRST, SECOND, WHOLE, Refitter

# Gaussian sources, which only their spectra can tell apart.
WAVES = Synthetic("L", 3, 2000, "gaussian", dynamics="oscillators").read()
X, SOURCES = WAVES.values, WAVES.sources
ORDERED = ["--data.dynamics", "oscillators", "--data.prior", "gaussian", "--model.max_depth", 1]


def linear(**settings):
    return NonlinearICA(max_depth=0, random_state=0, **settings)


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture(scope="module")
def ica():
    return linear().fit(X)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dynamics") / "run"
    printed = nica(command("fisher", folder, *ORDERED))
    assert summary(folder)["theory_reason"] in printed
    return folder


def test_spectra_separate_gaussian_sources_in_order_and_nothing_does_once_shuffled(ica):
    assert ica.summary_["dynamics"] == ["spectrum"] and mcc(ica.transform(X), SOURCES) > 0.999
    assert "spectra differ" in ica.summary_["theory_reason"]
    shuffled = linear().fit(np.random.default_rng(0).permutation(X))
    assert shuffled.summary_["dynamics"] == [] and mcc(shuffled.transform(X), SOURCES) < 0.99


def test_changing_variances_separate_gaussian_sources():
    data = Synthetic("L", 3, 2000, "gaussian", dynamics="segments")
    found = fit(Flow(max_depth=0), data, seed=0).summary
    assert found["dynamics"] == ["variance"] and found["mcc"] > 0.999


@pytest.mark.parametrize(
    ("settings", "used"),
    [
        ({"dynamics": "none"}, False),
        ({"prior": "logistic"}, False),
        ({"prior": "logistic", "dynamics": "auto"}, True),
    ],
    ids=str,
)
def test_a_named_prior_turns_dynamics_off_unless_they_are_asked_for(settings, used):
    found = clone(linear(**settings)).fit(X).summary_
    assert bool(found["dynamics"]) == used and found["prior"] == settings.get("prior", "learned")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: linear(dynamics=True).fit(X), "dynamics must be 'auto', 'none', None"),
        (lambda: linear(dynamics="auto", oct_weight=10).fit(X), "OCT flow treats the rows"),
        (lambda: Flow(dynamics="always"), "choose from: auto, none"),
        (lambda: Flow(dynamics="auto", solver="adam"), "need the default flow"),
    ],
)
def test_dynamics_that_cannot_be_had_are_refused(make, message):
    with pytest.raises(NicaError, match=message):
        make()


class Secant(Prior):
    """A plug-in that gives its density up to a constant, and nothing else."""

    def log_prob(self, s):
        return -s.abs() - (-2 * s.abs()).exp().log1p()


def test_a_plug_in_prior_is_the_density_of_the_prediction_errors():
    data = Synthetic("L", 3, 3000, dynamics="autoregressive").read()
    ica = linear(prior=Secant(), dynamics="auto").fit(data.values)
    density = ica.model_.density
    assert isinstance(density.dynamics.errors, Secant)
    assert density.source_normaliser == pytest.approx(3 * np.log(np.pi / 2), abs=1e-3)
    assert mcc(ica.transform(data.values), data.sources) > 0.995
    phi = density.dynamics.steps["spectrum"].weight.detach()[:, :8]
    np.testing.assert_allclose(phi, np.tile(0.7 * np.eye(8)[0], (3, 1)), atol=0.07)
    assert np.isfinite(ica.sample(5)).all()


def test_rows_are_transformed_and_scored_each_on_its_own(ica):
    order = np.random.default_rng(0).permutation(len(X))[:50]
    np.testing.assert_allclose(ica.transform(X[order]), ica.transform(X)[order], atol=1e-9)
    np.testing.assert_allclose(ica.score_samples(X[order]), ica.score_samples(X)[order])
    np.testing.assert_allclose(ica.inverse_transform(ica.transform(X)), X, atol=1e-9)
    expected = stats.multivariate_normal(X.mean(0), np.cov(X.T)).logpdf(X).mean()
    assert ica.score(X) == pytest.approx(expected, abs=0.05)


def test_samples_follow_each_sources_marginal_and_not_its_prediction_errors(ica):
    drawn, found = ica.transform(ica.sample(5000)), ica.transform(X)
    assert stats.ks_2samp(drawn, found).statistic.max() < 0.05


def test_a_saved_or_pickled_model_keeps_its_dynamics(ica, tmp_path):
    ica.save(tmp_path)
    for model in (load(tmp_path).model, pickle.loads(pickle.dumps(ica)).model_):
        assert model.summary() == ica.model_.summary() and model.theory() == ica.model_.theory()
        torch.testing.assert_close(model.state_dict(), ica.model_.state_dict(), rtol=0, atol=0)
    np.testing.assert_array_equal(load(tmp_path).sample(5, seed=0), ica.sample(5))


def test_a_warm_start_keeps_the_dynamics_and_the_sources_places():
    ica = linear(warm_start=True).fit(X[:1000])
    before = ica.transform(X)
    assert "spectrum" in ica.fit(X[1000:]).summary_["dynamics"]
    assert correlations(ica.transform(X), before).diagonal().min() > 0.99


def test_refits_keep_the_rows_in_order_so_gaussian_oscillators_are_stable(ica):
    refitter = Refitter(InMemory(Observations(X)), 0)
    for part in (FIRST, SECOND, WHOLE):
        assert "spectrum" in refitter.refit(ica.model_, part, 0).summary()["dynamics"]
    table = ica.stability(X, refits=1)
    assert table["stability"].min() > 0.99
    assert table["reliable"].all()
    assert all(each["evidence"] == ["spectrum"] for each in table.attrs["sources"])


def test_refits_of_a_model_without_dynamics_have_none():
    model = linear().fit(np.random.default_rng(0).permutation(X)).model_
    assert not Refitter(InMemory(Observations(X)), 0).refit(model, WHOLE, 0).summary()["dynamics"]


def test_a_run_undoes_a_distortion_and_predicts_samples_and_tests(run, tmp_path):
    found = summary(run)
    assert "spectrum" in found["dynamics"] and found["depth"] == 1 and found["mcc"] > 0.99
    nica(["predict", "--ckpt_path", run, "--output", tmp_path / "predicted.csv"])
    predicted, sources = pd.read_csv(tmp_path / "predicted.csv"), pd.read_csv(run / "sources.csv")
    pd.testing.assert_frame_equal(predicted, sources)
    assert np.isfinite(load(run).sample(100, seed=0)).all(axis=None)
    printed = dict(
        line.partition(" ")[::2] for line in nica(["test", "--ckpt_path", run]).split("\n")
    )
    assert float(printed["test_loss"]) == pytest.approx(-found["test_log_likelihood"], abs=1e-5)


@pytest.mark.parametrize("step", [0, 1])
def test_a_stopped_run_resumes_to_the_same_bits(step, run, tmp_path):
    stop = probe("Interrupt", name="SIGINT", step=step)
    with pytest.raises(SystemExit, match="130"):
        nica(command("fisher", tmp_path, *ORDERED, *stop))
    assert checkpoint.read(tmp_path / "checkpoints/last.ckpt")["global_step"] == step + 1
    nica(resume(tmp_path, "--trainer.callbacks", "null"))
    assert_same_end(tmp_path, run)


def test_two_processes_find_what_one_does(run, tmp_path):
    witness = probe("Witness", folder=tmp_path)
    succeeded(on_ranks(command("fisher", tmp_path / "two", *ORDERED, *witness)))
    first, second = (torch.load(tmp_path / f"rank{rank}.pt")["weights"] for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    one, two = summary(run), summary(tmp_path / "two")
    assert (two["depth"], two["dynamics"]) == (one["depth"], one["dynamics"])
    assert mcc(*(pd.read_csv(each / "sources.csv") for each in (run, tmp_path / "two"))) > 0.999


@pytest.mark.parametrize("labelled", [False, True])
def test_every_part_obeys_cudas_rules(labelled):
    data = Synthetic("A", 2, 600, "gaussian", dynamics="oscillators").read()
    data.condition = np.arange(600) // 300 if labelled else None
    options = {"accelerator": "cuda", "devices": 1, "deterministic": True}
    with pretend_cuda.machine() as cuda, in_brief():
        found = fit(Flow(max_depth=2), InMemory(data), seed=0, **options).summary
    assert cuda.used == {0}
    assert "spectrum" in found["dynamics"] and ("labels" in found["dynamics"]) == labelled
    assert found["mcc_spearman"] > 0.95
