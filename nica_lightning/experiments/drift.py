"""Appendix H of Buchholz et al. (2022): following a mixing as it drifts, with and without C_OCT."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nica_lightning._support.atomic import replacing
from nica_lightning.data.geometric import Geometric
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import Row, markdown, run_units
from nica_lightning.flow.contrast import jacobian
from nica_lightning.metrics.geometric import ForwardKL, L1Error, OCTContrast
from nica_lightning.models.oct import OCTFlow
from nica_lightning.report.oct import drift_figure
from nica_lightning.training.fit import fit

CONFIG = "paper/drift.yaml"
FAMILIES = ("drift_polar", "drift_rotation")
SCORES = {"l1": "$L_1$ error", "kl": "forward KL", "c_oct": r"$C_\mathrm{OCT}$"}
_SCORED_ROWS, _ANCHOR_ROWS = 4000, 1000


def run(output: Path, quick: bool = False) -> None:
    """Write `results.csv`, `table.md` and a figure for each family. `quick` is one short run."""
    runs, times, steps = (1, 2, 5) if quick else (10, 10, Recipe(CONFIG).model().steps)
    units = [
        {"mixing": mixing, "seed": seed, "times": times, "steps": steps}
        for mixing in FAMILIES
        for seed in range(runs)
    ]

    def work(**unit: Any) -> list[Row]:
        rows, sources = track(**unit)
        if unit["seed"] == 0:
            with replacing(output / f"{unit['mixing']}_{steps}_steps.npy") as partial:
                np.save(partial, sources)
        return rows

    results = run_units(output, "Drifting mixings", units, work)
    (output / "table.md").write_text(markdown(summarise(results)), encoding="utf-8")
    for mixing in FAMILIES:
        rows = results[results["mixing"] == mixing]
        models = {str(model): part for model, part in rows.groupby("model", sort=False)}
        scores = {
            title: {
                model: part.pivot(index="seed", columns="time", values=name).to_numpy()
                for model, part in models.items()
            }
            for name, title in SCORES.items()
        }
        titles = ["true sources", *(f"{model}, at time 1" for model in models)]
        sources = dict(zip(titles, np.load(output / f"{mixing}_{steps}_steps.npy"), strict=True))
        figure = drift_figure(sources, np.unique(rows["time"]), scores)
        figure.savefig(output / f"{mixing}.png", dpi=90)


def track(mixing: str, seed: int, times: int, steps: int) -> tuple[list[Row], np.ndarray]:
    """Follow one family from the truth at time 0, with the penalty and without.

    Returns the scores over time, and `(3, n, 2)` sources: the true ones, and both models' at the
    end. Both models have the same start and see the same rows, which are new at each time.
    """
    torch.manual_seed(seed)
    recipe = Recipe(CONFIG)
    moments = [
        recipe.data(mixing=mixing, time=i / times, seed=seed * (times + 1) + i)
        for i in range(times + 1)
    ]
    s = torch.randn(_SCORED_ROWS, 2, dtype=torch.float64)
    first = anchored(recipe.model(), moments[0], 3 * steps)
    rows = []
    sources = [s]
    for weight in (first.oct_weight, 0.0):
        model = first
        for i, data in enumerate(moments):
            if i:
                model, earlier = recipe.model(oct_weight=weight, steps=steps), model
                fit(model, data, init_from=earlier, **recipe.trainer)
            rows.append({"model": f"λ = {weight:g}", "time": i / times, **_scores(model, data, s)})
        sources.append(model.to_sources(moments[-1].mix(s)).detach())
    return rows, torch.stack(sources).numpy()


def anchored(model: OCTFlow, data: Geometric, iterations: int) -> OCTFlow:
    """`model`, fitted to the true map by least squares: the one model that is shown the truth."""
    data.setup()
    model.prepare(data)
    model.built = True
    s = torch.randn(_ANCHOR_ROWS, 2, dtype=torch.float64)
    x = data.mix(s)
    # The network keeps orientation. For a mixing that reverses it, its outputs are swapped.
    reverses = data.truth(s)[0].det().median() < 0
    model.order = torch.tensor([1, 0] if reverses else [0, 1])
    model.sign = s.new_ones(2)
    lbfgs = torch.optim.LBFGS(
        model.parameters(), max_iter=iterations, history_size=30, line_search_fn="strong_wolfe"
    )

    def closure() -> torch.Tensor:
        lbfgs.zero_grad()
        # Not quite squares: in the far tail the polar map folds, and no flow can follow it there.
        loss = torch.nn.functional.smooth_l1_loss(model.to_sources(x), s, beta=0.1)
        loss.backward()
        return loss.detach()

    lbfgs.step(closure)
    return model


@torch.no_grad()
def _scores(model: OCTFlow, data: Geometric, s: torch.Tensor) -> Row:
    x = data.mix(s)
    return {
        "l1": float(L1Error()(model.to_sources(x), s)),
        "kl": float(ForwardKL()(model.log_prob(x), data.truth(s)[1])),
        "c_oct": float(OCTContrast()(jacobian(model.encode, x))),
    }


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Mean ± deviation over the runs, at the last time."""
    groups = results[results["time"] == 1].groupby(["mixing", "model"], sort=False)
    columns = {
        title: groups[name].agg(lambda runs: f"{runs.mean():.4f} ± {runs.std(ddof=0):.4f}")
        for name, title in {"l1": "L1", "kl": "KL", "c_oct": "C_OCT"}.items()
    }
    return pd.DataFrame(columns).reset_index()
