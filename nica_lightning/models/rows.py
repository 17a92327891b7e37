"""A data set's rows as a flow's solver takes them: scaled, and knowing their order and labels."""

import numpy as np
import torch

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.layers.rows import Rows
from nica_lightning.observations import Data
from nica_lightning.search.surfaces import preparation


def scaled_parts(flow: FittedFlow, data: Data) -> dict[str, Rows]:
    """The `train`, `val` and `test` rows."""
    return {part: scaled_rows(flow, data, index) for part, index in data.rows.items()}


def scaled_rows(flow: FittedFlow, data: Data, index: np.ndarray) -> Rows:
    """The rows with these numbers, on the flow's device."""
    values = data.filled.values
    # A place is skipped at each break, so that the rows on its two sides are no neighbours.
    skipped = np.searchsorted(data.observations.breaks, index, side="right")
    position = torch.tensor(index + skipped, device=flow.device)
    chunks = np.array_split(index, len(index) // flow.chunk_rows + 1)
    parts = (flow.scaling(torch.tensor(values[c], device=flow.device)) for c in chunks)
    x = torch.cat([part.to(flow.density.dtype) for part in parts])
    labels = data.observations.condition
    label = 0 * index if labels is None else labels[index]
    return Rows(x, position, torch.tensor(label, device=flow.device))


def some_rows(data: Data, rows: np.ndarray) -> torch.Tensor:
    """Enough of `rows` for their principal components, in the data's units on the CPU."""
    values = data.filled.values
    return torch.tensor(values[preparation.sample(rows, values.shape[1])], dtype=torch.float64)


@torch.no_grad()
def follow(flow: FittedFlow, data: Data) -> None:
    """Move the linear reductions, which no solver trains, to a continued fit's rows."""
    x = some_rows(data, np.union1d(data.rows["train"], data.rows["val"]))
    flow.scaling.follow(x)
    if flow.density.reduction is not None:
        scaled = flow.scaled(x)
        front = flow.density.front
        flow.density.reduction.follow(scaled if front is None else front.unmix(scaled)[0])
