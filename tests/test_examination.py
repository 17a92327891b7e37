"""What a fit finds out about itself, and what the theory line and the verdict make of it."""

import json

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from small_runs import nica

from nica_lightning import NonlinearICA
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted.vae.theory import latents_theory
from nica_lightning.flow.networks.conformal import ConformalNetwork
from nica_lightning.flow.theory import Theory
from nica_lightning.metrics import adequacy
from nica_lightning.models.flow import Flow
from nica_lightning.priors.kinked import Laplace
from nica_lightning.priors.restricted import Uniform
from nica_lightning.priors.smooth import Gaussian
from nica_lightning.search.candidates import unscored
from nica_lightning.search.rivals import agreement_of_rivals
from nica_lightning.trust.rule import judge
from nica_lightning.trust.sample import Sample


def fitted(data, **options):
    found = data.read()
    return NonlinearICA(random_state=0, **options).fit(found.values, condition=found.condition)


@pytest.mark.parametrize("pole", [0.0, 0.99])
def test_independent_sources_are_adequate_however_slow(pole):
    shocks = np.random.default_rng(0).laplace(size=(10, 3000, 4))
    sources = lfilter([1], [1, -pole], shocks, axis=1)
    assert not any(adequacy.among_sources(each, blurred=False) for each in sources)


@pytest.mark.parametrize("kind", ["binary", "sparse", "counts"])
def test_a_faint_leak_between_sources_that_repeat_their_values_is_no_misfit(kind):
    rng = np.random.default_rng(0)
    size = (4000, 3)
    s = {
        "binary": rng.choice([-1.0, 1.0], size),
        "sparse": rng.laplace(size=size) * (rng.random(size) < 0.2),
        "counts": rng.poisson(3, size),
    }[kind]
    assert adequacy.among_sources(s @ (np.eye(3) + 0.005), blurred=False) == 0
    assert adequacy.among_sources(s @ (np.eye(3) + 0.3), blurred=False) > 0.02


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_too_few_rows_are_not_called_adequate():
    assert fitted(Synthetic("L", 2, 25)).summary_["adequate"] is None


def test_a_residual_is_noise_only_if_the_sources_say_nothing_of_it():
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(2000, 2))
    spread = (s @ rng.normal(size=(2, 5))).std(0)
    noise = 0.5 * rng.standard_t(4, (2000, 5))
    bend = np.outer(s.prod(1), rng.normal(size=5))
    assert adequacy.in_residual(s, noise / spread) == 0
    assert adequacy.in_residual(s, (noise + bend / 2) / spread) > 0.02
    assert adequacy.in_residual(s, bend / 100 / spread) == 0  # Too small to move a source.


def test_a_run_whose_model_is_wrong_says_so_first_and_promises_nothing(tmp_path):
    flags = "--data.mixing swirl_2 --data.n_sources 4 --model.max_depth 0"
    printed = nica(
        ["fit", "--config", "synthetic.yaml", *flags.split(), "--run_dir", tmp_path / "run"]
    )
    assert 0 <= printed.index("Does the model describe the rows? No.") < printed.index("Fitted 4")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["adequate"], summary["theory"]) == (False, "no guarantee")
    page = (tmp_path / "run" / "report.html").read_text()
    assert page.index("Does the model describe") < page.index("Which sources can be trusted")


def test_halves_that_agree_on_a_twisted_answer_certify_nothing():
    data = Synthetic("swirl_2", 4, seed=1)
    verdict = fitted(data, max_depth=0).stability(data.read().values)
    assert (verdict["stability"] > 0.9).all() and not verdict["reliable"].any()


@pytest.mark.parametrize(
    ("data", "promise", "words"),
    [
        (Synthetic("A", 3, 3000), "identifiable", "kink"),
        (Synthetic("A", 3, 3000, "uniform"), "identifiable", "post-nonlinear"),
        (Synthetic("L", 3, 2000, "gaussian"), "no guarantee", "3 could be"),
        (Synthetic("L", 3, 3000, "gaussian", dynamics="oscillators"), "identifiable", "spectra"),
        (Synthetic("L", 3, 3000, "gaussian", dynamics="autoregressive"), "no guarantee", "spectra"),
        (Synthetic("A", 3, 3000, "gaussian", dynamics="oscillators"), "no guarantee", "Gaussian"),
    ],
)
def test_the_theory_line_follows_the_fit(data, promise, words):
    summary = fitted(data, max_depth=1).summary_
    assert summary["adequate"] and summary["theory"] == promise
    assert words in summary["theory_reason"]


