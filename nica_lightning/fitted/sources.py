"""Rows to sources and back, with their gaps, and without some of the sources."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.fitted.model import FittedModel
from nica_lightning.observations import Observations

Drop = Sequence[str | int] | str | int
"""Sources by name, as `s1`, by group, as `g1`, or by their column in `transform`, from 0."""

_NO_GROUPS = "Groups come from `nica stability` or `ica.stability(X)`, and none has been found"


def source_names(k: int) -> list[str]:
    return [f"s{i + 1}" for i in range(k)]


def is_linear(model: FittedModel) -> bool:
    return model.summary().get("depth") == 0


def indices(model: FittedModel, drop: Drop, groups: Mapping[str, list[str]]) -> list[int]:
    """The columns of the sources in `drop`."""
    given: list[Any] = []
    for name in [drop] if isinstance(drop, str | int | np.integer) else drop:
        if isinstance(name, str) and re.fullmatch(r"g\d+", name):
            choice = f"Choose from {', '.join(groups)}" if groups else _NO_GROUPS
            require(name in groups, f"There is no group '{name}'. {choice}.")
            given += groups[name]
        else:
            given.append(name)
    k = len(model.median)
    require(k > 0 or not given, "Dropping a source needs a finished run.")
    known: dict[Any, int] = {key: j for j, name in enumerate(source_names(k)) for key in (name, j)}
    for name in given:
        numbered = isinstance(name, int | np.integer) and not isinstance(name, bool)
        choice = f"Numbers run from 0 to {k - 1}" if numbered else f"Choose from s1 to s{k}"
        valid = (numbered or isinstance(name, str)) and name in known
        require(valid, f"There is no source '{name}'. {choice}.")
    return sorted({known[name] for name in given})


def unmixed(model: FittedModel, values: np.ndarray, columns: list[str]) -> np.ndarray:
    """The sources `(n, k)` of rows whose gaps have been `filled`, and NaN for an empty row."""
    return _on_whole_rows(model, model.to_sources, values, columns)


def mixed(model: FittedModel, sources: np.ndarray) -> np.ndarray:
    """The rows that have these sources."""
    values = _on_whole_rows(model, model.to_data, sources, source_names(sources.shape[1]))
    lost = np.isnan(values).any(tuple(range(1, values.ndim))) & ~np.isnan(sources).any(1)
    if lost.any():
        warn(f"{lost.sum():,} rows have no preimage under this model, and are left empty.")
    return values


def require_finite(values: np.ndarray, names: list[str]) -> None:
    for name in np.array(names)[np.isinf(values).any(0)]:
        raise NicaError(f"Column '{name}' has an infinite value. Mend it or leave it empty.")


def resting_level(model: FittedModel, rows: Observations, dropped: list[int]) -> Tensor:
    """Where `without` holds the dropped sources: at their median in the fitted rows.

    After a high-pass, a linear model unmixes the original. The median is then that of `rows`, so
    that no offset changes the result.
    """
    level = model.median[dropped]
    if not dropped or rows.recorded is rows.values or not is_linear(model):
        return level
    sources = unmixed(model, rows.recorded, rows.columns)
    return torch.tensor(np.nanmedian(sources[:, dropped], axis=0)).to(level)


def without(
    model: FittedModel, rows: Observations, dropped: list[int], level: Tensor
) -> np.ndarray:
    """`x − (g(s) − g(s with the dropped sources at their level))`, where `g` is `to_data`.

    After a high-pass, a linear model unmixes the original, so that a source's slow part goes too.
    A nonlinear model holds only for the filtered copy, and what it finds there is subtracted.
    """
    original = rows.recorded
    if not dropped or not len(original):
        return original.astype(np.float64)
    sources = unmixed(model, original if is_linear(model) else rows.values, rows.columns)

    def contribution(s: Tensor) -> Tensor:
        held = s.clone()
        held[:, dropped] = level.to(s)
        return model.to_data(s) - model.to_data(held)

    change = _on_whole_rows(model, contribution, sources, source_names(sources.shape[1]))
    lost = ~np.isfinite(change.reshape(len(change), -1)).all(1)
    change[lost] = 0
    if (lost := lost & ~np.isnan(sources).all(1)).any():
        warn(f"{lost.sum():,} rows have no preimage, and are left as they were.")
    return np.subtract(original, change, out=change)


def _on_whole_rows(
    model: FittedModel, function: Callable[[Tensor], Tensor], values: np.ndarray, names: list[str]
) -> np.ndarray:
    if values.ndim > 2:
        return model.in_chunks(function, values)
    require_finite(values, names)

    def with_gaps(rows: Tensor) -> Tensor:
        result = function(rows.nan_to_num())
        result[rows.isnan().any(1)] = torch.nan
        return result

    return model.in_chunks(with_gaps, values)
