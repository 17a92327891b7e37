"""Missing-value codes are gaps; zeros, rails and heavy tails are measurements."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning.data.checks import Checks, usable_rows
from nica_lightning.data.codes import find_codes
from nica_lightning.data.files import read_table
from nica_lightning.errors import NicaWarning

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
    x = np.column_stack([rng.normal(size=N), draw(rng)])
    for code in codes:
        x[rng.random(N) < share, 1] = code
    assert find_codes(x, np.arange(N)) == ({1: codes}, {})


@pytest.mark.parametrize("draw", MEASURED.values(), ids=MEASURED)
def test_measurements_are_no_codes(draw):
    x = np.column_stack([draw(np.random.default_rng(seed)) for seed in range(100)])
    assert find_codes(x, np.arange(N)) == ({}, {})


@pytest.mark.parametrize("share", [0.002, 0.1, 0.9])
@pytest.mark.parametrize("code", [-99.99, 9.96921e36, -3.4028235e38])
def test_the_advised_option_leaves_out_the_same_rows(code, share):
    x = np.random.default_rng(0).laplace(size=(N, 2)).astype(np.float32)
    x[: int(share * N), 1] = code
    table = read_table(x)
    with pytest.warns(NicaWarning, match=r"in 'x2'.*--data.na_values") as caught:
        rows = usable_rows(table.values, table.columns)
    advised = str(caught[0].message).split("--data.na_values")[-1][1:]
    gaps = np.isnan(read_table(x, na_values=advised).values).any(axis=1)
    assert np.flatnonzero(~gaps).tolist() == rows.tolist() == list(range(int(share * N), N))


def test_a_value_that_may_be_measured_is_named_and_fitted():
    x = np.random.default_rng(0).normal(100, 5, (N, 2))
    x[:200, 0] = 0
    with pytest.warns(NicaWarning, match=r"^0 in 'power' \(200\) lies far.*na_values 0"):
        assert len(usable_rows(x, ["power", "b"])) == N


def test_an_empty_list_of_codes_keeps_every_value():
    x = np.random.default_rng(0).laplace(size=(N, 2))
    x[::10, 0] = -200
    rows, codes = Checks(["a", "b"], na_values=[]).run(x)
    assert (len(rows), codes) == (N, {})
