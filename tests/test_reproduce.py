"""The first paper's tables in their quick forms, and resuming an experiment."""

import numpy as np
import pandas as pd
import pytest

from nica_lightning._support.packaged import config_names
from nica_lightning.cli import main
from nica_lightning.experiments import mixtures
from nica_lightning.experiments.runner import run_units

METHODS = {"paper's recipe", "default", "FastICA", "Gaussianise + FastICA"}


def test_every_listed_experiment_has_the_papers_settings(capsys):
    main(["reproduce"])
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert {f"paper/{name}.yaml" for name in listed} == {n for n in config_names() if "/" in n}


@pytest.mark.parametrize(
    ("name", "published", "figure"),
    [
        ("table1", "0.944", "figure1"),
        ("table2", "0.933", "figure2"),
        ("table3", "0.871", "agreement"),
    ],
)
def test_quick_form(name, published, figure, tmp_path, capsys):
    returns = 0.01 * np.random.default_rng(0).laplace(size=(300, 3))
    days = pd.date_range("2020", periods=300, name="Date")
    pd.DataFrame(np.exp(returns.cumsum(0)), days, list("ABC")).to_csv(tmp_path / "prices.csv")
    data = ["--data", str(tmp_path / "prices.csv")] if name == "table3" else []
    main(["reproduce", name, "--quick", "--output", str(tmp_path), *data])
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results["method"]) == METHODS
    assert results["mcc"].between(0.1, 1 + 1e-9).all()
    assert published in capsys.readouterr().out
    assert (tmp_path / f"{figure}.png").read_bytes().startswith(b"\x89PNG")


def test_the_full_tables_have_the_papers_sizes():
    fits = [
        (unit["k"], unit["n"], unit["epochs"], unit["seeds"])
        for table in (mixtures.TABLE1, mixtures.TABLE2)
        for unit in mixtures.units(table, quick=False)
        if unit["method"] == mixtures.RECIPE
    ]
    small, wide = [(k, 10_000, 500, 5) for k in (5, 10)], [(k, 5000, 1000, 5) for k in (15, 25)]
    assert fits == 5 * small + 6 * wide


def test_an_interrupted_experiment_repeats_only_what_it_lost(tmp_path):
    done, units = [], [{"i": i} for i in range(4)]

    def work(i):
        done.append(i)
        if len(done) == 3:
            raise KeyboardInterrupt
        return [{"square": i * i}]

    with pytest.raises(KeyboardInterrupt):
        run_units(tmp_path, "squares", units, work)
    assert list(run_units(tmp_path, "squares", units, work)["square"]) == [0, 1, 4, 9]
    assert list(run_units(tmp_path, "squares", units[2:3], work)["square"]) == [4]
    assert done == [0, 1, 2, 2, 3]


def test_a_results_file_of_the_users_own_is_left_alone(tmp_path, capsys):
    (tmp_path / "results.csv").write_text("mine\n1\n")
    with pytest.raises(SystemExit, match="1"):
        main(["reproduce", "table1", "--quick", "--output", str(tmp_path)])
    assert "another --output" in capsys.readouterr().err
    assert (tmp_path / "results.csv").read_text() == "mine\n1\n"
