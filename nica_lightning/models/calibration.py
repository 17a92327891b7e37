"""The surprise of normal rows, against which `nica score` judges new ones.

Held-out rows are too few to show a rare level well, and the finished model has seen them too. So
the levels are those of the training rows, moved by as much as held-out rows were more surprising
before that.
"""

import numpy as np
import torch
from torch import Tensor

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.surprise import KINDS, levels_of, surprise
from nica_lightning.flow.gaps import pieces
from nica_lightning.models.gaps import refilled
from nica_lightning.observations import Data

_MOST_ROWS, _MOST_CURVED_ROWS, _MOST_VALUES, _RUN_ROWS = 20_000, 5000, 2_000_000, 500
"""The first two fix the level of 1% to within 7% and 14% of its rate."""
_FEWEST_ROWS = 20
_MATCHED = (0.5, 0.95)
"""The quantiles that show the held-out rows' shift and stretch. A higher one would be noisy."""


def note_optimism(flow: FittedFlow, data: Data) -> None:
    """Before `flow` is fitted to the test rows."""
    trained = _surprises(flow, data, data.rows["train"])
    # Only the test rows are new to a solver's model, which has gone on to the validation rows.
    new = data.rows["test"] if flow.by_solver else np.union1d(data.rows["val"], data.rows["test"])
    if len(new) >= _FEWEST_ROWS:
        held_out = _surprises(flow, data, new)
        quantiles = torch.tensor(_MATCHED, dtype=torch.float64)
        both = {}
        for kind in sorted(held_out.keys() & trained.keys()):
            # A standard error lower, so that chance moves the levels little.
            lower = quantiles - (quantiles * (1 - quantiles) / len(held_out[kind])).sqrt()
            pair = trained[kind].quantile(quantiles), held_out[kind].quantile(lower)
            both[kind] = torch.stack(pair)
        flow.kept.put("optimism", both)
        flow.kept.to(flow.device)


def calibrate(flow: FittedFlow, data: Data) -> None:
    """Once `flow` is final."""
    optimism = flow.kept.get("optimism")
    levels = {}
    for kind, nats in _surprises(flow, data, data.rows["train"]).items():
        if kind in optimism:
            (middle, high), (new_middle, new_high) = optimism[kind]
            shift = (new_middle - middle).clamp_min(0)
            stretch = ((new_high - middle - shift) / (high - middle)).nan_to_num(1, 1).clamp_min(1)
            nats = nats + shift + (stretch - 1) * (nats - nats.median()).clamp_min(0)
        levels[kind] = levels_of(nats)
    flow.kept.put("levels", levels)
    flow.kept.to(flow.device)


def _surprises(flow: FittedFlow, data: Data, rows: np.ndarray) -> dict[str, Tensor]:
    table = data.observations
    most = _MOST_ROWS if flow.surface is None or flow.surface.exact else _MOST_CURVED_ROWS
    most = min(most, max(_MOST_VALUES // table.values.shape[1], _RUN_ROWS))
    rows = rows[np.arange(len(rows)) // _RUN_ROWS % -(-len(rows) // most) == 0]
    if np.isnan(table.values[rows]).any():
        table = refilled(flow, data, {"train": rows}).filled
    x = torch.tensor(table.values[rows], dtype=torch.float64)
    found = surprise(flow, x, pieces.follows(rows, table.breaks))
    following = found.nats[found.kind == 1]
    return {KINDS[0]: found.alone} | (
        {KINDS[1]: following} if len(following) >= _FEWEST_ROWS else {}
    )
