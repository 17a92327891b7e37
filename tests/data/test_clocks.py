"""Clocks and counters label the rows, and signals that happen to run one way do not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_runs import nica

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaWarning
from nica_lightning.io.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")

T = np.arange(500)
RNG = np.random.default_rng(0)
MIXING = np.array([[1, 0.6, 0.5], [0.5, 1, -0.7], [0.8, -0.4, 1]])
SIGNALS = pd.DataFrame(RNG.laplace(size=(500, 3)) @ MIXING, columns=["a", "b", "c"])
COUNTERS = {
    "seconds": T / 250,
    "uneven": RNG.exponential(size=500).cumsum(),
    "with a pause": T + 5000.5 * (T > 100),
    "four bits": T % 16,
    "downwards": 255 - T % 256,
    "signed": (3 * T + 128) % 256 - 128,
    "lost packets": np.cumsum(1 + T**2 % 3) % 256,
    "microseconds in 16 bits": (10_000 * T + T**2 % 47) % 65_536,
    "each time twice": 1.7e12 + 8 * (T // 2),
    "late packets": 4.0 * T - 5 * (T % 25 == 3),
    "trials of any length": np.concatenate([np.arange(n) for n in (200, 30, 170, 40, 60)]),
    "hhmm past midnight": (T + 1200) % 1440 // 60 * 100 + T % 60,
}


@pytest.mark.parametrize("column", COUNTERS.values(), ids=COUNTERS)
def test_a_counter_labels_the_rows_whatever_its_name(column):
    with pytest.warns(NicaWarning, match="'d' count the rows or tell the time"):
        table = read_table(SIGNALS.assign(d=column))
    assert table.columns == ["a", "b", "c"] and (table.labels == column).all()
    assert read_table(SIGNALS.assign(d=column), "a,d").columns == ["a", "d"]


@pytest.mark.parametrize("draw", [RNG.laplace, RNG.normal, RNG.uniform])
def test_a_signal_stays_one_in_a_table_that_is_sorted_by_it(draw):
    table = pd.DataFrame(draw(size=(500, 3)) @ MIXING, columns=["reaction_time", "b", "c"])
    assert len(read_table(table.sort_values("reaction_time", ignore_index=True)).columns) == 3


def test_a_sawtooth_is_a_signal():
    assert len(read_table(SIGNALS.assign(d=T / 37.3 % 1)).columns) == 4


@given(st.sampled_from([2.5, 10, 128, 200.5, 256, 1000]), st.sampled_from([0, 12.5, 1.7e9]))
def test_an_even_clock_gives_the_rate_despite_its_rounding(rate, start):
    assert read_table(SIGNALS.assign(time=(start + T / rate).round(4))).rate == rate


@pytest.mark.parametrize(
    ("name", "column", "rate"),
    [
        ("Time (ms)", 4 * T, 250),
        ("timestamp", 1_700_000_000_000 + 10 * T, 100),
        ("when", pd.date_range("2024-01-01", periods=500, freq="20ms"), 50),
        ("sample", T, None),
        ("time", 4 * T, None),
        ("elapsed", COUNTERS["uneven"], None),
        ("litres_per_h", T / 4, None),
    ],
)
def test_a_rate_needs_a_unit(name, column, rate):
    assert read_table(SIGNALS.assign(**{name: column})).rate == rate


def test_a_pause_of_the_clock_is_a_break():
    table = read_table(SIGNALS.assign(time=T / 10 + 60 * (T >= 200)))
    assert (table.rate, table.breaks.tolist()) == (10, [200])


def test_clean_leaves_every_clock_as_it_was_written(tmp_path):
    table = SIGNALS.assign(time=[f"{t / 100:.3f}" for t in T], packet=T % 256)
    path, run, output = tmp_path / "in.csv", tmp_path / "run", tmp_path / "out.csv"
    table.to_csv(path, index=False)
    options = ["--model.max_depth", 0, "--data.highpass", 1, "--run_dir", run]
    nica(["fit", "--config", "table.yaml", "--data.path", path, *options])
    nica(["clean", run, path, "--drop", "s1", "--output", output])
    cleaned = pd.read_csv(output, dtype={"time": str})
    assert cleaned[["time", "packet"]].equals(table[["time", "packet"]])
    assert list(pd.read_csv(run / "sources.csv")) == ["time", "s1", "s2", "s3"]
    assert load(run).rate == 100


def test_a_run_that_was_fitted_to_a_clock_still_finds_its_data(tmp_path):
    SIGNALS.assign(time=T / 10).to_csv(path := tmp_path / "in.csv", index=False)
    options = ["--model.max_depth", 0, "--data.columns", "a,b,c,time", "--run_dir", tmp_path / "a"]
    nica(["fit", "--config", "table.yaml", "--data.path", path, *options])
    again = ["--data.path", path, "--init_from", tmp_path / "a", "--run_dir", tmp_path / "b"]
    nica(["fit", "--config", "table.yaml", *again])
    assert load(tmp_path / "b").transform(path).shape == (500, 4)


def test_the_estimator_passes_a_clock_through(tmp_path):
    table = SIGNALS.assign(ns=1_700_000_000_000_000_001 + 10**7 * T)[["a", "ns", "b", "c"]]
    ica = NonlinearICA(max_depth=0, random_state=0).fit(table)
    alone = NonlinearICA(max_depth=0, random_state=0).fit(SIGNALS)
    sources = ica.transform(table)
    np.testing.assert_allclose(sources, alone.transform(SIGNALS), atol=1e-6)
    assert ica.clean(table, "s1")["ns"].equals(table["ns"])
    np.testing.assert_allclose(ica.inverse_transform(sources)[:, [0, 2, 3]], SIGNALS, atol=1e-8)
    np.testing.assert_allclose((table - ica.mean_) @ ica.components_.T, sources, atol=1e-6)
    assert ica.mixing_.shape == (4, 3) and ica.sample(2).shape == (2, 4)
    ica.save(tmp_path, table)
    np.testing.assert_allclose(load(tmp_path).transform(table), sources)
