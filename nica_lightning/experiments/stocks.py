"""Table 3 of Manring and Huang: how well ten seeds agree on the sources of stock returns."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from nica_lightning.data.arrays import InMemory
from nica_lightning.experiments.mixtures import DEFAULT, LEAK, RECIPE
from nica_lightning.experiments.recipes import Recipe, default_sources, sources_of
from nica_lightning.experiments.runner import Row, markdown, run_units
from nica_lightning.metrics.mcc import mcc
from nica_lightning.observations import Observations
from nica_lightning.report.paper import agreement_figure
from nica_lightning.training.baselines import BASELINES
from nica_lightning.training.replicas import fit_replicas

PUBLISHED = {
    "laplace": 0.871,
    "gaussian": 0.516,
    "exponential": 0.447,
    "gamma": 0.492,
    "gaussian_mixture": 0.480,
}
_FIRST_SEED = 9


def run(output: Path, quick: bool = False, data: str | None = None) -> None:
    """`data` is a file or folder of prices; by default they come from Yahoo."""
    returns = read_returns(data, quick)
    results = run_units(output, "table3", units(returns, quick), partial(score, returns))
    results["fit"] = results["method"] + (", " + results["prior"]).fillna("")
    published = {prior: f"{value:.3f}" for prior, value in PUBLISHED.items()}
    lines = [
        {
            "fit": str(name),
            "published": published.get(rows["prior"].iloc[0], ""),
            "MCC between seeds": f"{rows['mcc'].mean():.3f} ± {stats.sem(rows['mcc'], ddof=0):.3f}",
        }
        for name, rows in results.groupby("fit", sort=False)
    ]
    (output / "table.md").write_text(markdown(pd.DataFrame(lines)), encoding="utf-8")
    pairs = {str(name): rows["mcc"].to_numpy() for name, rows in results.groupby("fit", sort=False)}
    agreement_figure(pairs).savefig(output / "agreement.png")


def read_returns(path: str | None, quick: bool) -> Observations:
    """The days on which every ticker has a return."""
    stocks = Recipe("paper/table3.yaml").data(path=path)
    stocks.prepare_data()
    stocks.setup()
    rows = stocks.rows["train"][: 200 if quick else None]
    return Observations(stocks.observations.values[rows], stocks.observations.columns)


def units(returns: Observations, quick: bool) -> list[Row]:
    epochs = 1 if quick else Recipe("paper/table3.yaml").trainer["max_epochs"]
    # The data's size and sum tell a run on other prices from one that is being resumed.
    data = f"{returns.values.shape} {returns.values.sum():.6f}"
    shared = {"seeds": 2 if quick else 10, "data": data}
    recipes: list[Row] = [
        {"method": RECIPE, "prior": prior, "epochs": epochs} for prior in PUBLISHED
    ]
    recipes[list(PUBLISHED).index("gaussian_mixture")]["leak"] = LEAK  # It goes with LeakyReLU.
    others: list[Row] = [{"method": method} for method in (DEFAULT, *BASELINES)]
    return [{**unit, **shared} for unit in (*recipes, *others)]


def score(
    returns: Observations,
    method: str,
    seeds: int,
    data: str,
    prior: str = "",
    epochs: int = 0,
    leak: float | None = None,
) -> list[Row]:
    """The MCC of every pair of seeds."""
    chosen = range(_FIRST_SEED, _FIRST_SEED + seeds)
    found: list[np.ndarray]
    if method == RECIPE:
        config = Recipe("paper/table3.yaml")
        rows = InMemory(returns, config.data().batch_size, holdout=False)
        activation = {"class_path": "leaky_relu", "init_args": {"leak": leak}} if leak else "tanh"
        model = config.model(prior=prior, activation=activation)
        flows = fit_replicas(model, [rows] * seeds, chosen, max_epochs=epochs)
        found = [sources_of(flow, rows) for flow in flows]
    elif method == DEFAULT:
        found = [default_sources(InMemory(returns), seed) for seed in chosen]
    else:
        found = [BASELINES[method](returns.values, None, seed) for seed in chosen]
    pairs = itertools.combinations(zip(chosen, found, strict=True), 2)
    return [{"seed": i, "other_seed": j, "mcc": mcc(a, b)} for (i, a), (j, b) in pairs]
