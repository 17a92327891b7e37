"""The end of a flow's fit: learning to fill gaps, and filling those of its own rows again."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.gaps import RESIDUALS, ROWS, TRUST, Filler
from nica_lightning.flow.gaps import estimation, pieces
from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.observations import Data, Observations, usable

_TRIED_ROWS, _TRIED_VALUES, _HIDDEN_SHARE = 3000, 500_000, 0.1
_JUDGING_ROWS = 100
"""Complete ones, among the test rows and in each other part."""
_MISLEADING_SHARE = 0.1
"""Of the rows. Fewer with a poor draw pass for outliers, which the search is used to."""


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
    rows = estimation.sampled(values, np.union1d(usable(data), data.late_rows))
    flow.kept.put(ROWS, vars(data.gaussian or pieces.gaussian_of(values, rows, breaks)))
    if flow.is_curved:
        filler = Filler(flow)
        x = torch.tensor(values[rows], dtype=torch.float64)
        follows = pieces.follows(rows, breaks)
        residuals = x - filler.projected(filler.fill(x, follows) if x.isnan().any() else x)
        flow.kept.put(RESIDUALS, vars(estimation.fitted(residuals, follows)))
        flow.kept.put(TRUST, {"weights": _trust(Filler(flow), x, follows)})
    flow.kept.to(flow.device)


def _trust(filler: Filler, x: torch.Tensor, follows: torch.Tensor) -> torch.Tensor:
    """The blend of the two fills that comes closest to some hidden cells, for each column.

    An encoder that leans on one column can be lost without it, where a regression is not.
    """
    assert filler.gaussian is not None
    filler.trust = 1.0
    most = min(_TRIED_ROWS, _TRIED_VALUES // x.shape[1] + 1)
    x = x[:most]
    follows = follows[:most]
    hidden = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < _HIDDEN_SHARE
    gappy = x.masked_fill(hidden, torch.nan)
    flat = filler.gaussian.filled(gappy, follows)
    unit = filler.gaussian.unit
    wanted = (x - flat) / unit
    offered = ((filler.fill(gappy, follows) - flat) / unit).masked_fill(x.isnan(), 0)
    return ((wanted * offered).nansum(0) / offered.square().sum(0)).nan_to_num(1).clamp(0, 1)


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
    enough = all(len(rows[part]) >= min(_JUDGING_ROWS, len(data.rows[part])) for part in rows)
    if enough:
        return _with(data, rows, data.filled.values)
    return refilled(flow, data, data.rows)


def are_many(data: Data) -> bool:
    """Whether the draws in the searched rows could mislead a search."""
    if data.gaussian is None:
        return False
    return np.isnan(data.observations.values).any(axis=1)[usable(data)].mean() > _MISLEADING_SHARE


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
