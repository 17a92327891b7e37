"""What follows a flow's search: its test, and then its fit to all rows."""

from collections.abc import Iterator

import torch

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.flow.surfaces.projection import Projection
from nica_lightning.models.calibration import note_optimism
from nica_lightning.models.gaps import refilled, with_late_rows
from nica_lightning.models.rows import scaled_parts, some_rows
from nica_lightning.observations import Data, usable
from nica_lightning.search.base import Solver
from nica_lightning.search.stretches import by_stretch

_ROUNDS = 2
"""Of drawing the gaps from the model and fitting it to them, as in stochastic EM."""


def score_test_rows(flow: FittedFlow, data: Data) -> None:
    """Record the figures of the test rows, which `flow` must not have been fitted to."""
    note_optimism(flow, data)
    if flow.density.network.onto and len(data.rows["test"]):
        log_prob = flow.in_chunks(flow.log_prob, data.filled.values, data.rows["test"])
        flow.findings["test_log_likelihood"] = float(log_prob.mean())
        flow.held_out = by_stretch(torch.from_numpy(log_prob))


def finishing_rounds(flow: FittedFlow, solver: Solver, data: Data) -> Iterator[None]:
    """Fit to all rows. After each round, the caller gives `flow` the solver's new parts."""
    for _ in range(1 if data.gaussian is None else _ROUNDS):
        whole = refilled(flow, data, with_late_rows(data))
        follows = isinstance(flow.scaling, Projection) and isinstance(flow.surface, Plane)
        if follows:
            flow.scaling.cpu().follow(some_rows(whole, usable(whole)))
            flow.scaling.to(flow.device)
        if follows or whole is not data:
            solver.use_rows(scaled_parts(flow, whole))
        solver.finish()
        yield
