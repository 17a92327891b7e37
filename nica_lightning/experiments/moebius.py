"""Recovery of sources from Möbius and polar mixings, beside the baselines."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import Row, markdown, run_units
from nica_lightning.flow.contrast import jacobian
from nica_lightning.metrics.geometric import amari_distance
from nica_lightning.metrics.mcc import mcc
from nica_lightning.report.oct import amari_figure
from nica_lightning.training.baselines import BASELINES
from nica_lightning.training.fit import fit

CONFIG = "paper/moebius.yaml"
FLOWS: dict[str, dict[str, Any]] = {
    "OCT flow": {},
    "λ = 0": {"oct_weight": 0.0},
    "conformal flow": {"network": "conformal"},
}
CELLS = [(mixing, d) for mixing in ("moebius", "polar") for d in (2, 5, 7)]


def run(output: Path, quick: bool = False) -> None:
    """Write `results.csv`, `table.md` and `amari.png`. `quick` does one short fit of each."""
    steps = Recipe(CONFIG).model().steps
    cells, seeds, steps = (CELLS[:1], 1, 20) if quick else (CELLS, 10, steps)
    units = [
        {"mixing": mixing, "d": d, "seed": seed, "method": method, "steps": steps}
        for mixing, d in cells
        for seed in range(seeds)
        for method in (*FLOWS, *BASELINES)
    ]
    results = run_units(output, "Möbius and polar mixings", units, score)
    (output / "table.md").write_text(markdown(summarise(results)), encoding="utf-8")
    amari_figure(results).savefig(output / "amari.png", dpi=90)


def score(mixing: str, d: int, seed: int, method: str, steps: int) -> list[Row]:
    """Fit one method to one data set, and score it on the test rows.

    A flow never sees those rows. The baselines cannot take new rows, so they are fitted to all.
    """
    recipe = Recipe(CONFIG)
    data = recipe.data(mixing=mixing, n_sources=d, seed=seed)
    data.setup()
    values = data.observations.values
    test = data.rows["test"]
    x = torch.tensor(values[test])
    s = torch.tensor(data.observations.sources[test])
    began = time.process_time()
    unmixing_jacobian = None
    if method in FLOWS:
        model = recipe.model(steps=steps, **FLOWS[method])
        fit(model, data, seed=seed, **recipe.trainer)
        with torch.no_grad():
            found = model.encode(x)
            unmixing_jacobian = jacobian(model.encode, x)
    else:
        found = BASELINES[method](values, None, seed)[test]
    if method == "FastICA":  # It is affine, so a regression gives its matrix. Ranks have no slope.
        matrix = np.linalg.lstsq(values[test] - values[test].mean(0), found, rcond=None)[0]
        unmixing_jacobian = torch.tensor(matrix.T)
    row = {"cpu_seconds": time.process_time() - began, "mcc": mcc(found, s, "spearman")}
    if unmixing_jacobian is not None:
        row["amari"] = float(amari_distance(unmixing_jacobian, data.truth(s)[0]).mean())
    return [row]


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """One formatted row for each mixing, dimension and method."""
    groups = results.groupby(["mixing", "d", "method"], sort=False)
    amari = groups["amari"].mean()
    columns = {
        "mean MCC": groups["mcc"].mean().map("{:.4f}".format),
        "lowest MCC": groups["mcc"].min().map("{:.4f}".format),
        "mean Amari": amari.map("{:.5f}".format).where(amari.notna(), ""),
        "CPU seconds": groups["cpu_seconds"].mean().map("{:.1f}".format),
    }
    return pd.DataFrame(columns).reset_index()
