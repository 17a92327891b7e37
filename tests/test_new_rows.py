"""Rows in another unit or reference are refused, and a continued fit follows its rows."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.metrics.mcc import correlations

RNG = np.random.default_rng(0)
MIXING = np.eye(5) + 0.5 * RNG.normal(size=(5, 5))
EEG, LATER = 20 * RNG.laplace(size=(2, 2000, 5)) @ MIXING


def linear(x, k=None, **settings):
    return NonlinearICA(k, prior="laplace", max_depth=0, random_state=0, **settings).fit(x)


def test_a_flag_among_the_signals_is_not_rewritten():
    x = np.column_stack([EEG, EEG[:, 0] > 5])
    with pytest.warns(NicaWarning, match="distinct values"):
        ica = linear(x)
    with pytest.warns(NicaWarning, match="'x6' were a few whole numbers"):
        cleaned = ica.clean(x, drop=["s1", "s2"])
    assert (cleaned[:, 5] == x[:, 5]).all() and not np.allclose(cleaned[:, 0], x[:, 0])


@pytest.fixture(scope="module")
def ica():
    return linear(EEG)


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1e-2, 1e2, 1e3, 1e6, [1, 1e-3, 1, 1, 1]], ids=str)
def test_another_unit_is_refused(ica, factor, tmp_path):
    ica.save(tmp_path)
    for use in (ica.transform, ica.clean, ica.reconstruct, load(tmp_path).transform):
        with pytest.raises(NicaError, match="another unit"):
            use(LATER * factor)


def test_a_smaller_factor_is_named_and_any_can_be_scored(ica):
    with pytest.warns(NicaWarning, match=r"vary 0\.1 times as much.*unit"):
        ica.transform(LATER / 10)
    with pytest.warns(NicaWarning, match="far outside"):
        assert ica.score(1000 * LATER) < ica.score(LATER)


@pytest.mark.filterwarnings("error::nica_lightning._support.errors.NicaWarning")
@given(start=st.integers(0, 1900), rows=st.integers(1, 100), source=st.integers(0, 4))
def test_a_part_of_a_recording_or_a_cleaned_one_is_neither(ica, start, rows, source):
    ica.transform(LATER[start : start + rows])
    ica.transform(ica.clean(LATER, [source]))


@pytest.mark.filterwarnings("error::nica_lightning._support.errors.NicaWarning")
def test_a_calm_stretch_of_a_slow_signal_is_in_the_same_unit():
    walk = np.random.default_rng(0).laplace(size=(20_000, 2)).cumsum(0)
    linear(walk).transform(walk[500:530])


REFERENCES = {
    "the average": EEG.mean(1),
    "a channel": EEG[:, 2],
    "two channels": EEG[:, :2].mean(1),
    "another electrode": 15 * RNG.laplace(size=2000),
}


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
@pytest.mark.parametrize("reference", REFERENCES.values(), ids=REFERENCES)
def test_a_copy_with_another_reference_is_refused_either_way(ica, reference):
    other = (EEG - reference[:, None]).round(2)
    for model, rows in ((ica, other), (linear(other), EEG)):
        with pytest.raises(NicaError, match="another reference"):
            model.transform(rows)


def drifted(channels, noise):
    rng = np.random.default_rng(0)
    s, mixing = rng.laplace(size=(1000, 3)), rng.normal(size=(3, channels))
    moved = mixing + 0.35 * rng.normal(size=mixing.shape)
    errors = noise * rng.normal(size=(2, 1000, channels))
    return s @ mixing + errors[0], s @ moved + 1 + errors[1]


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
@pytest.mark.parametrize(
    ("channels", "noise", "settings"),
    [(10, 0.05, {}), (10, 0, {}), (80, 0.05, {}), (80, 0, {}), (10, 0.05, {"oct_weight": 1e-3})],
    ids=str,
)
def test_a_warm_start_moves_its_plane_and_keeps_its_sources(channels, noise, settings):
    before, after = drifted(channels, noise)
    ica = linear(before, 3, warm_start=True, **settings)
    earlier = copy.deepcopy(ica)
    ica.fit(after)
    assert (after - ica.reconstruct(after)).var() < 0.005 * after.var(0).mean()
    assert correlations(ica.transform(after), earlier.transform(before)).diagonal().min() > 0.95


def test_a_moved_planes_density_is_still_normalised():
    """Against SciPy's normal density, which its noise and Gaussian coordinates make."""
    before, after = (torch.tensor(x) for x in drifted(5, 0.3))
    plane = Plane.fitted(before, 3).moved_to(after)
    z = plane.encode(after).numpy()
    coordinates = stats.multivariate_normal(z.mean(0), np.cov(z.T, ddof=0))
    ours = plane.log_prob(after, lambda z: torch.tensor(coordinates.logpdf(z.numpy())))
    whole = stats.multivariate_normal(after.mean(0), np.cov(after.T, ddof=0))
    assert ours.mean() == pytest.approx(whole.logpdf(after).mean(), abs=0.01)
