"""The default fit with fewer sources than channels, from the user's side."""

import json
import pickle
import shlex
import signal

import numpy as np
import pandas as pd
import pretend_cuda
import pytest
from every_config import in_brief
from processes import on_ranks, probe, succeeded
from scipy import stats
from small_runs import assert_same_end, nica, resume

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.mixings import mix
from nica_lightning.metrics.mcc import correlations, mcc
from nica_lightning.models.flow import Flow
from nica_lightning.search import settings, wider
from nica_lightning.search.settings import LATENT_GAIN
from nica_lightning.training.baselines import gaussianised_fastica

CURVED = shlex.split(
    "fit --config synthetic.yaml --data.mixing A --data.n_sources 2 --data.n_channels 8 "
    "--data.noise 0.05 --data.n_samples 701 --trainer.enable_progress_bar false"
)
ON_CPU = ["--trainer.accelerator", "cpu"]


def mixture(layers, k, channels, rows, noise, seed=0, tails=1000, shape="laplace"):
    rng = np.random.default_rng(seed)
    x = s = getattr(rng, shape)(size=(rows, k))
    for letter in layers:
        x = mix(1.4 * stats.zscore(x), letter, rng, channels)
    return x + noise * x.std(0) * rng.standard_t(tails, x.shape), s


def brief():
    settings.SURFACE_PROBE_STEPS, settings.SURFACE_STEPS = 100, 120
    wider.PLANAR_STEPS, wider.REFINING_STEPS = 150, 150


@pytest.fixture
def briefly(monkeypatch):
    for name in ("SURFACE_PROBE_STEPS", "SURFACE_STEPS"):
        monkeypatch.setattr(settings, name, getattr(settings, name))
    for name in ("PLANAR_STEPS", "REFINING_STEPS"):
        monkeypatch.setattr(wider, name, getattr(wider, name))
    brief()
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture(scope="module")
def curved():
    x, s = mixture("RR", 2, 12, 2000, 0.05)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wider, "BLURRED_STARTS", 2)
        patch.setattr(wider, "REFINING_STEPS", 300)
        return NonlinearICA("auto", random_state=0).fit(x), x, s


def test_a_curved_surface_is_counted_and_unmixed(curved):
    ica, x, s = curved
    summary = ica.summary_
    assert (ica.n_components_, summary["surface"]) == (2, "vae")
    assert summary["nonlinearity_helped"] and summary["score_is_bound"]
    assert mcc(ica.transform(x), s) > max(0.97, mcc(gaussianised_fastica(x, 2), s))
    evidence = pd.DataFrame(summary["n_components_evidence"]).query("model == 'vae'")
    scores = evidence.set_index("n_components")["log_likelihood"]
    assert scores[2] - scores[1] > LATENT_GAIN > scores.max() - scores[2]


def test_a_curved_fit_reconstructs_scores_and_samples(curved, tmp_path):
    ica, x, _ = curved
    flat = NonlinearICA(2, max_depth=0, random_state=0).fit(x)
    errors = [(each.inverse_transform(each.transform(x)) - x).std(0) for each in (ica, flat)]
    assert (errors[0] / x.std(0)).max() < 0.15 < (errors[1] / x.std(0)).max()
    assert ica.score(x) > flat.score(x) + 3
    drawn = ica.sample(2000)
    assert np.abs(stats.spearmanr(drawn)[0] - stats.spearmanr(x)[0]).mean() < 0.06
    np.testing.assert_allclose(drawn.std(0), x.std(0), rtol=0.3)
    assert ica.score(drawn) == pytest.approx(ica.score(x), abs=2)
    np.testing.assert_array_equal(ica.sample(2000), drawn)
    ica.save(tmp_path / "run", x)
    for again in (load(tmp_path / "run"), pickle.loads(pickle.dumps(ica))):
        np.testing.assert_allclose(again.transform(x[:5]), ica.transform(x)[:5], atol=1e-9)


def test_a_warm_start_keeps_the_surface_and_its_sources(curved, briefly):
    ica, x, _ = curved
    moved = pickle.loads(pickle.dumps(ica)).set_params(warm_start=True).fit(x[500:] * 1.05)
    assert moved.summary_["surface"] == "vae"
    assert correlations(moved.transform(x * 1.05), ica.transform(x)).diagonal().min() > 0.98


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", ["laplace", "uniform"])
def test_heavy_tailed_noise_does_not_pass_for_nonlinearity(seed, shape):
    x, s = mixture("L", 3, 10, 3000, 0.2, seed, tails=3, shape=shape)
    ica = NonlinearICA("auto", random_state=seed).fit(x)
    assert (ica.n_components_, ica.summary_["depth"]) == (3, 0)
    assert not ica.summary_["nonlinearity_helped"] and not ica.summary_["score_is_bound"]
    assert mcc(ica.transform(x), s) > 0.95


@pytest.mark.parametrize(
    ("k", "channels", "noise"), [(4, 4, 0), (5, 5, 0), (3, 8, 0.1), (1, 5, 0.3)]
)
def test_auto_counts_among_few_channels(k, channels, noise):
    for seed in range(3):
        x, _ = mixture("L", k, channels, 2000, noise, seed)
        assert NonlinearICA("auto", max_depth=0, random_state=0).fit(x).n_components_ == k


