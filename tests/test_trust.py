"""The verdict on each source, and the statistics under it."""

import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from nica_lightning import NonlinearICA
from nica_lightning._support.errors import NicaError
from nica_lightning.cli import main
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.mixings import mix
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.metrics.independence import (
    dependence,
    effective_rows,
    negentropy,
    predictability,
)
from nica_lightning.metrics.mcc import correlations
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations
from nica_lightning.trust import refits
from nica_lightning.trust.rule import judge
from nica_lightning.trust.sample import Sample


def gaussian(shape, memory=0.0, seed=0):
    shocks = np.random.default_rng(seed).standard_normal((shape[0] + 1000, *shape[1:]))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[1000:]


def laplace(shape, seed=0):
    return np.random.default_rng(seed).laplace(size=shape)


def verdict(own, first, second, columns):
    rows = np.arange(len(own))
    sample = Sample.of(Observations(columns), rows, rows.reshape(2, -1))
    return pd.DataFrame(judge(own, [(first, second)], sample)[0])


def test_negentropy_of_gaussian_rows_is_exponential_over_their_number():
    scaled = 1000 * negentropy(gaussian((1000, 2000)))
    assert scaled.mean() == pytest.approx(1, abs=0.07)
    assert (scaled > 3).mean() == pytest.approx(np.exp(-3), abs=0.015)


def test_effective_rows_keeps_autocorrelation_from_passing_for_shape():
    series = gaussian((4000, 200), 0.98)
    assert effective_rows(series).mean() == pytest.approx(
        4000 * (1 - 0.98**3) / (1 + 0.98**3), 0.25
    )
    assert (
        (negentropy(series) * effective_rows(series)).mean()
        < 1.2
        < 4000 * negentropy(series).mean() / 10
    )


def test_predictability_tells_values_from_sizes():
    s = laplace((4000, 5))
    s[:, 1] += np.abs(s[:, 0])
    s[:, 3] *= np.abs(s[:, 2])
    value, _, size = predictability(s)
    assert value[1] > 0.4 and size[3] > 0.4
    assert max(value[3], value[4], size[4]) < 0.06


def test_the_dependence_test_holds_its_level_under_autocorrelation_and_has_power():
    p_values = [dependence(gaussian((300, 2), 0.95, seed)).p_value for seed in range(30)]
    assert np.mean(np.array(p_values) < 0.1) <= 0.2 and 0.35 < np.mean(p_values) < 0.65
    s = laplace((600, 4))
    s[:, [1, 3]] = s[:, [1, 3]] @ [[1, 1], [1, -1]]  # Uncorrelated, but not independent.
    test = dependence(s)
    assert test.p_value < 0.01 and test.pair == (1, 3)


@given(
    st.permutations(range(3)), st.lists(st.sampled_from([-3, -1, 0.1, 2]), min_size=3, max_size=3)
)
def test_a_halfs_order_sign_and_scale_do_not_matter(order, scales):
    s = laplace((600, 3))
    table = verdict(s, s[:, order] * scales + 1, s, mix(s, "L", np.random.default_rng(0)))
    np.testing.assert_allclose(table["stability"], 1)


def test_stability_is_the_correlation_between_the_halves():
    s, (cos, sin) = laplace((6000, 3)), (np.cos(0.3), np.sin(0.3))
    turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    table = verdict(s, s @ turn, s @ turn.T, mix(s, "A", np.random.default_rng(0)))
    np.testing.assert_allclose(table["stability"], [np.cos(0.6), np.cos(0.6), 1], atol=0.02)
    assert table["reliable"].tolist() == [False, False, True]


def test_a_source_that_a_half_lacks_or_that_is_constant_is_not_reliable():
    s = laplace((4000, 3))
    x = mix(s, "L", np.random.default_rng(0))
    assert verdict(s, s[:, :2], s, x)["reliable"].tolist() == [True, True, False]
    assert verdict(s * [0, 1, 1], s, s, x)["reliable"].tolist() == [False, True, True]


@pytest.mark.parametrize(
    "x, settings",
    [
        # Under a Laplace prior the model bends each column, and both halves do so alike.
        (gaussian((2000, 3)), {"prior": "laplace", "max_depth": 1}),
        (Synthetic("A", 3, 4000, "gaussian").read().values, {"max_depth": 0}),
        (Synthetic("AA", 4, 4000).read().values, {"max_depth": 0}),
    ],
    ids=["bent noise", "distorted noise", "too shallow"],
)
def test_halves_that_agree_on_a_wrong_answer_are_not_believed(x, settings):
    table = NonlinearICA(random_state=0, **settings).fit(x).stability(x, refits=1)
    assert table["stability"].max() > 0.95 and not table["reliable"].any()


