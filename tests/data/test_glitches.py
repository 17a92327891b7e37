"""A far row is left out only if no mixing explains it."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nica_lightning.data.glitches import glitches
from nica_lightning.data.splits import contiguous_split

N = 2000
ROWS = np.arange(N)
MIXING = np.array([[1, 0.6, -0.5, 0.8], [0.7, -1, 0.6, 0.5], [-0.5, 0.7, 1, 0.9], [1, 1, 0.8, -1]])


def mixed(seed, at=(), size=300.0, rest=0.05):
    """Three steady sources, and one that is at `rest` but in the rows `at`."""
    rng = np.random.default_rng(seed)
    s = rng.laplace(size=(N, 4)) * [1, 1, 1, rest]
    s[list(at), 3] += size * rng.uniform(1, 3, len(at)) * rng.choice([-1, 1], len(at))
    return s @ MIXING


SEEDS, PLACES = st.integers(0, 999), st.sets(st.integers(100, N - 1), min_size=1, max_size=15)


@given(SEEDS, PLACES.filter(lambda at: len(at) > 1), st.sampled_from([0, 0.05, 1]))
def test_events_that_recur_are_kept(seed, at, rest):
    assert not len(glitches(mixed(seed, at, rest=rest), ROWS)[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_lone_crash_of_a_steady_source_is_kept(seed):
    assert not len(glitches(mixed(seed, [700], rest=1), ROWS)[0])


@given(SEEDS, PLACES, st.integers(0, 3))
@example(0, {100, 958}, 0)
def test_one_sensors_spikes_go_and_the_events_beside_them_stay(seed, at, column):
    x = mixed(seed, [10, 20, 30], rest=1)
    x[list(at), column] += np.random.default_rng(seed).uniform(2000, 5000, len(at))
    found, columns = glitches(x, ROWS)
    assert set(found) == at and np.flatnonzero(columns).tolist() == [column]


def test_a_row_in_which_two_events_meet_is_kept():
    x = mixed(0, [10, 20, 30])
    x[[30, 40, 50]] += np.outer([500, -400, 700], MIXING[0])
    assert not len(glitches(x, ROWS)[0])


def test_rows_on_the_rails_go():
    x = mixed(0, rest=1)
    x[[5, 6, 900]] = 4095
    assert glitches(x, ROWS)[0].tolist() == [5, 6, 900]


@given(SEEDS, st.integers(0, N - 60))
def test_training_sees_a_brief_source_wherever_it_is(seed, start):
    x = mixed(seed, range(start, start + 60), size=3, rest=0.01)
    split = contiguous_split(ROWS, values=x)
    assert np.isin(range(start, start + 60), split["train"]).any()
    assert [len(split[part]) for part in ("train", "val", "test")] == [1500, 300, 200]


def test_steady_sources_keep_the_newest_rows_for_the_test():
    assert contiguous_split(ROWS, values=mixed(0, rest=1))["test"][-1] == N - 1