def test_auto_counts_after_an_average_reference():
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(3000, 3)) @ rng.normal(size=(3, 16)) + 0.1 * rng.normal(size=(3000, 16))
    assert NonlinearICA("auto", max_depth=0).fit(x - x.mean(1, keepdims=True)).n_components_ == 3


def test_auto_says_when_it_takes_the_most_that_it_tries():
    x, _ = mixture("L", 45, 66, 1000, 0.01)
    with pytest.warns(NicaWarning, match="more sources than the 33"):
        NonlinearICA("auto", max_depth=0, random_state=0).fit(x)


@pytest.mark.parametrize("channels", [12, 100])
def test_very_noisy_channels_do_not_take_the_place_of_a_source(channels):
    noise = np.where(np.arange(channels) % 4, 0.1, 5.0)
    x, s = mixture("L", 3, channels, 2000, noise)
    units = np.geomspace(1e-150, 1e150, channels)
    found = [NonlinearICA(3, random_state=0).fit_transform(rows) for rows in (x, x * units)]
    assert mcc(found[0], s) > 0.99
    assert correlations(*found).diagonal().min() > 0.999


@pytest.mark.parametrize("n_components", [3, "auto"])
def test_more_columns_than_rows(n_components):
    x, s = mixture("L", 3, 1500, 200, 0.5)
    x[:, 7] = 4.0
    with pytest.warns(NicaWarning, match="Constant"):
        ica = NonlinearICA(n_components, random_state=0).fit(x)
    assert mcc(ica.transform(x), s) > 0.95 and ica.n_components_ == 3
    drawn = ica.sample(1000)
    np.testing.assert_allclose(drawn.std(0), x.std(0), rtol=0.4, atol=1e-12)
    assert np.isfinite(ica.score_samples(x)).all()
    assert max(value.numel() for value in ica.model_.state_dict().values()) <= 1500 * 64


def test_rows_are_judged_against_the_sources():
    x, _ = mixture("L", 3, 300, 12, 0.1)
    with pytest.warns(NicaWarning) as said:
        assert NonlinearICA(20, random_state=0).fit(x).n_components_ == 11
    assert ["fitting 11 sources" in str(each.message) for each in said] == [True, False]
    assert "12 for 11 sources" in str(said[1].message)


def test_few_sources_of_the_stocks_explain_what_principal_components_do(shared):
    x = np.log(pd.read_csv(shared / "stocks15/adj_close.csv", index_col=0)).diff().dropna().values
    ica = NonlinearICA(5, max_depth=0, dynamics="none", random_state=0).fit(x)
    explained = 1 - (ica.inverse_transform(ica.transform(x)) - x).var(0).sum() / x.var(0).sum()
    variances = np.linalg.eigvalsh(np.cov(x.T))
    assert explained > variances[-5:].sum() / variances.sum() - 0.01


def test_slow_sources_keep_their_dynamics(shared):
    x = pd.read_parquet(shared / "hydraulic/cycles.parquet")
    with pytest.warns(NicaWarning):
        summary = NonlinearICA(8, random_state=0).fit(x).summary_
    assert "spectrum" in summary["dynamics"] and summary["depth"] == 0


@pytest.mark.parametrize("settings", [{"solver": "adam"}, {"activation": "tanh"}])
def test_only_the_default_flow_can_count(settings):
    with pytest.raises(NicaError, match="n_components need the default flow"):
        Flow(n_components="auto", **settings)


def test_a_stopped_search_resumes_to_the_same_end_on_one_process_or_two(briefly, tmp_path):
    args = [*CURVED, *ON_CPU, "--model.n_components", "auto", "--run_dir"]
    nica([*args, tmp_path / "whole"])
    summary = json.loads((tmp_path / "whole/summary.json").read_text())
    assert summary["n_sources"] == 2 and summary["score_is_bound"]
    rounds = len(pd.read_csv(tmp_path / "whole/metrics.csv"))
    nica([*args, tmp_path / "cut", "--trainer.max_epochs", 2])
    early = json.loads((tmp_path / "cut/summary.json").read_text())
    assert early["cut_short"] and early["depth"] == 0  # And not the untrained deep network.
    stop = probe("Interrupt", name="SIGINT", step=2)
    with pytest.raises(SystemExit):
        nica([*args, tmp_path / "stopped", *stop])
    with pytest.raises(SystemExit):
        later = probe("Interrupt", name="SIGINT", step=rounds - 2)
        nica(resume(tmp_path / "stopped", "--trainer.callbacks", "null", *later))
    nica(resume(tmp_path / "stopped", "--trainer.callbacks", "null"))
    assert_same_end(tmp_path / "stopped", tmp_path / "whole")

    succeeded(on_ranks([*args, tmp_path / "two"], before=brief))
    assert mcc(*(pd.read_csv(tmp_path / name / "sources.csv") for name in ("two", "whole"))) > 0.999


def test_a_curved_surface_keeps_to_cudas_rules(briefly, tmp_path):
    with pretend_cuda.machine() as cuda, in_brief():
        nica(
            [
                *CURVED,
                "--model.n_components",
                2,
                "--trainer.accelerator",
                "gpu",
                "--trainer.devices",
                1,
                "--run_dir",
                tmp_path / "run",
            ]
        )
    assert cuda.used == {0}
    assert load(tmp_path / "run").model.summary()["score_is_bound"]
