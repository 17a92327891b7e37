"""The end of a flow's fit: learning to fill gaps, and filling those of its own rows again."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.gaps import RESIDUALS, ROWS, Filler
from nica_lightning.flow.gaps import estimation, pieces
from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.observations import Data, Observations, usable

_JUDGING_ROWS = 1000
"""Complete rows, of which a tenth are test rows."""


@dataclass
class _Refilled:
    """A data set with other draws in its gaps."""

    observations: Observations
    filled: Observations
    rows: dict[str, np.ndarray]
    late_rows: np.ndarray
    gaussian: RowGaussian | None
    codes: dict[int, list[float]]
    lends_test_rows: bool


def learn_to_fill(flow: FittedFlow, data: Data) -> None:
    """Give `flow` the Gaussians that a `Filler` needs."""
    values = data.observations.values
    breaks = data.observations.breaks
    rows = estimation.in_runs(np.union1d(usable(data), data.late_rows), values.shape[1])
    flow.kept.put(ROWS, vars(data.gaussian or pieces.gaussian_of(values, rows, breaks)))
    if (filler := Filler(flow)).is_curved:
        x = torch.tensor(values[rows], dtype=torch.float64)
        follows = pieces.follows(rows, breaks)
        residuals = x - filler.projected(filler.fill(x, follows) if x.isnan().any() else x)
        flow.kept.put(RESIDUALS, vars(estimation.fitted(residuals, follows)))
    flow.kept.to(flow.device)


def refilled(flow: FittedFlow, data: Data, rows: dict[str, np.ndarray]) -> Data:
    """These `rows` of `data`, with draws from `flow` in their gaps."""
    if data.gaussian is None:
        return data
    learn_to_fill(flow, data)
    table = data.observations
    draw = partial(Filler(flow).fill, random=torch.Generator().manual_seed(1))
    every = np.sort(np.concatenate(list(rows.values())))
    return _with(data, rows, pieces.filled(table.values, every, table.breaks, draw))


def judged(flow: FittedFlow, data: Data) -> Data:
    """The rows that judge `flow`: the complete ones if they suffice, since draws mislead."""
    if data.gaussian is None:
        return data
    complete = ~np.isnan(data.observations.values).any(axis=1)
    rows = {part: index[complete[index]] for part, index in data.rows.items()}
    if sum(map(len, rows.values())) >= _JUDGING_ROWS or len(data.late_rows):
        return _with(data, rows, data.filled.values)
    return refilled(flow, data, data.rows)


def with_late_rows(data: Data) -> dict[str, np.ndarray]:
    return data.rows | {"train": np.union1d(data.rows["train"], data.late_rows)}


def redrawn_cells(flow: FittedFlow, data: Data) -> torch.Tensor:
    """Draws from `flow` for all gaps, which a checkpoint can hold."""
    values = refilled(flow, data, data.rows).filled.values
    return torch.from_numpy(values[np.isnan(data.observations.values)])


def with_cells(data: Data, cells: torch.Tensor | None) -> Data:
    """`data` with `redrawn_cells` in its gaps."""
    if cells is None:
        return data
    values = data.observations.values.astype(np.float64)
    values[np.isnan(values)] = cells.cpu().numpy()
    return _with(data, data.rows, values)


def _with(data: Data, rows: dict[str, np.ndarray], values: np.ndarray) -> Data:
    table = data.observations
    filled = replace(table, values=values)
    return _Refilled(
        table, filled, rows, data.late_rows, data.gaussian, data.codes, data.lends_test_rows
    )
