"""Recovery of sources from Möbius, polar and pairwise conformal mixings, beside the baselines."""

import time
from pathlib import Path

import pandas as pd
import torch
from sklearn.decomposition import FastICA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from torch import Tensor

from nica_lightning.data.geometric import Geometric, Name
from nica_lightning.experiments.runner import Row, markdown, run_units
from nica_lightning.figures.oct import recovery_figure
from nica_lightning.metrics.geometric import amari_distance
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.oct import OCTFlow
from nica_lightning.objectives.oct import jacobian
from nica_lightning.training.fit import fit

FLOWS = {
    "OCT flow": {},
    "λ = 0": {"oct_weight": 0.0},
    "conformal flow": {"network": "conformal"},
}
METHODS = (*FLOWS, "FastICA", "Gaussianise + FastICA")
CELLS = [(mixing, d) for mixing in ("moebius", "polar") for d in (2, 5, 7)]
CELLS += [("conformal_pairs", 4)]


def run(output: Path, quick: bool = False) -> None:
    """Write `results.csv`, `table.md` and `recovery.png`. `quick` does one short fit of each."""
    cells, seeds, steps = (CELLS[:1], 1, 50) if quick else (CELLS, 10, 1000)
    units = [
        {"mixing": mixing, "d": d, "seed": seed, "method": method, "steps": steps}
        for mixing, d in cells
        for seed in range(seeds)
        for method in METHODS
        if mixing == "moebius" or method != "conformal flow"
    ]
    results = run_units(output, "Möbius and polar mixings", units, score)
    (output / "table.md").write_text(markdown(summarise(results)), encoding="utf-8")
    recovery_figure(results).savefig(output / "recovery.png", dpi=90)


def score(mixing: Name, d: int, seed: int, method: str, steps: int) -> list[Row]:
    """Fit one method to one data set, and score it on the test rows."""
    data = Geometric(mixing, d, seed=seed)
    data.setup()
    assert data.observations.sources is not None
    values, rows = data.observations.values, data.rows
    x, s = torch.tensor(values[rows["test"]]), torch.tensor(data.observations.sources[rows["test"]])
    began, unmixing_jacobian = time.process_time(), None
    if method in FLOWS:
        torch.manual_seed(seed)
        model = OCTFlow(steps=steps, **FLOWS[method])  # type: ignore[arg-type]
        fit(model, data)
        with torch.no_grad():
            found, unmixing_jacobian = model.encode(x), jacobian(model.encode, x)
    elif method == "FastICA":
        ica = FastICA(random_state=seed, max_iter=1000).fit(values[rows["train"]])
        found, unmixing_jacobian = ica.transform(x.numpy()), torch.tensor(ica.components_)
    else:
        gaussianise = QuantileTransformer(output_distribution="normal", random_state=seed)
        both = make_pipeline(gaussianise, FastICA(random_state=seed, max_iter=1000))
        found = both.fit(values[rows["train"]]).transform(x.numpy())
    row = {"cpu_seconds": time.process_time() - began, "mcc": mcc(found, s, "spearman")}
    if isinstance(unmixing_jacobian, Tensor):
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
