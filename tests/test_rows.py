"""Rows know their breaks, and no likelihood reaches across one."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning import Callback

from nica_lightning._support.errors import NicaWarning
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.flow.density import Density
from nica_lightning.layers.rows import Rows
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations
from nica_lightning.search.optimisers.likelihood import Likelihood, log_likelihoods
from nica_lightning.search.ranks import Ranks
from nica_lightning.training.fit import fit


@st.composite
def some_rows(draw):
    """Up to 60 rows with a few gaps and changes of label. Each holds its own position."""
    steps = st.tuples(st.sampled_from([1, 1, 1, 1, 2, 9]), st.sampled_from([0, 0, 0, 0, 0, 1]))
    position, changes = torch.tensor(draw(st.lists(steps, min_size=1, max_size=60))).cumsum(0).T
    return Rows(position[:, None].float(), position, changes % 2)


def plain(rows):
    return list(zip(rows.position.tolist(), rows.label.tolist(), rows.x.tolist(), strict=True))


@given(some_rows())
def test_age_counts_the_neighbours_with_the_same_label_just_before(rows):
    expected = [0]
    for (before, old_label, _), (now, label, _) in pairwise(plain(rows)):
        expected.append(expected[-1] + 1 if (now, label) == (before + 1, old_label) else 0)
    assert rows.age.tolist() == expected


def test_no_rows_have_no_ages():
    assert Rows.in_order(torch.zeros(0, 2)).age.tolist() == []


@given(n=st.integers(1, 300), most=st.integers(1, 300), window=st.integers(1, 50))
def test_thinning_takes_whole_windows_from_end_to_end_and_no_row_twice(n, most, window):
    rows = Rows.in_order(torch.arange(n)[:, None]).thinned(most, window)
    assert (rows.position.diff() > 0).all() and torch.equal(rows.x[:, 0], rows.position)
    if n <= most:
        assert len(rows) == n
        return
    windows = rows.position.view(-1, min(window, most))
    assert most - window < len(rows) <= most and (windows.diff() == 1).all()
    if len(windows) > 1:
        assert (windows[0, 0], windows[-1, -1]) == (0, n - 1)
        assert np.ptp(windows[:, 0].diff().numpy()) <= 1


@given(some_rows(), st.integers(1, 7), st.randoms())
def test_joining_any_parts_in_any_order_mends_their_segments(rows, pieces, random):
    owner = torch.tensor([random.randrange(pieces) for _ in range(len(rows))])
    for parts in (rows.split(pieces)[::-1], [rows[owner == i] for i in range(pieces)]):
        again = Rows.joined(parts)
        assert plain(again) == plain(rows) and torch.equal(again.age, rows.age)


@given(some_rows(), st.integers(1, 7))
def test_ranks_take_equal_runs_of_neighbours(rows, size):
    shares = [Ranks(rank, size).share(rows) for rank in range(size)]
    assert [row for share in shares for row in plain(share)] == plain(rows)
    assert np.ptp([len(share) for share in shares]) <= 1


def with_dynamics(dtype):
    torch.manual_seed(0)
    parts = {"labels": 2, "lags": 4, "variance": True}
    density = Density(2, 2, "dense", "learned", prior="laplace", depth=1, dynamics=parts)
    for parameter in density.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return density.to(dtype)


def moved(rows, which):
    return rows.with_values(rows.x + 3 * which[:, None])


class TrainingRows(Callback):
    def on_train_batch_end(self, trainer, model, *_):
        self.rows = model.solver.rows["train"]


@pytest.fixture(scope="module")
def broken():
    """What a solver is given of 800 rows, with two labels, a gap and a wild value."""
    x, seen = Synthetic("L", 2, 800, dynamics="autoregressive").read().values, TrainingRows()
    x[30], x[100, 1] = np.nan, 1e4
    data = InMemory(Observations(x, condition=np.arange(800) // 200 % 2))
    with pytest.warns(NicaWarning, match="gaps|wild|stopped"):
        fit(Flow(max_depth=0), data, seed=0, max_epochs=1, callbacks=[seen])
    return seen.rows, data.rows["val"][np.diff(data.rows["val"], append=800) > 1][0] + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("cause", ["gap", "wild row", "held-out block", "label", "none"])
@torch.no_grad()
def test_rows_before_a_break_do_not_change_the_likelihood_after_it(cause, dtype, broken):
    rows, after_block = broken
    first = {"gap": 31, "wild row": 101, "held-out block": after_block, "label": 200, "none": 20}
    assert first[cause] in rows.position and (cause != "label" or 199 in rows.position)
    density, before = with_dynamics(dtype), rows.position < first[cause]
    rows = rows.with_values(rows.x.to(dtype))
    found, changed = (
        log_likelihoods(density.layers, density.source_model, each)
        for each in (rows, moved(rows, before))
    )
    assert (found[before] != changed[before]).all()
    assert torch.equal(found[~before], changed[~before]) == (cause != "none")


class Alone(Ranks):
    """A rank that keeps its own part of each sum."""

    def sum(self, value):
        return value


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@torch.no_grad()
def test_a_ranks_share_stands_alone_and_the_shares_add_up_to_rows_with_a_gap(dtype):
    density, rows = with_dynamics(dtype), Rows.in_order(torch.randn(100, 2, dtype=dtype))

    def loss(rows, ranks):
        likelihood = Likelihood(density.layers, density.source_model, rows, ranks)
        value, gradient = likelihood(likelihood.start)
        return torch.cat([value[None].to(dtype), gradient])

    first, second = (loss(rows, Alone(rank, 2)) for rank in range(2))
    assert torch.equal(loss(moved(rows, rows.position < 50), Alone(1, 2)), second)
    with_gap = Rows(rows.x, rows.position + (rows.position >= 50), rows.label)
    torch.testing.assert_close(first + second, loss(with_gap, Ranks()), rtol=1e-4, atol=1e-5)
