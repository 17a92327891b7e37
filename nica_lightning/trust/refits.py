"""Fitting a model again, from new starts, on each half of its rows or on all of them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nica_lightning._support.errors import NicaError, muted, require
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.base import DataModule
from nica_lightning.data.conditions import by_label
from nica_lightning.data.splits import contiguous_split
from nica_lightning.models.base import Model
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow
from nica_lightning.observations import Observations, usable
from nica_lightning.training.fit import fit

FEWEST_ROWS = 40
FIRST, SECOND, WHOLE = "the first half", "the second half", "all rows"
_SPARE_ROWS = 1000
"""A smaller half cannot spare test rows, so a solver, which stops by itself, is given all."""
_CONTINUED_STEPS = 0.3
"""The share of an OCT flow's steps that follow its ramp, which a continued fit has no need of."""


class _Part(InMemory):
    """Rows of data that has been fitted, whose split is ours and not the data's own."""

    lends_test_rows = True


class Refitter:
    """Fits models to parts of `data`.

    Args:
        seed: Chooses the starts of all refits.
        scattered: Draw the halves at random. Half of a rig's scan is only half of its box.
        options: Arguments for Lightning's `Trainer`.

    Attributes:
        usable: The rows that can be fitted, in time order.
        halves: `(2, n)`: the rows of each half. With labels, each has half of those of each label.
    """

    def __init__(
        self, data: DataModule, seed: int, scattered: bool = False, **options: Any
    ) -> None:
        data.prepare_data()
        data.setup()
        rows = usable(data)
        require(
            len(rows) >= FEWEST_ROWS,
            f"Comparing two halves needs at least {FEWEST_ROWS} usable rows, not {len(rows)}.",
        )
        condition = data.observations.condition
        order = np.random.default_rng(seed).permutation(rows) if scattered else rows
        strata = _with_coverage(data.observations, rows)
        halves = [each[: len(each) // 2 * 2].reshape(2, -1) for each in by_label(order, strata)]
        self.usable = rows
        self.halves = np.sort(np.hstack(halves))
        first, second = self.halves
        self.data = data
        self.seed = seed
        self.options = options
        self.splits = {
            FIRST: contiguous_split(first, data.holdout, condition, data.filled.values),
            SECOND: contiguous_split(second, data.holdout, condition, data.filled.values),
            WHOLE: data.rows,
        }

    def round(self, model: Model, attempt: int) -> Iterator[Model]:
        """Fits to the first half, the second half and all rows, none of which knows of `model`'s.

        A flow with a solver goes on from the first half to all rows, in a fraction of a fit's time.
        """
        yield (first := self.refit(model, FIRST, attempt))
        yield self.refit(model, SECOND, attempt)
        continues = isinstance(model, Flow) and not model.automatic_optimization
        yield self.refit(model, WHOLE, attempt, earlier=first if continues else None)

    def refit(
        self,
        model: Model,
        part: str,
        attempt: int,
        limited: bool = True,
        earlier: Model | None = None,
        changes: dict[str, Any] | None = None,
    ) -> Model:
        """A new model with `model`'s settings, fitted to `part` from `earlier` or a new start.

        Unless `limited`, it trains to its own end, whatever the Trainer's limits. `changes` take
        the place of some settings.
        """
        # Hashed, so that no refit shares the start of a run that was given the same small seed.
        entropy = np.random.SeedSequence([self.seed, attempt, list(self.splits).index(part)])
        start = int(entropy.generate_state(1)[0])
        settings = _settings(model) | (changes or {})
        if earlier is not None and isinstance(model, OCTFlow):
            settings["steps"] = math.ceil(_CONTINUED_STEPS * model.steps)
        with seeded(start), drawing():
            fresh = type(model)(**settings)
        fresh.make_optimizer = model.make_optimizer
        fresh.make_scheduler = model.make_scheduler
        split = self.splits[part]
        if (
            part != WHOLE
            and self.halves.shape[1] < _SPARE_ROWS
            and not fresh.automatic_optimization
        ):
            split = contiguous_split(np.sort(np.concatenate([*split.values()])), holdout=False)
        observations = replace(self.data.observations, split=split)
        data = _Part(observations, self.data.batch_size, na_values=[])
        data.lends_test_rows = self.data.lends_test_rows
        data.batch_per_device = self.data.batch_per_device
        placement = {k: v for k, v in self.options.items() if k in ("accelerator", "devices")}
        try:
            with muted():  # The first fit has said it all.
                options = self.options if limited else placement
                fit(fresh, data, seed=start, init_from=earlier, more_to_come=True, **options)
        except NicaError as error:
            raise NicaError(f"The refit on {part} failed. {error}") from error
        return fresh


def _with_coverage(data: Observations, rows: np.ndarray) -> np.ndarray | None:
    """Labels that also part the rows by the columns that start late or end early.

    Each half then has values of its own in those, and is not fitted to draws alone.
    """
    if data.are_images:
        return data.condition
    present = ~np.isnan(data.values)
    counts = np.stack([present[half].sum(axis=0) for half in np.array_split(rows, 2)])
    uneven = 2 * counts.min(axis=0) < counts.max(axis=0)
    if not uneven.any():
        return data.condition
    labels = 0 if data.condition is None else data.condition
    return labels * (uneven.sum() + 1) + present[:, uneven].sum(axis=1)


def _settings(model: Model) -> dict[str, Any]:
    """The model's arguments, less the freedoms that it has tried and turned down.

    Much of a search's time goes into what it then refuses. So a flow that ignores the rows' order
    is refitted without it, and one of at most one block no deeper, and with the Laplace prior if
    it chose that. Deeper flows keep those freedoms, since a search may need them on its way.
    """
    settings = dict(model.arguments)
    if type(model) is Flow and model.built and model.searches:
        if model.dynamics in (None, "auto"):
            settings["dynamics"] = "auto" if model.density.looks_back else "none"
        if model.depth_in_use <= 1:
            settings["max_depth"] = model.depth_in_use
            settings["layer"] = model.layer if model.depth_in_use else None
            if model.prior == "auto" and model.summary()["prior"] == "laplace":
                settings["prior"] = "laplace"
    if isinstance(settings.get("n_components"), str | float):  # Sources are compared one to one.
        settings["n_components"] = len(model.order)
    return settings
