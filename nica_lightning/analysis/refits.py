"""Fitting a model again, from new starts, on each half of its rows or on all of them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nica_lightning.data.arrays import InMemory
from nica_lightning.data.base import DataModule, contiguous_split
from nica_lightning.data.conditions import by_label
from nica_lightning.errors import NicaError, muted, require
from nica_lightning.metrics.independence import standardised
from nica_lightning.models.base import Model
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow
from nica_lightning.observations import thinned
from nica_lightning.randomness import drawing, seeded
from nica_lightning.training.fit import fit

FEWEST_ROWS = 40
FIRST, SECOND, WHOLE = "the first half", "the second half", "all rows"
_SCORED_ROWS = 10_000
_CONTINUED_STEPS = 0.3
"""The share of an OCT flow's steps that follow its ramp, which a continued fit has no need of."""


class Refitter:
    """Fits models to parts of `data`, and gives every model's sources on the same rows.

    Args:
        seed: Chooses the starts of all refits.
        options: Arguments for Lightning's `Trainer`.

    Attributes:
        scored: `(2, n)`: the rows of each half on which models are compared, in time order.
            With labels, each half has half of the rows of each label.
    """

    def __init__(self, data: DataModule, seed: int, **options: Any) -> None:
        data.prepare_data()
        data.setup()
        rows = np.sort(np.concatenate(list(data.rows.values())))
        require(
            len(rows) >= FEWEST_ROWS,
            f"Comparing two halves needs at least {FEWEST_ROWS} complete rows, not {len(rows)}.",
        )
        condition = data.observations.condition
        halves = [each[: len(each) // 2 * 2].reshape(2, -1) for each in by_label(rows, condition)]
        first, second = np.sort(np.hstack(halves))
        self.scored = np.stack([thinned(half, _SCORED_ROWS) for half in (first, second)])
        self.data, self.seed, self.options = data, seed, options
        self.splits = {
            FIRST: contiguous_split(first, data.holdout, condition),
            SECOND: contiguous_split(second, data.holdout, condition),
            WHOLE: data.rows,
        }

    @property
    def columns(self) -> np.ndarray | None:
        """The scored rows of a table, `(2, n, m)`."""
        observations = self.data.observations
        return None if observations.are_images else observations.values[self.scored]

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
    ) -> Model:
        """A new model with `model`'s settings, fitted to `part` from `earlier` or a new start.

        Unless `limited`, it trains to its own end, whatever the Trainer's limits.
        """
        # Hashed, so that no refit shares the start of a run that was given the same small seed.
        entropy = np.random.SeedSequence([self.seed, attempt, list(self.splits).index(part)])
        start = int(entropy.generate_state(1)[0])
        settings = _settings(model)
        if earlier is not None and isinstance(model, OCTFlow):
            settings["steps"] = math.ceil(_CONTINUED_STEPS * model.steps)
        with seeded(start), drawing():
            fresh = type(model)(**settings)
        observations = replace(self.data.observations, split=self.splits[part])
        data = InMemory(observations, self.data.batch_size)
        placement = {k: v for k, v in self.options.items() if k in ("accelerator", "devices")}
        try:
            with muted():  # The first fit has said it all.
                options = self.options if limited else placement
                fit(fresh, data, seed=start, init_from=earlier, **options)
        except NicaError as error:
            raise NicaError(f"The refit on {part} failed. {error}") from error
        return fresh

    def sources(self, model: Model, rows: np.ndarray | None = None) -> np.ndarray:
        """`model`'s sources on `rows`; by default on `scored`, which gives `(2, n, k)`."""
        rows = self.scored if rows is None else rows
        sources = model.in_chunks(model.to_sources, self.data.observations.values, rows.ravel())
        # A row far outside a half may overflow that half's model; it then counts as disagreement.
        sources = np.nan_to_num(sources.astype(np.float64), posinf=0, neginf=0)
        return sources.reshape(*rows.shape, -1)

    def given_labels(self, sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The `(n, k)` sources of `rows`, standardised within each label if there are labels.

        Labels move all sources at once, so a model claims independence only within each.
        """
        condition, result = self.data.observations.condition, sources.copy()
        if condition is not None:
            for group in by_label(np.arange(len(rows)), condition[rows]):
                result[group] = standardised(sources[group])
        return result


def _settings(model: Model) -> dict[str, Any]:
    """The model's arguments, less the freedoms that it has tried and turned down.

    A flow that ignores the rows' order is refitted without it, and one of at most one block no
    deeper: much of a search's time goes into blocks that are then refused. Deeper flows keep the
    freedom, since a search may need a spare block on its way.
    """
    settings = dict(model.arguments)
    if type(model) is Flow and model.built and not model.density.looks_back:
        settings["dynamics"] = "none"
    if type(model) is Flow and model.built and model.searches and model.depth_in_use <= 1:
        settings["max_depth"] = model.depth_in_use
    if settings.get("n_components") == "auto":  # Sources are compared one to one.
        settings["n_components"] = len(model.order)
    return settings
