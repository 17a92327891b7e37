"""A label for each row, such as a site or a regime: from what users write to numbers from 0."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from nica_lightning._support.errors import require, warn
from nica_lightning.io.tables.sheet import listed

FEWEST_ROWS = 20
"""With fewer, a label's scale is off by a sixth or more, and none of its rows can be held out."""
MOST_LABELS = 1000
"""Each label costs every source two parameters, and a fit's time grows faster than their number."""
_MOST_FRACTIONS = 50
"""Doses or speeds are set to a few levels. More distinct fractions than this were measured."""
_MISSING = {"", "nan", "n/a", "#n/a", "<na>", "null"}
"""Fewer words than mark a gap among numbers, since `NA`, `none` and `-` are likely labels."""
_REMEDY = "Give labels that many rows share, such as a site or a regime, or bin the values first."


def as_labels(condition: Any, rows: int) -> np.ndarray:
    """A caller's labels as objects, so that a label of −1 is not taken for the code of none."""
    labels = np.asarray(condition, dtype=object)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    _require_one_each(labels, rows)
    return labels


def coded(condition: Any, usable: np.ndarray, rows: int) -> tuple[np.ndarray | None, np.ndarray]:
    """Each of `rows` rows' label as a number from 0, and those of `usable` that have a label.

    Integers are codes already, with −1 for none. Labels are numbered as they first appear, so their
    spelling has no effect on a fit. If one label is all that is left, there are no codes.
    """
    given = np.asarray(condition)
    _require_one_each(given, rows)
    if given.dtype.kind == "i":
        given = np.where(given < 0, np.array(None), given)
    named = named_labels(given)
    labelled = usable[named.codes[usable] >= 0]
    require(
        len(labelled) > 1,
        f"{len(labelled)} of the rows to fit have a label. Fill the labels in, or fit without.",
    )
    codes, present = pd.factorize(named.codes[labelled])
    names = named.categories[present]
    counts = np.bincount(codes)
    _require_groups(names, len(labelled))
    if len(labelled) < len(usable):
        warn(
            f"{len(usable) - len(labelled):,} row(s) have no label, and are left out of the fit. "
            "They still get sources."
        )
    if alike := list(names[names.str.casefold().duplicated(keep=False)]):
        warn(
            f"The labels {listed(alike)} differ only in letter case, and are kept apart. "
            "If they mean the same, spell them alike."
        )
    rare = counts < FEWEST_ROWS
    if rare.any():
        warn(
            f"The label(s) {listed(list(names[rare]))} have under {FEWEST_ROWS} rows each, and are "
            f"pooled into one label of {counts[rare].sum():,} row(s)."
        )
        codes = pd.factorize(np.where(rare[codes], -1, codes))[0]
    if not codes.any():
        warn("All rows have the same label, which tells nothing. They are fitted without it.")
        return None, labelled
    numbered = np.full(rows, -1)
    numbered[labelled] = codes
    return numbered, labelled


def named_labels(labels: np.ndarray) -> pd.Categorical:
    """Labels as text, missing where a row has none. `3`, `3.0` and `" 3"` are one label."""
    require(
        all(map(pd.api.types.is_hashable, labels)),
        "Each row's label must be one text or number. Join several into one text.",
    )
    codes, values = pd.factorize(labels)
    distinct = pd.Categorical([_name(value) for value in values])
    return distinct.take(codes, allow_fill=True)


def by_label(rows: np.ndarray, condition: np.ndarray | None) -> list[np.ndarray]:
    """`rows` in one group for each code, each in its own order."""
    if condition is None:
        return [rows]
    return [group.to_numpy() for _, group in pd.Series(rows).groupby(condition[rows])]


def _name(value: Any) -> str | None:
    whole = isinstance(value, float | np.floating) and value.is_integer()
    name = normalize("NFKC", str(int(value) if whole else value)).strip()
    return None if name.casefold() in _MISSING else name


def _require_one_each(labels: np.ndarray, rows: int) -> None:
    found = f"shape {labels.shape}" if labels.ndim else f"the single value {labels.item()!r:.40}"
    require(
        labels.shape == (rows,),
        f"condition needs one label for each of the {rows:,} rows, not {found}. "
        "Give the whole column of labels, in the order of the rows.",
    )


def _require_groups(names: pd.Index, rows: int) -> None:
    fractions = int((pd.to_numeric(names.to_numpy(), errors="coerce") % 1 > 0).sum())
    found = f"{len(names):,} distinct values in {rows:,} rows, such as {names[0]!r}"
    require(
        fractions <= _MOST_FRACTIONS and 2 * len(names) <= max(rows, 2),
        f"The condition looks continuous, or like a name for each row: it has {found}. {_REMEDY}",
    )
    require(
        len(names) <= MOST_LABELS,
        f"The condition has {found}, and the limit is {MOST_LABELS:,} labels. {_REMEDY}",
    )
