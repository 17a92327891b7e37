"""The surprise of normal rows, against which `nica score` judges new ones.

Held-out rows are too few to show a rare level well, and the finished model has seen them too. So
the levels are those of the training rows, moved by as much as held-out rows were more surprising
before that.
"""

import numpy as np
import torch

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.surprise import KINDS, levels_of, surprise
from nica_lightning.flow.gaps import pieces
from nica_lightning.models.gaps import refilled
from nica_lightning.observations import Data, in_even_runs

_MOST_ROWS, _MOST_CURVED_ROWS, _MOST_VALUES, _RUN_ROWS = 20_000, 5000, 2_000_000, 500
"""The first two fix the level of 1% to within 7% and 14% of its rate."""
_FEWEST_ROWS = 20
_MATCHED, _FEWEST_BEYOND = (0.5, 0.9, 0.95, 0.98, 0.99, 0.997), 5
"""The quantiles that are compared, as far as so many held-out rows lie beyond them."""


def note_optimism(flow: FittedFlow, data: Data) -> None:
    """By how much held-out rows are more surprising, before `flow` is fitted to them."""
    new = data.rows["test"]
    # A solver's flow has gone on to the validation rows, but a curved surface under it has not.
    if not flow.by_solver or flow.is_curved:
        new = np.union1d(data.rows["val"], new)
    if len(new) < _FEWEST_ROWS:
        return
    trained = _surprises(flow, data, data.rows["train"])
    optimism = {}
    for kind, nats in _surprises(flow, data, new).items():
        shares = np.array([q for q in _MATCHED if (1 - q) * len(nats) >= _FEWEST_BEYOND])
        if kind in trained:
            # A standard error lower, so that chance moves the levels little.
            lower = shares - np.sqrt(shares * (1 - shares) / len(nats))
            excess = np.quantile(nats, lower) - np.quantile(trained[kind], shares)
            optimism[kind] = torch.tensor(np.stack([shares, excess.clip(0)]))
    flow.kept.put("optimism", optimism)
    flow.kept.to(flow.device)


def calibrate(flow: FittedFlow, data: Data) -> None:
    """Once `flow` is final."""
    optimism = flow.kept.get("optimism")
    levels = {}
    for kind, nats in _surprises(flow, data, data.rows["train"]).items():
        if kind in optimism:
            shares, excess = optimism[kind].numpy()
            nats = nats + np.interp(nats, np.quantile(nats, shares), np.maximum.accumulate(excess))
        levels[kind] = levels_of(torch.from_numpy(nats))
    flow.kept.put("levels", levels)
    flow.kept.to(flow.device)


def _surprises(flow: FittedFlow, data: Data, rows: np.ndarray) -> dict[str, np.ndarray]:
    table = data.observations
    most = _MOST_CURVED_ROWS if flow.is_curved else _MOST_ROWS
    most = min(most, max(_MOST_VALUES // table.values.shape[1], _RUN_ROWS))
    rows = in_even_runs(rows, most, _RUN_ROWS)
    if np.isnan(table.values[rows]).any():
        table = refilled(flow, data, {"train": rows}).filled
    x = torch.tensor(table.values[rows], dtype=torch.float64)
    found = surprise(flow, x, pieces.follows(rows, table.breaks))
    surprises = {KINDS[0]: found.alone.numpy()}
    if len(following := found.nats[found.kind == 1]) >= _FEWEST_ROWS:
        surprises[KINDS[1]] = following.numpy()
    return surprises
