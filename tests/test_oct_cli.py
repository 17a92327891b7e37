"""The OCT flow and tracking, from the command line."""

import numpy as np
import pandas as pd
import pytest
import torch

from nica_lightning import load
from nica_lightning.cli import main
from nica_lightning.data.geometric import Geometric
from nica_lightning.flow.contrast import oct_contrast
from nica_lightning.metrics.mcc import correlations


def test_validate_and_test_print_the_contrast_that_autograd_gives(tmp_path, capsys):
    run = str(tmp_path / "run")
    data = ["--data.mixing=polar", "--data.n_sources=3", "--data.n_samples=200"]
    model = ["--model.network=dense", "--model.depth=1", "--model.steps=5", "--model.oct_weight=0"]
    main(["fit", "--config", "oct.yaml", "--run_dir", run, *data, *model])
    data = Geometric("polar", 3, 200)
    data.setup()
    encode = load(run).model.encode
    for command, part in (("validate", "val"), ("test", "test")):
        capsys.readouterr()
        main([command, "--ckpt_path", run])
        printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
        x = torch.tensor(data.observations.values[data.rows[part]])
        unmixing = torch.autograd.functional.jacobian(lambda r: encode(r).sum(0), x).transpose(0, 1)
        expected = oct_contrast(unmixing).mean().item()
        assert float(printed[f"{part}_c_oct"]) == pytest.approx(expected, rel=1e-4)
        assert min(float(printed[f"{part}_{name}"]) for name in ("c_oct", "amari", "l1")) > 1e-3


@pytest.mark.parametrize(
    "model",
    [
        ["--config=oct_table.yaml", "--model.depth=1", "--model.steps=30"],
        ["--config=table.yaml", "--model.max_depth=0"],
    ],
)
def test_the_next_table_keeps_the_order_when_the_strongest_source_changes(model, tmp_path):
    found = []
    for i, (angle, scales) in enumerate([(0.5, [1.3, 1.0]), (0.7, [1.0, 1.3])]):
        s = np.random.default_rng(i).laplace(size=(1500, 2))
        x = s * scales @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        # The second table also lists its columns the other way round.
        table, run = tmp_path / f"{i}.csv", tmp_path / f"run{i}"
        pd.DataFrame(x, columns=["a", "b"])[["b", "a"] if i else ["a", "b"]].to_csv(
            table, index=False
        )
        start = [f"--init_from={tmp_path / 'run0'}"] if i else []
        main(["fit", *model, f"--data.path={table}", f"--run_dir={run}", *start])
        found.append(correlations(pd.read_csv(run / "sources.csv")[["s1", "s2"]].to_numpy(), s))
    assert np.abs(found[0]).max(1).min() > 0.99
    np.testing.assert_allclose(found[1], found[0], atol=0.12)


@pytest.mark.parametrize(("name", "figure"), [("drift", "drift_polar"), ("moebius", "amari")])
def test_a_quick_experiment_prints_its_table_and_draws_its_figure(name, figure, tmp_path, capsys):
    main(["reproduce", name, "--quick", "--output", str(tmp_path)])
    assert "λ = 0" in capsys.readouterr().out
    assert (tmp_path / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
