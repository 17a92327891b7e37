"""Several recordings or tables as one, with a break between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import require, warn
from nica_lightning.io.signals import Recording
from nica_lightning.io.tables import match_columns
from nica_lightning.io.tables.limits import check_size
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import Observations

_SAME_RATE = 1e-3
"""Clocks that were set to one rate differ by less than this share of it."""


def joined(
    parts: Sequence[Observations], names: Sequence[Any], level: str = "file"
) -> Observations:
    """The columns that all `parts` have. Each row's label starts with its part's name."""
    columns = _shared_columns(parts, names)
    parts = [match_columns(part, columns) for part in parts]
    counts = [len(part.values) for part in parts]
    check_size("The data", sum(counts), len(columns))
    rows = replace(
        next((part for part in parts if part.rate), parts[0]),
        values=np.concatenate([part.values for part in parts]),
        labels=named_rows([part.labels for part in parts], counts, names, level),
        breaks=joined_breaks([part.breaks for part in parts], counts),
        rate=_shared_rate(parts, names),
        one_unit=all(part.one_unit for part in parts),
    )
    if isinstance(rows, Recording):
        rows.places = {name: at for name, at in rows.places.items() if name in columns}
        if rows.unfiltered is not None:
            rows.unfiltered = np.concatenate([part.recorded for part in parts])
    if any(part.marked_bad is not None for part in parts):
        marks = [_or_else(part.marked_bad, False, part) for part in parts]
        rows.marked_bad = np.concatenate(marks)
    if any(part.condition is not None for part in parts):
        labels = [_or_else(part.condition, None, part).astype(object) for part in parts]
        rows.condition = np.concatenate(labels)
    return rows


def joined_breaks(breaks: Sequence[np.ndarray], counts: Sequence[int]) -> np.ndarray:
    """The `breaks` of parts of so many rows that are laid end to end, and one at each seam."""
    starts = np.cumsum([0, *counts[:-1]])
    moved = [np.append(0, own) + start for own, start in zip(breaks, starts, strict=True)]
    return np.concatenate(moved)[1:]


def named_rows(
    labels: Sequence[pd.Index | None], counts: Sequence[int], names: Sequence[Any], level: str
) -> pd.MultiIndex:
    """Each part's name beside its rows' own labels, or else their numbers from 1."""
    frames = [
        pd.DataFrame({"row": np.arange(count) + 1}) if own is None else own.to_frame(index=False)
        for own, count in zip(labels, counts, strict=True)
    ]
    table = pd.concat(frames, ignore_index=True)
    while level in table:
        level += "_name"
    table.insert(0, level, np.repeat(np.array(names), counts))
    return pd.MultiIndex.from_frame(table)


def _or_else(values: np.ndarray | None, default: Any, part: Observations) -> np.ndarray:
    return np.full(len(part.values), default) if values is None else values


def _shared_columns(parts: Sequence[Observations], names: Sequence[Any]) -> list[str]:
    folded = [{column.casefold() for column in part.columns} for part in parts]
    shared = folded[0]
    for name, own, part in zip(names, folded, parts, strict=True):
        require(
            len(shared & own) >= min(len(shared), 2),
            f"{name} has other columns than those before it: {listed(part.columns)}, and not "
            f"{listed([c for c in parts[0].columns if c.casefold() in shared])}.",
        )
        shared = shared & own
    every = dict.fromkeys(column for part in parts for column in part.columns)
    if lacking := [column for column in every if column.casefold() not in shared]:
        warn(f"Left {listed(lacking)} out of the fit, since not every recording can give them.")
    return [column for column in parts[0].columns if column.casefold() in shared]


def _shared_rate(parts: Sequence[Observations], names: Sequence[Any]) -> float | None:
    known = [(name, part.rate) for name, part in zip(names, parts, strict=True) if part.rate]
    for name, rate in known:
        require(
            abs(rate / known[0][1] - 1) < _SAME_RATE,
            f"{name} has a rate of {rate:g} Hz, and {known[0][0]} one of {known[0][1]:g} Hz. "
            "Resample them to one rate.",
        )
    return known[0][1] if known else None
