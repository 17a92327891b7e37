"""Missing-value codes are gaps; zeros, rails and heavy tails are measurements."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_runs import nica

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.checks import Checks, usable_rows
from nica_lightning.io.codes import find_codes
from nica_lightning.io.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")

N = 2000
CODED = {
    "far below": (lambda r: r.laplace(size=N), [-200]),
    "just under concentrations": (lambda r: r.gamma(6, 170, N).round(), [-200]),
    "among monthly returns": (lambda r: (5 * r.laplace(size=N)).round(2), [-999, -99.99]),
    "under amounts": (lambda r: r.gamma(2, 3, N).round(2), [-9]),
    "above angles": (lambda r: r.uniform(0, 360, N).round(), [999]),
    "netCDF's, as float32": (lambda r: r.laplace(size=N), [float(np.float32(9.96921e36))]),
    "several": (lambda r: r.laplace(size=N), [-9999, -9998, -8888, 7777]),
    "any spelling": (lambda r: r.laplace(size=N), [-327.68]),
    "a barometer's zero": (lambda r: r.normal(1013, 5, N), [0]),
    "inside the range": (lambda r: r.normal(0, 3000, N).round(), [-999]),
    "in a flag": (lambda r: r.integers(0, 3, N), [-9999]),
}
MEASURED = {
    "rain": lambda r: r.exponential(size=N).round(1) * (r.random(N) < 0.2),
    "zero returns": lambda r: r.standard_t(3, N) * (r.random(N) < 0.6),
    "a rail at -128": lambda r: (50 * r.standard_t(3, N)).round().clip(-128, 127),
    "a rail at -200": lambda r: (60 * r.laplace(size=N)).clip(-200, 200),
    "a rail at 999": lambda r: (400 * r.laplace(size=N)).clip(-999, 999),
    "mostly at the rail": lambda r: r.normal(size=N).clip(-1, -0.5),
    "counts from -1": lambda r: r.poisson(3, N) - 1,
    "Cauchy": lambda r: r.standard_cauchy(N),
    "a slow sensor": lambda r: np.repeat(r.laplace(size=N // 10), 10),
}


@pytest.mark.parametrize(("draw", "codes"), CODED.values(), ids=CODED)
@given(seed=st.integers(0, 999), share=st.sampled_from([0.03, 0.1, 0.2]))
def test_codes_are_found(draw, codes, seed, share):
    rng = np.random.default_rng(seed)
    column = draw(rng).astype(float)
    x = np.column_stack([column + column.std() * rng.normal(size=N), column])
    for code in codes:
        x[rng.random(N) < share, 1] = code
    assert find_codes(x, np.arange(N)) == ({1: codes}, {})


@pytest.mark.parametrize("draw", MEASURED.values(), ids=MEASURED)
def test_measurements_are_no_codes(draw):
    x = np.column_stack([draw(np.random.default_rng(seed)) for seed in range(100)])
    assert find_codes(x, np.arange(N)) == ({}, {})


@pytest.mark.parametrize("share", [0.002, 0.1, 0.9])
@pytest.mark.parametrize("code", [-99.99, 9.96921e36, -3.4028235e38])
def test_the_advised_option_makes_the_same_gaps(code, share):
    x = np.random.default_rng(0).laplace(size=(N, 2)).astype(np.float32)
    x[: int(share * N), 1] = code
    table = read_table(x)
    with pytest.warns(NicaWarning) as caught:
        usable_rows(table.values, table.columns)
    advised = str(caught[0].message).split("--data.na_values")[-1][1:]
    gaps = np.isnan(read_table(x, na_values=advised).values).any(axis=1)
    assert np.flatnonzero(gaps).tolist() == list(range(int(share * N)))
    assert f"{gaps.sum():,} cell(s) are gaps" in str(caught[1].message)


def rig(value, level, spread, shift, seed=0):
    """A column that holds `value` in 150 rows, and two others that then `shift` so far."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(level, spread, N), rng.laplace(size=(N, 2)) / 2**0.5])
    held = np.arange(N) % 400 < 30
    x[held, 0] = value
    x[held, 1:] += [shift, -shift]
    return x


SETTINGS = [(0, 1500, 10), (100, 20, 2), (-1, 0.5, 0.1), (9.99, 7, 0.3), (99.99, 50, 1)]


@given(st.sampled_from(SETTINGS), st.sampled_from([-3, -1, 1, 3]), st.integers(0, 999))
def test_a_value_that_the_other_columns_follow_is_true(setting, shift, seed):
    assert find_codes(rig(*setting, shift, seed), np.arange(N)) == ({}, {})


def test_nines_that_the_other_columns_follow_in_step_are_true():
    x = rig(-999, 0, 10, 0)
    x[:, 1] += x[:, 0] / 10
    assert find_codes(x, np.arange(N)) == ({}, {})


def test_sensors_that_fail_together_do_not_vouch_for_each_other():
    x = np.random.default_rng(0).laplace(size=(N, 3)) @ np.triu(np.ones((3, 3)))
    x[100:300, :2] = -200
    assert find_codes(x, np.arange(N)) == ({0: [-200], 1: [-200]}, {})


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_a_value_of_which_no_other_column_tells_is_refused_until_the_user_does(setting):
    x, value, names = rig(*setting, shift=0), setting[0], ["power", "b", "c"]
    with pytest.raises(NicaError, match=rf"^{value} in 'power' \(150\).*na_values.{value}.*'\[\]'"):
        usable_rows(x, names)
    for checks in (Checks(names, na_values=[]), Checks(names, na_values=-5e5)):
        assert len(checks.run(x)[0]) == N


def test_the_estimator_and_the_commands_take_na_values(tmp_path):
    warnings.simplefilter("ignore")  # Of the gaps. pytest restores the filters.
    x = np.random.default_rng(0).laplace(size=(500, 2)) @ [[1, 0.5], [0.4, 1]]
    x[::10, 0], x[5::50, 1] = -9999, 0.25

    def gaps(sources, model):
        """The rows whose sources stand for other values than they hold."""
        return (
            (np.abs(np.array(model.inverse_transform(np.array(sources))) - x) > 1e-6).any(1).sum()
        )

    for na_values, expected in ((None, 50), (0.25, 60), ([0.25, 7], 60), ([], 0)):
        ica = NonlinearICA(prior="laplace", max_depth=0, na_values=na_values, random_state=0)
        assert gaps(ica.fit_transform(x), ica) == expected
        ica.save(run := tmp_path / str(na_values), x)
        assert gaps(load(run).transform(x), ica) == expected
    np.save(tmp_path / "x.npy", x)
    command = ["transform", tmp_path / "None", tmp_path / "x.npy", "--output", tmp_path / "s.npy"]
    for given_as, expected in (("[]", 0), ("0.25", 60)):
        nica([*command, "--data.na_values", given_as])
        assert gaps(np.load(tmp_path / "s.npy"), load(tmp_path / "None")) == expected


def test_an_empty_list_of_codes_keeps_every_value():
    x = np.random.default_rng(0).laplace(size=(N, 2))
    x[::10, 0] = -200
    rows, codes = Checks(["a", "b"], na_values=[]).run(x)
    assert (len(rows), codes) == (N, {})
