"""Which of a model's sources can be trusted, found by fitting it again."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from nica_lightning.analysis.refits import FIRST, SECOND, WHOLE, Refitter
from nica_lightning.analysis.rule import STABLE, judge
from nica_lightning.data.base import DataModule
from nica_lightning.errors import require
from nica_lightning.metrics.independence import dependence
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.base import Model
from nica_lightning.models.flow import Flow
from nica_lightning.observations import thinned

MOST_REFITS = 100
_FEWEST_TESTED_ROWS, _MOST_TESTED_ROWS, _MOST_TESTED_SOURCES = 30, 5000, 50
_STRETCHES = 30


def assess(
    model: Model, data: DataModule, refits: int, seed: int, progress: bool = False, **options: Any
) -> dict[str, Any]:
    """The contents of `stability.json` for a `model` that was fitted to `data`.

    Each of `refits` rounds fits the first half, the second half and all rows, each from a start
    of its own. `options` are for Lightning's `Trainer`.
    """
    require(0 < refits <= MOST_REFITS, f"refits must be 1 to {MOST_REFITS}, not {refits}.")
    data.reduced = model.reduces
    refitter = Refitter(data, seed, **options)
    dynamics = model.summary().get("dynamics", [])
    if isinstance(model, Flow):
        _require_same_labelling("labels" in dynamics, data.observations.condition is not None)
    own, k = refitter.sources(model), len(model.order)
    work = list(itertools.product(range(refits), (FIRST, SECOND, WHOLE)))
    shown = track(work, "Refitting", console=Console(stderr=True)) if progress else work
    refitted = [refitter.sources(refitter.refit(model, part, attempt)) for attempt, part in shown]
    rounds = list(zip(refitted[0::3], refitted[1::3], strict=True))
    independent = refitter.given_labels(own.reshape(-1, k), refitter.scored.ravel())
    table = judge(own, rounds, refitter.columns, independent, "spectrum" in dynamics)
    seeds = [sources.reshape(-1, k) for sources in (own, *refitted[2::3])]
    return {
        "refits": refits,
        "threshold": STABLE,
        "sources": table.to_dict("records"),
        "seed_agreement": float(np.mean([mcc(*pair) for pair in itertools.combinations(seeds, 2)])),
        "dependence": _dependence(model, refitter),
        "linear_comparison": _linear_comparison(model, refitter),
    }


def as_table(trust: dict[str, Any]) -> pd.DataFrame:
    """The contents of `stability.csv`, with all of `trust` as its `attrs`."""
    table = pd.DataFrame(trust["sources"])[["source", "stability", "reliable"]]
    table.attrs.update(trust)
    return table


def _require_same_labelling(fitted: bool, given: bool) -> None:
    require(
        given or not fitted,
        "This model was fitted with labels, and its refits need them too. In Python, give them "
        "again: ica.stability(X, condition=labels), or ica.save(FOLDER, X, condition=labels).",
    )
    require(fitted or not given, "This model was fitted without labels. Leave out the condition.")


def _dependence(model: Model, refitter: Refitter) -> dict[str, Any] | None:
    rows = thinned(refitter.data.rows["test"], _MOST_TESTED_ROWS)
    if len(rows) < _FEWEST_TESTED_ROWS or len(model.order) < 2:
        return None
    sources = refitter.given_labels(refitter.sources(model, rows), rows)
    test = dependence(sources[:, :_MOST_TESTED_SOURCES])
    pair = [f"s{i + 1}" for i in test.pair]
    return {"rows": len(rows), "p_value": test.p_value, "pair": pair, "strength": test.strength}


def _linear_comparison(model: Model, refitter: Refitter) -> dict[str, Any]:
    """The gain over a linear model, for a flow whose own solver did not measure it."""
    summary, rows = model.summary(), refitter.data.rows["test"]
    if not isinstance(model, Flow) or "gain_over_linear" in summary or not summary["normalised"]:
        return {}
    # Models that set redundant columns aside in different ways have densities in different units.
    if len(rows) < _STRETCHES or len(model.scaling.scale) < len(model.scaling.shift):
        return {}
    settings = Flow("learned", n_components=len(model.order), max_depth=0)
    linear = refitter.refit(settings, WHOLE, 0, limited=False)
    assert isinstance(linear, Flow)
    values = refitter.data.observations.values
    ours, theirs = (each.in_chunks(each.log_prob, values, rows) for each in (model, linear))
    gains = np.array([stretch.mean() for stretch in np.array_split(ours - theirs, _STRETCHES)])
    mean, error = float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(_STRETCHES))
    return {
        "gain_over_linear": mean,
        "gain_over_linear_se": error,
        "nonlinearity_helped": summary["depth"] > 0 and mean > 2 * error,
    }
