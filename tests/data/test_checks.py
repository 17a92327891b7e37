import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.checks import Checks, usable_rows
from nica_lightning.io.tables import limits, read_table
from nica_lightning.observations import Observations

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["a", "b", "c", "d"]


def laplace(n=500, seed=0):
    return np.random.default_rng(seed).laplace(size=(n, 4))


@given(st.integers(80, 5000), st.integers(0, 1000), st.integers(-300, 300))
def test_clean_data_passes_in_silence_at_any_scale(n, seed, exponent):
    assert len(usable_rows(laplace(n, seed) * 10.0**exponent, NAMES)) == n


def test_rows_with_gaps_are_counted():
    x = laplace()
    x[[3, 9], 1] = x[9, 2] = x[20] = x[30, 1:] = np.nan
    with pytest.warns(NicaWarning) as caught:
        assert set(range(500)) - set(usable_rows(x, NAMES)) == {20, 30}
    assert "3 cell(s) are gaps, most in 'b' (2), 'c' (1)" in str(caught[0].message)
    assert "2 of 500 rows are empty" in str(caught[1].message)


@given(st.integers(100, 3000), st.sets(st.integers(0, 99), min_size=1, max_size=5))
def test_a_few_wild_cells_become_gaps(n, wild):
    x = laplace(n)
    x[list(wild), 2] = -9999
    with pytest.warns(NicaWarning) as caught:
        rows, codes = Checks(NAMES).run(x)
    assert (len(rows), codes) == (n, {2: [-9999]})
    assert f"'c' ({len(wild)})" in str(caught[0].message)


def test_many_wild_rows_are_a_signal_and_stay():
    x = laplace(2000)
    x[np.arange(60), np.arange(60) % 4] = 500 + np.arange(60)
    assert len(usable_rows(x, NAMES)) == 2000


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda x: 0.1, "Constant column.* 'd'"),
        (lambda x: x[:, 1], "'d' duplicates 'b'"),
        (lambda x: 32 + 1.8 * x[:, 1], "'d' duplicates 'b'"),
        (lambda x: x[:, 0] - 2 * x[:, 2], r"'d' is collinear with 'a', 'c'\. "),
        (lambda x: (x[:, 0] + x[:, 1]).round(3), "collinear but for rounding.*determine 'd'"),
        (lambda x: x[:, 0] + x[:, 1] + x[:, 3] / 2000, "'d' is collinear with 'a', 'b', all but"),
        (lambda x: x[:, 3] + 1e5 * (np.arange(500) % 20 == 0), "'d' each have a group of values"),
        (lambda x: x[:, 3] > 0, "'d' have at most 10 distinct"),
        (lambda x: np.arange(500) == 7, "'d' have at most 10 distinct"),
    ],
)
def test_doubtful_columns_are_named(column, message):
    x = laplace()
    x[:, 3] = column(x)
    with pytest.warns(NicaWarning, match=message):
        assert len(usable_rows(x, NAMES)) == 500


def test_advice_keeps_the_options_already_given():
    x = laplace()
    x[:, 3], x[::9, 0] = x[:, 3] > 0, -9999
    with pytest.warns(NicaWarning) as caught:
        Checks(["a", "b", "c", "t, s"], exclude="id", na_values=-1).run(x)
    assert [str(warning.message).split(" add ")[1] for warning in caught[::2]] == [
        "--data.na_values=-1,-9999",
        """--data.exclude '["id", "t, s"]'""",
    ]


def test_a_tiny_integer_array_only_warns():
    with pytest.warns(NicaWarning, match="Too few rows"):
        assert usable_rows(np.array([[1, 2], [2, 1], [3, 5]]), NAMES[:2]).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (laplace() * [1, np.inf, 1, 1], "Infinite.*'b'.*row 1"),
        (laplace() * [1, 1, np.nan, 1], "'c' are nearly all gaps"),
        (laplace(1), r"1 sample.*n_samples=1"),
        (laplace(0), "0 sample"),
        (np.ones((100, 4)), "Every column is constant"),
        (np.broadcast_to(0.0, (limits.MAX_ROWS + 1, 4)), "more than 5,000,000 rows"),
        (np.broadcast_to(0.0, (10, 101_000)), "101,000 columns"),
    ],
)
def test_what_cannot_be_fitted_is_an_error(x, message):
    with pytest.raises(NicaError, match=message):
        usable_rows(x, NAMES)


def test_exactly_the_eeg_spikes_are_left_out(shared):
    eeg = read_table(shared / "eeg_eye_state/eeg_eye_state.csv", exclude="eyeDetection")
    with pytest.warns(NicaWarning, match="4 row"):
        rows = usable_rows(eeg.values, eeg.columns)
    assert set(range(14980)) - set(rows) == {898, 10386, 11509, 13179}
    assert len(usable_rows(eeg.values[rows], eeg.columns)) == len(rows)


def test_heartbeats_are_not_outliers(shared):
    ecg = read_table(shared / "foetal_ecg/foetal_ecg.dat", exclude="x1")
    assert len(usable_rows(ecg.values, ecg.columns)) == 2500


def wide(n, m):
    rng = np.random.default_rng(0)
    return rng.laplace(size=(n, 3)) @ rng.normal(size=(3, m)) + rng.standard_t(2, (n, m))


def test_a_wide_table_needs_n_components():
    data = InMemory(Observations(wide(60, 20_000)))
    with pytest.raises(NicaError, match=r"20,000 columns.*--model.n_components"):
        data.setup()
    data.reduced = True
    data.setup()
    assert sum(map(len, data.rows.values())) == 60


def test_a_wild_row_of_a_wide_table_is_wild_in_many_columns_or_by_far():
    x = wide(100, 5000)
    x[7, :50] = 1e6
    x[20, 300] = 1e9
    x[:, 100] = x[:, 101]
    with pytest.warns(NicaWarning, match="2 row.* wild.*row 8, 21,"):
        assert len(usable_rows(x, Observations(x).columns, reduced=True)) == 98
