"""A run resumes only on the data that it was started on, though on any machine."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.errors import NicaError
from nica_lightning.data.table import Table
from nica_lightning.fitted import checkpoint
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations
from nica_lightning.training.fit import fit

CHANGES = {
    "negated": lambda x: -x,
    "reversed": lambda x: x[::-1],
    "doubled": lambda x: 2 * x,
    "moved": lambda x: x + np.diff(x[:2]) / 100,
    "two rows swapped": lambda x: x[[1, 0, *range(2, len(x))]],
    "one more gap": lambda x: np.where(np.arange(len(x)) == 3, np.nan, x),
}


def table(seed=0, n=300):
    x = np.random.default_rng(seed).laplace(size=(n, 3))
    x[5, 0] = np.nan
    return x


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@given(seed=st.integers(0, 99), power=st.integers(-200, 200), offset=st.sampled_from([0, 1e9]))
def test_a_changed_column_is_named(change, seed, power, offset):
    x = (table(seed) + offset) * 10.0**power
    x[9, 1] = 1e300
    then = Observations(x).fingerprint()
    x[:, 1] = change(x[:, 1])
    assert Observations(x).difference(then) == "column(s) 'x2' differ"


@given(st.integers(0, 99), st.sampled_from([0, 1, 3, 15]))
def test_another_machines_rounding_is_no_change(seed, decimals):
    x = table(seed).round(decimals)
    other = np.asfortranarray(x * (1 + 4e-16 * np.random.default_rng(0).normal(size=x.shape)))
    assert Observations(other).difference(Observations(x).fingerprint()) is None


def test_other_images_of_the_same_brightness_differ():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 255, (100, 3, 8, 8), dtype=np.uint8)
    then = Observations(images).fingerprint()
    decoded_elsewhere = images + (rng.random(images.shape) < 0.3).astype(np.uint8)
    assert Observations(decoded_elsewhere).difference(then) is None
    for other in (images[::-1], images[..., ::-1], 255 - images):
        assert Observations(other).difference(then) == "its images differ"


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
@pytest.mark.parametrize("old", [False, True])
def test_resuming_checks_the_data(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, last = table(), Path("run/checkpoints/last.ckpt")

    def train(values, epochs, **where):
        np.save("x.npy", values)
        return fit(Flow(solver="adam"), Table("x.npy"), seed=0, max_epochs=epochs, **where)

    train(x, 1, run_dir=Path("run"))
    if old:
        contents = checkpoint.read(last)
        sizes = np.abs(np.nan_to_num(x)).reshape(4, -1).mean(axis=1)
        contents["callbacks"]["Recorder"]["data"] = [300, *sizes.tolist()]
        checkpoint.write(contents, last)
    before = Path("run/sources.csv").read_bytes()
    with pytest.raises(NicaError, match="not the data that the run was started on"):
        train(x * [1, 2 if old else -1, 1], 2, ckpt_path=last)
    assert Path("run/sources.csv").read_bytes() == before
    assert len(train(x, 2, ckpt_path=last).history) == 2
    with pytest.raises(NicaError, match="'x3' differ"):
        train(x * [1, 1, -1], 3, ckpt_path=last)