def test_of_a_mixture_with_gaussian_sources_only_the_others_are_reliable():
    s = np.hstack([laplace((4000, 2)), gaussian((4000, 2), 0.9)])
    x = mix(s, "L", np.random.default_rng(0))
    ica = NonlinearICA(max_depth=0, random_state=0).fit(x)
    nearest = np.abs(correlations(ica.transform(x), s)).argmax(0)
    assert ica.stability(x, refits=1)["reliable"].tolist() == (nearest < 2).tolist()


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_halves_are_contiguous_and_disjoint_and_each_refit_has_its_own_start(monkeypatch):
    calls = []
    monkeypatch.setattr(refits, "fit", lambda _, data, seed, **more: calls.append((data, seed)))
    x = laplace((203, 2))
    x[:3] = np.nan
    refitter = refits.Refitter(InMemory(Observations(x)), 0)
    for attempt in range(2):
        for part in (refits.FIRST, refits.SECOND):
            refitter.refit(Flow(), part, attempt)
    used = [sorted(np.concatenate([*data.observations.split.values()])) for data, _ in calls]
    assert used == [[*range(3, 103)], [*range(103, 203)]] * 2
    assert len({0, *(seed for _, seed in calls)}) == 5
    with pytest.raises(NicaError, match="at least 40 usable rows, not 39"):
        refits.Refitter(InMemory(Observations(x[:42])), 0)


def test_the_command_writes_its_verdict_and_refreshes_the_report(tmp_path, capsys):
    data = "--data.n_sources 3 --data.n_samples 3000 --data.mixing A"
    model = "--model.max_depth 1 --model.prior laplace"
    main(f"fit --config synthetic.yaml {data} {model} --run_dir {tmp_path}".split())
    assert "Not checked yet." in (tmp_path / "report.html").read_text(encoding="utf-8")
    main(["stability", str(tmp_path), "--refits", "1"])
    assert "Which sources can be trusted? All 3." in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "All 3." in page and "; up to 0.01 counts as dependence)" in page
    assert "a shape that is not Gaussian (p under 0.005, and under 0.0001" in page
    table = pd.read_csv(tmp_path / "stability.csv", dtype={"reliable": str})
    assert list(table) == ["source", "stability", "reliable", "group", "group_reliable"]
    assert table["group"].isna().all()
    assert table["stability"].between(0.95, 1).all() and set(table["reliable"]) == {"true"}
    trust = json.loads((tmp_path / "stability.json").read_text())
    assert trust["seed_agreement"] > 0.99
    assert trust["dependence"]["rows"] == 300 and trust["dependence"]["p_value"] > 0.01
    for count in ("0", "101"):
        with pytest.raises(SystemExit):
            main(["stability", str(tmp_path), "--refits", count])
        assert "refits must be 1 to 100" in capsys.readouterr().err


def test_an_adam_flow_is_refitted_with_its_runs_effort_and_compared_with_a_linear_model(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(refits, "fit", spy := Mock(wraps=refits.fit))
    data = "--data.n_sources 2 --data.n_samples 1000 --data.mixing L"
    model = "--model.solver adam --model.depth 1 --trainer.max_epochs 1"
    main(f"fit --config synthetic.yaml {data} {model} --run_dir {tmp_path}".split())
    assert "Not measured." in (tmp_path / "report.html").read_text(encoding="utf-8")
    main(["stability", str(tmp_path), "--refits", "1"])
    gain = json.loads((tmp_path / "stability.json").read_text())["linear_comparison"]
    ours = json.loads((tmp_path / "summary.json").read_text())["test_log_likelihood"]
    rows = Synthetic("L", 2, 1000)
    rows.setup()
    x = rows.observations.values
    theirs = (
        NonlinearICA(prior="learned", max_depth=0, random_state=0)
        .fit(x)
        .score(x[rows.rows["test"]])
    )
    assert gain["gain_over_linear"] == pytest.approx(ours - theirs, abs=0.05)
    assert [call.kwargs.get("max_epochs") for call in spy.call_args_list] == [1, 1, 1, None]
    assert not gain["nonlinearity_helped"]
    assert "Not measured." not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_linear_mixture_of_student_sources_does_not_pass_for_nonlinear():
    x = Synthetic("L", 3, 4000, "student_t").read().values
    assert not NonlinearICA(random_state=0).fit(x).summary_["nonlinearity_helped"]
