"""Tables 1 and 2 of Manring and Huang, and their Figures 1 and 2."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nica_lightning import registry
from nica_lightning.experiments.recipes import Recipe, default_sources, sources_of
from nica_lightning.experiments.runner import Row, markdown, run_units
from nica_lightning.io.tables import write_table
from nica_lightning.metrics.mcc import correlations, match, mcc
from nica_lightning.report.paper import activations_figure, correlations_figure
from nica_lightning.training.baselines import BASELINES
from nica_lightning.training.replicas import fit_replicas

MIXINGS = ("A", "B")
RECIPE, DEFAULT = "paper's recipe", "default"
LEAK = 0.01
_PICTURED = ("laplace", "gamma")


@dataclass(frozen=True)
class Table:
    """`published` maps each activation or prior to its MCCs for (k, A), (k, B), k in `sizes`."""

    name: str
    varies: str
    sizes: tuple[int, int]
    published: dict[str, tuple[float, float, float, float]]


TABLE1 = Table(
    "table1",
    "activation",
    (5, 10),
    {
        "tanh": (0.944, 0.993, 0.930, 0.983),
        "sigmoid": (0.895, 0.987, 0.842, 0.987),
        "softplus": (0.833, 0.991, 0.765, 0.980),
        "leaky_hard_tanh": (0.431, 0.660, 0.448, 0.540),
        "leaky_relu": (0.143, 0.066, 0.257, 0.038),
    },
)
TABLE2 = Table(
    "table2",
    "prior",
    (15, 25),
    {
        "laplace": (0.933, 0.989, 0.857, 0.986),
        "laplace_mixture": (0.880, 0.966, 0.805, 0.966),
        "gaussian": (0.514, 0.520, 0.417, 0.437),
        "gamma": (0.511, 0.475, 0.432, 0.348),
        "triangular": (0.453, 0.433, 0.385, 0.385),
        "truncated_laplace": (0.484, 0.468, 0.400, 0.394),
    },
)


def papers_activation(name: str) -> registry.Spec:
    """The paper gives no leak. Its figures for LeakyReLU come out with torch's default."""
    return {"class_path": name, "init_args": {"leak": LEAK}} if name.startswith("leaky") else name


def table1(output: Path, quick: bool = False) -> None:
    """Five activations under a Laplace prior, and a picture of them."""
    _run(TABLE1, output, quick)
    x = torch.linspace(-3, 3, 301)
    built = {
        name: registry.build("activations", papers_activation(name)) for name in TABLE1.published
    }
    curves = {name: (f(x).numpy(), f.analytic) for name, f in built.items()}
    activations_figure(x.numpy(), curves).savefig(output / "figure1.png")


def table2(output: Path, quick: bool = False) -> None:
    """Six source distributions under tanh, and the correlations of two of the fits."""
    _run(TABLE2, output, quick)
    tables = {name: pd.read_csv(_correlations_path(output, name)).to_numpy() for name in _PICTURED}
    correlations_figure(tables).savefig(output / "figure2.png")


def units(table: Table, quick: bool) -> list[Row]:
    """The paper's recipe fits a row's ten data sets of one size at once; the others go singly."""
    config = Recipe(f"paper/{table.name}.yaml")
    n = 200 if quick else config.config["data"]["init_args"]["n_samples"]
    epochs = 1 if quick else config.trainer["max_epochs"]
    sets, sizes = (1, table.sizes[:1]) if quick else (5, table.sizes)
    rows = [{"activation": "tanh", "prior": "laplace", table.varies: v} for v in table.published]
    work = [
        {"method": RECIPE, **row, "k": k, "n": n, "seeds": sets, "epochs": epochs}
        | ({"leak": LEAK} if row["activation"].startswith("leaky") else {})
        for row in rows
        for k in sizes
    ]
    priors = list(dict.fromkeys(row["prior"] for row in rows))[: 1 if quick else None]
    return work + [
        {"method": DEFAULT, "prior": prior, "k": k, "n": n, "mixing": mixing, "seed": seed}
        for prior in priors
        for k in sizes
        for mixing in MIXINGS[: 1 if quick else None]
        for seed in range(sets)
    ]


def score(table: Table, output: Path, method: str, **unit: object) -> list[Row]:
    config = Recipe(f"paper/{table.name}.yaml")
    data_of = partial(config.data, prior=unit["prior"], n_sources=unit["k"], n_samples=unit["n"])
    if method == DEFAULT:
        data = data_of(mixing=unit["mixing"], seed=unit["seed"], holdout=True)
        found = {DEFAULT: default_sources(data, data.seed)}
        found |= {name: baseline(data.observations.values) for name, baseline in BASELINES.items()}
        return [
            {"method": name, "mcc": mcc(s, data.observations.sources)} for name, s in found.items()
        ]

    sets = [
        data_of(mixing=m, seed=seed) for m in MIXINGS for seed in range(int(str(unit["seeds"])))
    ]
    model = config.model(activation=papers_activation(str(unit["activation"])), prior=unit["prior"])
    flows = fit_replicas(model, sets, [data.seed for data in sets], max_epochs=unit["epochs"])
    rows = []
    for flow, data in zip(flows, sets, strict=True):
        sources = sources_of(flow, data)
        true = data.observations.sources
        scores = {"mcc": mcc(sources, true), "diverged": "diverged" in flow.summary()}
        rows.append({"mixing": data.mixing, "seed": data.seed, **scores})
        pictured = table is TABLE2 and unit["prior"] in _PICTURED and unit["k"] == table.sizes[0]
        if pictured and data is sets[0]:
            paired = np.abs(correlations(sources[:, match(sources, true)[1]], true))
            frame = pd.DataFrame(paired).add_prefix("s")
            write_table(frame, _correlations_path(output, str(unit["prior"])))
    return rows


def _run(table: Table, output: Path, quick: bool) -> None:
    results = run_units(output, table.name, units(table, quick), partial(score, table, output))
    lines = []
    for variant, figures in table.published.items():
        cells = [(k, mixing) for k in table.sizes for mixing in MIXINGS]
        for (k, mixing), published in zip(cells, figures, strict=True):
            cell = results[(results["k"] == k) & (results["mixing"] == mixing)]
            # The other methods have no activation to vary, so they serve every row of Table 1.
            cell = cell[cell[table.varies].fillna(variant) == variant]
            scores = cell.groupby("method", sort=False)["mcc"]
            line = {
                table.varies: variant,
                "k": k,
                "mixture": mixing,
                "published": f"{published:.3f}",
            }
            line |= {str(name): f"{s.mean():.3f} ± {s.std(ddof=0):.3f}" for name, s in scores}
            lines += [line] if len(cell) else []
    text = markdown(pd.DataFrame(lines).fillna(""))
    (output / "table.md").write_text(text, encoding="utf-8")


def _correlations_path(output: Path, prior: str) -> Path:
    return output / f"correlations_{prior}.csv"
