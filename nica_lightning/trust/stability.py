"""Which of a model's sources can be trusted, found by fitting it again."""

import itertools
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from nica_lightning._support.errors import require
from nica_lightning.data.base import DataModule
from nica_lightning.fitted.sources import is_linear
from nica_lightning.metrics.independence import dependence
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.base import Model
from nica_lightning.models.finishing import score_test_rows
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow
from nica_lightning.observations import thinned
from nica_lightning.search.rivals import likeness
from nica_lightning.search.settings import STRETCHES
from nica_lightning.search.stretches import clear_gain
from nica_lightning.trust.refits import WHOLE, Refitter
from nica_lightning.trust.residual import residual_checks
from nica_lightning.trust.rule import LIMITS, STABLE, judge, spare
from nica_lightning.trust.sample import Sample, given_labels, sources_on
from nica_lightning.trust.ties import Mixing

MOST_REFITS = 100
_FEWEST_TESTED_ROWS, _MOST_TESTED_ROWS, _MOST_TESTED_SOURCES = 30, 5000, 50


def assess(
    model: Model, data: DataModule, refits: int, seed: int, progress: bool = False, **options: Any
) -> dict[str, Any]:
    """The contents of `stability.json` for a `model` that was fitted to `data`.

    Each of `refits` rounds fits the first half, the second half and all rows, without knowledge of
    `model`'s weights. `options` are for Lightning's `Trainer`.
    """
    require(0 < refits <= MOST_REFITS, f"refits must be 1 to {MOST_REFITS}, not {refits}.")
    data.reduced = model.reduces
    refitter = Refitter(data, seed, _mixing(model) == "chart", **options)
    summary = model.summary()
    k = len(model.order)
    dynamics = summary.get("dynamics", [])
    used = model.sources_in_use
    if isinstance(model, Flow):
        _require_same_labelling("labels" in dynamics, data.observations.condition is not None)
    work = (fit for attempt in range(refits) for fit in refitter.round(model, attempt))
    shown = track(work, "Refitting", 3 * refits, console=Console(stderr=True)) if progress else work
    sample = Sample.of(data.filled, refitter.usable, refitter.halves)
    own = sources_on(model, data.filled, sample.rows)
    refitted = [sources_on(fit, data.filled, sample.rows) for fit in shown]
    rounds = list(zip(refitted[0::3], refitted[1::3], strict=True))
    residual = residual_checks(model, own, sample)
    rivals = _rivals(model, own, sample, refitter)
    sources, groups = judge(
        own[:, :used], rounds, sample, dynamics, residual, _mixing(model), rivals
    )
    if used < k:
        sources += spare(own, rounds, sample, used)
    seeds = itertools.combinations([each[:, :used] for each in (own, *refitted[2::3])], 2)
    return {
        "refits": refits,
        "threshold": STABLE,
        "limits": dict(LIMITS),
        "sources": sources,
        "groups": groups,
        "seed_agreement": float(np.mean([mcc(*pair) for pair in seeds])),
        "dependence": _dependence(model, data, used),
        "linear_comparison": _linear_comparison(model, refitter),
    }


def _rivals(model: Model, own: np.ndarray, sample: Sample, refitter: Refitter) -> dict[str, Any]:
    """Each source's likeness to its version in other models that the rows support as well.

    One that ignores the rows' order counts if it has independent sources that are not Gaussian.
    Those are identifiable too, so where the two differ, one of them has been misled.
    """
    found = {}
    if "rival_agreement" in (summary := model.summary()):
        found["another model of the search fits as well"] = np.array(summary["rival_agreement"])
    if type(model) is Flow and model.density.looks_back:
        changes = {"dynamics": "none", "prior": "auto"}
        unordered = refitter.refit(model, WHOLE, 0, changes=changes)
        seen = unordered.summary()
        if seen["adequate"] and "gaussian_sources" not in seen:
            other = sources_on(unordered, refitter.data.filled, sample.rows)
            found["a fit that ignores the rows' order describes them too"] = likeness(own, other)
    return found


def _mixing(model: Model) -> Mixing:
    if model.summary().get("surface") == "chart":
        return "chart"
    if isinstance(model, Flow) and is_linear(model):
        return "linear"
    if isinstance(model, OCTFlow):
        return "orthogonal"
    noiseless = isinstance(model, Flow) and not model.reduces
    return "failed" if noiseless and "misfit" in model.summary() else "other"


def _require_same_labelling(fitted: bool, given: bool) -> None:
    require(
        given or not fitted,
        "This model was fitted with labels, and its refits need them too. In Python, give them "
        "again: ica.stability(X, condition=labels), or ica.save(FOLDER, X, condition=labels).",
    )
    require(fitted or not given, "This model was fitted without labels. Leave out the condition.")


def _dependence(model: Model, data: DataModule, used: int) -> dict[str, Any] | None:
    rows = thinned(data.rows["test"], _MOST_TESTED_ROWS)
    if len(rows) < _FEWEST_TESTED_ROWS or used < 2:
        return None
    labels = data.observations.condition
    sources = sources_on(model, data.filled, rows)[:, :used]
    sources = given_labels(sources, None if labels is None else labels[rows])
    test = dependence(sources[:, :_MOST_TESTED_SOURCES])
    pair = [f"s{i + 1}" for i in test.pair]
    return {"rows": len(rows), "p_value": test.p_value, "pair": pair, "strength": test.strength}


def _linear_comparison(model: Model, refitter: Refitter) -> dict[str, Any]:
    """The gain over a linear model, for a flow whose own solver did not measure it."""
    summary = model.summary()
    rows = refitter.data.rows["test"]
    if not isinstance(model, Flow) or "gain_over_linear" in summary or not summary["normalised"]:
        return {}
    # Models that set redundant columns aside in different ways have densities in different units.
    if len(rows) < STRETCHES or len(model.scaling.scale) < len(model.scaling.shift):
        return {}
    settings = Flow("learned", n_components=len(model.order), max_depth=0)
    linear = refitter.refit(settings, WHOLE, 0, limited=False)
    assert isinstance(linear, Flow)
    if not model.held_out:  # A model that an earlier release saved has never seen the test rows.
        score_test_rows(model, refitter.data)
    found = clear_gain(np.subtract(model.held_out, linear.held_out))
    return found | {"nonlinearity_helped": summary["depth"] > 0 and found["nonlinearity_helped"]}
