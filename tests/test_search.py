"""What the search chooses, and what it refuses."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from nica_lightning import NonlinearICA
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.mixings import mix
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.flow.sources.groups import Groups
from nica_lightning.io.prices.reading import log_returns, read_prices
from nica_lightning.layers.rows import Rows
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations
from nica_lightning.search import moves, wider
from nica_lightning.search.choice import Choices
from nica_lightning.search.dependence import lagged_dependence, shared_size
from nica_lightning.search.plan import Search
from nica_lightning.search.score import score, winner
from nica_lightning.training.fit import fit


@pytest.fixture(autouse=True)
def few_starts(monkeypatch):
    monkeypatch.setattr(wider, "PLANAR_STARTS", 3)


def found(data, seed=0, **options):
    return fit(Flow(**options), data, seed=seed).summary


def linear_mixture(s, rng):
    return InMemory(Observations(mix(s, "L", rng), sources=s))


def waves(rng, noise):
    t = np.linspace(0, 8, 2000)
    s = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), signal.sawtooth(2 * np.pi * t)]
    s += noise * rng.standard_normal(s.shape)
    return s / s.std(0)


def slow(rng, shape, pole):
    return signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=shape), axis=0)


@pytest.mark.parametrize(
    ("mixing", "prior", "depth", "chosen"),
    [
        ("L", "laplace", 0, "laplace"),
        ("A", "laplace", 1, "laplace"),
        ("BB", "laplace", 2, "laplace"),
        ("A", "triangular", 1, "learned"),
        ("L", "uniform", 0, "learned"),
    ],
)
def test_depth_and_prior_follow_the_data(mixing, prior, depth, chosen):
    summary = found(Synthetic(mixing, 4, 5000, prior, seed=1))
    assert (summary["depth"], summary["prior"], summary["dynamics"]) == (depth, chosen, [])
    assert summary["nonlinearity_helped"] == (depth > 0)
    assert summary["mcc"] > 0.98


def test_a_small_nonlinear_mixture_of_two_sources_keeps_its_block():
    summary = found(Synthetic("A", 2, 1000))
    assert summary["depth"] == 1 and summary["mcc"] > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_mild_curve_in_few_rows_keeps_its_block(seed):
    """It gains 0.05 nat, which a quarter of these rows cannot tell from chance, or from groups."""
    s = np.random.default_rng(seed).laplace(size=(1500, 2))
    summary = found(InMemory(Observations(np.arcsinh(s @ [[2, 1], [-1, 2]]), sources=s)))
    assert summary["nonlinearity_helped"] and summary["mcc"] > 0.99


def test_oscillators_are_recovered_through_a_nonlinear_mixture():
    summary = found(Synthetic("A", 3, 4000, "gaussian", dynamics="oscillators"))
    assert summary["depth"] >= 1 and summary["dynamics"] == ["spectrum"] and summary["mcc"] > 0.99


def test_heavy_tails_do_not_pass_for_nonlinearity():
    assert not found(Synthetic("L", 4, 5000, "student_t"))["nonlinearity_helped"]


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_rounding_does_not_pass_for_nonlinearity():
    s = np.random.default_rng(0).laplace(size=(2000, 3))
    x = (s @ [[1, 0.5, 0], [0, 1, -0.5], [0.5, 0, 1]]).round()
    summary = found(InMemory(Observations(x, sources=s)))
    assert (summary["depth"], summary["nonlinearity_helped"]) == (0, False)
    assert summary["mcc"] > 0.96


@pytest.mark.parametrize("prior", ["auto", "laplace"])
@pytest.mark.parametrize("pole", [0.0, 0.99])
def test_a_shared_variance_does_not_pass_for_nonlinearity(pole, prior):
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(6000, 4)) * np.exp(0.6 * slow(rng, (6000, 1), pole))
    summary = found(linear_mixture(s, rng), prior=prior)
    assert summary["depth"] == 0 and summary["mcc"] > 0.99


def test_a_curved_mixture_of_sources_that_share_their_size_keeps_its_block():
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(6000, 4)) * np.exp(0.4 * rng.normal(size=(6000, 1)))
    summary = found(InMemory(Observations(mix(s, "A", rng), sources=s)))
    assert summary["depth"] == 1 and summary["mcc"] > 0.98


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_a_mixture_of_binary_signals_is_unmixed():
    rng = np.random.default_rng(1)
    assert found(linear_mixture(rng.integers(0, 2, (1000, 3)).astype(float), rng))["mcc"] > 0.99


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
@pytest.mark.parametrize("noise", [0.0, 0.2])
@pytest.mark.parametrize("seed", range(2))
def test_slow_waves_are_unmixed_linearly_even_without_noise(noise, seed):
    rng = np.random.default_rng(seed)
    summary = found(linear_mixture(waves(rng, noise), rng), seed)
    assert summary["depth"] == 0 and summary["mcc"] > 0.99


@pytest.mark.filterwarnings("ignore:Too few rows")
def test_no_block_is_tried_with_too_few_rows_for_a_linear_model(monkeypatch):
    monkeypatch.setattr(moves, "deeper", lambda *_: pytest.fail("a block was tried"))
    assert found(Synthetic("A", 45, 250))["depth"] == 0


# The score, on candidates that are only their figures


def candidate(depth, likelihood, *, prior="laplace", grouped=False, dependence=(), sources=5):
    return {
        "layout": {"depth": depth, "front": False, "prior": prior, "dynamics": None, "blocks": []},
        "trained": likelihood,
        "fitted": [likelihood] * 30,
        "held_out": [likelihood] * 30,
        "parameters_per_row": 0.01 * (1 + depth),
        "sources": sources,
        "shared": 0.0,
        "grouped": grouped,
        "dependence": list(dependence),
        "chance": 0.0,
        "promise": 0.0,
        "settled": True,
        "complete": True,
    }


@pytest.mark.parametrize(
    ("plain", "rich", "wins"),
    [
        (candidate(0, 0), candidate(1, 0.2), True),
        (candidate(0, 0), candidate(1, 0.005), False),
        (candidate(0, 0), candidate(0, 0.02, prior="learned"), True),
        (candidate(0, 0), candidate(0, 0.005, prior="learned"), False),
        (candidate(1, 0, prior="learned"), candidate(2, 0.005), False),  # It imitates the prior.
        (candidate(0, 0, sources=150), candidate(1, 0.02, sources=150), False),  # Only tolerance.
        (candidate(0, 0, dependence=[0.03, 0.02]), candidate(1, 0.3, dependence=[0, 0.02]), False),
        (candidate(0, 0, dependence=[0.03, 0.02]), candidate(1, 0.3, dependence=[0.02, 0]), True),
        (candidate(0, 0, dependence=[0.06, 0.06]), candidate(1, 2.0, dependence=[0, 0.02]), True),
    ],
)
def test_each_freedom_has_its_price(plain, rich, wins):
    assert (score(rich) > score(plain)) == wins


CANDIDATES = st.builds(
    candidate,
    st.integers(0, 3),
    st.floats(0, 0.5),
    prior=st.sampled_from(["laplace", "learned_kinked", "learned"]),
    dependence=st.lists(st.floats(0, 0.005), max_size=4),
)


@given(st.lists(CANDIDATES, min_size=3, max_size=6, unique_by=score), st.data())
def test_the_choice_is_transitive_and_ignores_the_order_of_trials(fits, data):
    a, b, c = fits[:3]
    for first, second, third in itertools.permutations([a, b, c]):
        if winner([first, second]) is first and winner([second, third]) is second:
            assert winner([third, first]) is first
    leader, *later = data.draw(st.permutations(fits))
    search = Search(Choices("auto", time=False, labels=0, roomy=False), max_depth=3)
    search.linear = leader
    for each in (leader, *later):
        assert not list(search._offer(each))  # No size is shared, so no groups are tried.
    assert search.leader is winner(fits)


def test_groups_win_for_their_depth_and_leave_the_choice_of_prior_alone():
    plain, learned, deep = candidate(0, 0), candidate(0, 0.1, prior="learned"), candidate(1, 0.3)
    assert winner([plain, learned, deep]) is deep
    assert winner([plain, learned, deep, candidate(0, 0.4, grouped=True)]) is learned


def test_the_groups_log_slopes_sum_to_the_log_determinant():
    groups, x = Groups(4).double(), torch.randn(1, 4, dtype=torch.float64)
    groups.weight.data += torch.randn(4, 5)
    jacobian = torch.autograd.functional.jacobian(lambda row: groups.unmix(row[None])[0][0], x[0])
    torch.testing.assert_close(groups.unmix(x)[1][0], jacobian.slogdet().logabsdet)


def test_a_deep_model_that_loses_on_the_test_rows_is_not_returned():
    search = Search(Choices("laplace", time=False, labels=0, roomy=False), max_depth=1)
    plan = search.fresh()
    trial = next(plan)
    with pytest.raises(StopIteration) as stop:
        while True:
            before = trial.origin["layout"]["depth"] if trial.origin else 0
            depth = before + trial.activity.startswith("adding block")
            likelihood = -2 * depth if trial.scope == "final" else depth
            trial = plan.send(candidate(depth, likelihood) | {"promise": depth - before})
    assert stop.value.value["layout"]["depth"] == 0 and search.refused == "test_rows"


# Its measures of dependence


def test_the_shared_size_is_zero_by_chance_and_follows_the_correlation_of_sizes():
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(20_000, 2))
    assert abs(shared_size(torch.tensor(s).float())) < 5e-4
    tied = rng.random(len(s)) < 0.4  # So the sizes correlate at 0.4.
    s[tied, 1] = np.abs(s[tied, 0]) * np.sign(s[tied, 1])
    assert shared_size(torch.tensor(s).float()) == pytest.approx(-np.log(1 - 0.4**2) / 2, abs=0.01)


@pytest.mark.parametrize("pole", [0.0, 0.9, 0.995])
def test_independent_sources_show_no_dependence_however_slow(pole):
    s = torch.tensor(slow(np.random.default_rng(0), (8000, 4), pole)).float()
    assert max(lagged_dependence(s, Rows.in_order(s))[0]) < 1e-3


def test_dependence_shows_at_its_own_lag_and_within_labels():
    s = torch.tensor(np.random.default_rng(0).normal(size=(8000, 2))).float()
    rows = Rows.in_order(s)
    late = torch.column_stack([s[:, 0], s[:, 0].roll(3)])
    # One of the two ordered pairs agrees in all three polynomials.
    assert lagged_dependence(late, rows)[0] == pytest.approx([0, 0, 1.5, 0], abs=0.02)
    label = (rows.position >= 4000).long()
    opposite = torch.column_stack([s[:, 0], s[:, 1] + (label - 0.5) * s[:, 0]])
    dependence = lagged_dependence(opposite, Rows(s, rows.position, label))[0]
    assert dependence[-1] > 0.15 > 0.05 > dependence[0]


# Real recordings


@pytest.mark.parametrize(
    "read",
    [
        lambda data: np.loadtxt(data / "foetal_ecg/foetal_ecg.dat")[:, 1:],
        lambda data: log_returns(read_prices(data / "stocks15/adj_close.csv")).values[3461:],
    ],
    ids=["two hearts", "a market"],
)
def test_sources_with_a_common_cause_are_not_bent_apart(read, shared):
    summary = NonlinearICA(random_state=0).fit(read(shared)).summary_
    assert (summary["depth"], summary["depth_refused"]) == (0, "dependence")


@pytest.mark.parametrize("settings", [{"dynamics": "none"}, {"prior": "laplace"}], ids=str)
def test_two_hearts_are_not_bent_apart_by_a_model_that_ignores_their_order(settings, shared):
    x = np.loadtxt(shared / "foetal_ecg/foetal_ecg.dat")[:, 1:]
    assert NonlinearICA(random_state=0, **settings).fit(x).summary_["depth"] == 0
