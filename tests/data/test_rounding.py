"""Rank that is lost but for rounding gives no source, and a weak source is still one."""

import numpy as np
import pytest
import torch

from nica_lightning._support.errors import NicaError
from nica_lightning.flow.rank import lost_to_rounding
from nica_lightning.flow.scaling import Scaling

ROUNDINGS = {
    "one decimal": lambda x: x.round(1),
    "cut to integers": np.trunc,
    "counts with a gain each": lambda x: x.round() * np.linspace(0.19, 2, x.shape[1]),
    "four significant digits": lambda x: np.char.mod("%.4g", x).astype(float),
    "float32 with an offset": lambda x: (x + 1e5).astype(np.float32).astype(float),
    "huge": lambda x: x.round(1) * 1e160,
}


def mixed(sources, columns):
    rng = np.random.default_rng(0)
    return 30 * rng.laplace(size=(1500, sources)) @ rng.normal(size=(sources, columns))


@pytest.mark.parametrize("rounded", ROUNDINGS.values(), ids=ROUNDINGS)
@pytest.mark.parametrize(("sources", "columns"), [(2, 3), (5, 6), (9, 16), (6, 6)])
def test_as_many_columns_are_kept_as_there_are_sources(sources, columns, rounded):
    x = rounded(mixed(sources, columns))
    assert len(Scaling.fitted(x, np.arange(len(x))).scale) == sources


def test_an_average_reference_of_values_that_were_rounded_already():
    counts = mixed(24, 24).round()
    assert len(lost_to_rounding((counts - counts.mean(axis=1, keepdims=True)).round())) == 1


def test_noise_of_one_step_and_coarse_columns_are_no_rounding():
    rng = np.random.default_rng(1)
    x = mixed(3, 16)
    assert not len(lost_to_rounding((x + rng.normal(size=x.shape)).round()))
    assert not len(lost_to_rounding(rng.poisson(0.1, (1500, 4)).astype(float)))


@pytest.mark.parametrize("mode", ["each", "alike"])
@pytest.mark.parametrize("unit", [1e-300, 1e-170, 1e160, 1e300])
def test_scaling_does_not_depend_on_the_unit(unit, mode):
    x, rows = mixed(3, 4), np.arange(1500)
    scaling = Scaling.fitted(x * unit, rows, mode)
    z = scaling(torch.tensor(x * unit))
    np.testing.assert_allclose(z, Scaling.fitted(x, rows, mode)(torch.tensor(x)), atol=1e-9)
    np.testing.assert_allclose(scaling.inverse(z) / unit, x, atol=1e-9)
    with pytest.raises(NicaError, match=r"--model.standardize true"):
        Scaling.fitted(x * unit, rows, "none")


def test_real_eeg_keeps_its_rank_until_it_is_referenced(shared):
    eeg = np.fromfile(shared / "eeglab_sample/eeglab_data.fdt", "<f4").reshape(-1, 32).astype(float)
    assert not len(lost_to_rounding(eeg.round()))
    assert len(lost_to_rounding((eeg - eeg.mean(axis=1, keepdims=True)).round(1))) == 1
