"""What every fit checks of itself, so that its summary and its theory line can be believed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.metrics import adequacy, evidence
from nica_lightning.metrics.independence import (
    effective_rows,
    negentropy,
    normal_scores,
    standardised,
)
from nica_lightning.models.rows import scaled_rows
from nica_lightning.observations import Data, thinned, usable
from nica_lightning.search.optimisers.likelihood import outputs

MOST_ROWS, MOST_VALUES = 10_000, 2_000_000
"""Enough to see the dependence that a wrong fit leaves; and a bound on the time for wide tables."""
MOST_IMAGES = 2048
"""Each has to pass through the encoder."""
_RUN_ROWS = 500
"""Rows are taken in runs of neighbours, since innovations and spectra need their past."""
_FEWEST_ROWS = 30
_CHANCE_SHAPE, _CHANCE_SHAPE_BY_SOURCE = 5.0, 1.0
"""Rows times negentropy. ICA seeks out the least Gaussian directions, and reaches about the first
plus the second for each source in Gaussian rows."""
_LAGS = 8

Facts = dict[str, Any]


def in_runs(rows: np.ndarray, columns: int) -> np.ndarray:
    """As many of `rows` as are examined."""
    most = min(MOST_ROWS, max(MOST_VALUES // columns, _RUN_ROWS))
    if len(rows) <= most:
        return rows
    runs = rows[: len(rows) // _RUN_ROWS * _RUN_ROWS].reshape(-1, _RUN_ROWS)
    return thinned(runs, most // _RUN_ROWS).ravel()


@torch.no_grad()
def examine_flow(flow: FittedFlow, data: Data) -> Facts:
    """`misfit` and `gaussian_sources` for a flow, which has not been fitted to the test rows."""
    values = data.filled.values
    density = flow.density
    reduced = density.sources < len(flow.scaling.scale) or flow.surface is not None

    def sources(rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(flow.in_chunks(flow.encode, values, rows))

    def innovations(rows: np.ndarray, s: np.ndarray) -> np.ndarray:
        if density.dynamics is None:
            return s
        scaled = scaled_rows(flow, data, rows)
        scaled = scaled.with_values(torch.from_numpy(s).to(scaled.x))
        return outputs(density.dynamics_steps, scaled).nan_to_num().cpu().numpy()

    def residual(rows: np.ndarray) -> np.ndarray:
        x = values[rows].astype(float)
        left = (x - flow.in_chunks(partial(_rebuilt, flow), x)) / np.where(spread, spread, np.inf)
        return np.nan_to_num(left, posinf=0, neginf=0)

    test, every = (in_runs(rows, values.shape[1]) for rows in (data.rows["test"], usable(data)))
    spread = np.ptp(values[every], axis=0).astype(bool) * values[every].std(0, dtype=float)
    s = sources(every)
    parts = [(rows, s if rows is every else sources(rows)) for rows in testable([every, test])]
    residuals = [(own, residual(rows)) for rows, own in parts] if reduced else []
    found = misfit([innovations(rows, own) for rows, own in parts], reduced, residuals)
    # Edges show what moments miss, but the rows of slow Gaussian sources have edges by chance.
    if density.prior.has_limits and effective_rows(s).min() > len(s) / 2:
        return found
    bends = flow.depth_in_use and not reduced
    return found | gaussian_sources(s, values[every] if bends else None)


def _rebuilt(flow: FittedFlow, x: Tensor) -> Tensor:
    """The nearest rows on the surface, for which the flow on it need not be inverted."""
    return flow.unscaled(flow.scaled(x)) if flow.surface else flow.decode(flow.encode(x))


def testable(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Those `parts` that have enough rows for a test."""
    return [rows for rows in parts if len(rows) >= _FEWEST_ROWS]


def misfit(
    innovations: list[np.ndarray],
    blurred: bool,
    residuals: Sequence[tuple[np.ndarray, np.ndarray]] = (),
) -> Facts:
    """The summary's `adequate`, and the `misfit` in nats a source where that is false.

    Both lists have an entry for each `testable` part: the held-out rows, which show memorising, and
    all rows, which show a fault too faint for so few. `residuals` pairs a part's sources with its
    residual. With no such part, `adequate` is `None`.
    """
    if not innovations:
        return {"adequate": None}
    found = {"sources": 0.0, "residual": 0.0}
    for each in innovations:
        found["sources"] = found["sources"] or adequacy.among_sources(each, blurred)
    for sources, residual in residuals:
        found["residual"] = found["residual"] or adequacy.in_residual(sources, residual)
    failed = {name: nats for name, nats in found.items() if nats}
    return {"adequate": not failed} | ({"misfit": failed} if failed else {})


def gaussian_sources(sources: np.ndarray, columns: np.ndarray | None) -> Facts:
    """How many of the `(n, k)` sources could be Gaussian, and whether two of those are alike.

    A nonlinear model can bend Gaussian rows into any shape. Give its `columns`, so that some linear
    combination of their normal scores has to be non-Gaussian first.
    """
    gaussian = ~_is_shaped(sources)
    if columns is not None:
        scores = normal_scores(columns)
        nearest = scores @ np.linalg.lstsq(scores, standardised(sources), rcond=None)[0]
        gaussian |= not _is_shaped(nearest).any()
    if gaussian.sum() < 2:
        return {}
    return {
        "gaussian_sources": int(gaussian.sum()),
        "gaussians_alike": _alike(sources[:, gaussian]),
    }


def _is_shaped(sources: np.ndarray) -> np.ndarray:
    chance = _CHANCE_SHAPE + _CHANCE_SHAPE_BY_SOURCE * sources.shape[1]
    statistics = negentropy(sources) * len(sources)
    if (statistics > chance).any():
        statistics *= effective_rows(sources) / len(sources)
    return statistics > chance


def _alike(sources: np.ndarray) -> bool:
    """Whether some two have the same spectrum."""
    if len(sources) < _FEWEST_ROWS:
        return True
    histories = np.arange(_LAGS, len(sources))[:, None] - np.arange(_LAGS + 1)
    coefficients, covariances, _ = evidence.autoregression(sources, histories)
    return bool(np.triu(~evidence.spectra_differ(coefficients, covariances), 1).any())