def test_gaussian_rows_that_a_flow_bent_into_its_prior_are_not_identifiable():
    summary = fitted(Synthetic("A", 3, 3000, "gaussian"), prior="laplace", max_depth=1).summary_
    assert summary["gaussian_sources"] >= 2 and summary["theory"] == "no guarantee"


@pytest.mark.parametrize(("labels", "promise"), [(2, "no guarantee"), (9, "identifiable")])
def test_a_nonlinear_model_of_four_sources_needs_nine_labels(labels, promise):
    flow = Flow()
    layout = {"prior": "laplace", "depth": 1, "dynamics": {"labels": labels}}
    flow.build({"shape": [4], "kept": 4, "sources": 4, **layout})
    assert flow.theory().promise == promise and "9 labels" in flow.theory().reason


def test_a_conformal_map_of_two_sources_needs_bounds():
    plane, space = (ConformalNetwork(k, 0, "learned") for k in (2, 3))
    assert plane.theory(Laplace()).promise == "no guarantee"
    assert {plane.theory(Uniform()).promise, space.theory(Laplace()).promise} == {"identifiable"}


def test_a_second_step_cannot_lend_gaussian_latents_a_kink():
    step = Flow()
    step.build({"shape": [2], "kept": 2, "sources": 2, "prior": "laplace", "depth": 0})
    assert latents_theory(Laplace(), True, step).promise == "identifiable"
    assert latents_theory(Gaussian(), True, step).promise == "no guarantee"
    step.findings = {"gaussian_sources": 2}
    assert latents_theory(Laplace(), True, step).promise == "no guarantee"


def test_only_a_start_that_fits_as_well_disputes_a_source():
    s = torch.from_numpy(np.random.default_rng(0).laplace(size=(5000, 3)))
    turned = torch.column_stack([s[:, 0] + s[:, 1], s[:, 0] - s[:, 1], -s[:, 2]])

    def start(sample, likelihood):
        layout = {"depth": 1, "front": False, "prior": "laplace", "dynamics": None}
        fit = unscored(layout | {"blocks": ["planar"]}, {}, 3)
        figures = {"trained": likelihood, "held_out": [likelihood], "complete": True}
        return fit | figures | {"sample": sample, "start": True}

    leader = start(s, 0.0)
    assert min(agreement_of_rivals(leader, [leader, start(turned, -0.05)])) > 0.99
    ordered = start(turned, 1.0)
    ordered["layout"]["dynamics"] = {"lags": 8}  # Its likelihood is of another kind.
    assert min(agreement_of_rivals(leader, [leader, ordered])) > 0.99
    disputed = agreement_of_rivals(leader, [leader, start(turned, -0.001)])
    np.testing.assert_allclose(disputed, [0.707, 0.707, 1], atol=0.06)
    theory = Theory("identifiable", "a kink").checked({"rival_agreement": disputed})
    assert theory.promise == "in theory only" and "2 of the sources" in theory.reason


def verdict_on(s, **options):
    """Both halves find the very sources that are judged."""
    rows = np.arange(len(s))
    columns = (s @ np.random.default_rng(0).normal(size=(2, 2))).reshape(2, -1, 2)
    histories = np.c_[rows, np.roll(rows, 1)].reshape(2, -1, 2)
    return judge(s, [(s, s)], Sample(rows, histories, columns), **options)[0]


def test_a_rival_that_differs_on_a_source_makes_it_doubtful():
    s = np.random.default_rng(0).laplace(size=(2000, 2))
    first, second = verdict_on(s, rivals={"a rival": np.array([0.61, 0.99])})
    assert not first["reliable"] and "0.61" in first["reason"] and second["reliable"]


def test_a_charts_sources_are_told_apart_by_their_limits():
    s = np.random.default_rng(0).uniform(size=(2000, 2))
    found = verdict_on(s, mixing="chart")
    assert [(each["reliable"], each["evidence"]) for each in found] == [(True, ["limits"])] * 2


def test_a_chart_may_be_slightly_bent_and_has_no_purity():
    s = np.random.default_rng(0).uniform(-1, 1, size=(4000, 2))
    s[:, 0] += 0.3 * (1 - s[:, 0] ** 2) * s[:, 1]
    residual = np.array([[0.1, 0.1], [1, 1]])
    for mixing, reliable in (("chart", True), ("other", False)):
        found = verdict_on(s, mixing=mixing, residual=residual)
        assert [each["reliable"] for each in found] == [reliable] * 2


def test_a_flow_that_has_failed_must_show_each_source_to_be_free():
    s = np.random.default_rng(0).laplace(size=(600, 2))
    assert not any(each["tied"] for each in verdict_on(s, mixing="other"))
    assert all(each["tied"] for each in verdict_on(s, mixing="failed"))
