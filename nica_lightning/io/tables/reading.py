"""A table of observations: which columns are signals, and which one labels the rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, warn
from nica_lightning.io.tables.clocks import counters, no_signals, timing
from nica_lightning.io.tables.dates import OFFSET, holds_dates, to_dates
from nica_lightning.io.tables.layout import is_sources_header
from nica_lightning.io.tables.sheet import Options, Sheet, as_list, listed
from nica_lightning.io.tables.source import read_sheet
from nica_lightning.observations import Observations, unnamed_columns

DATE_NAME = re.compile(r"<?(date|datum|fecha|datetime|timestamp)>?", re.IGNORECASE)
_MOST_SECONDS = 60.0
"""Rows that lie further apart are read by their dates, and a rate in Hz would tell nobody much."""
Names = Sequence[str] | str | None


def read_table(
    source: Any,
    columns: Names = None,
    exclude: Names = None,
    *,
    condition_optional: bool = False,
    signals: Collection[str] = (),
    **options: Any,
) -> Observations:
    """Read a file, DataFrame or array as (n, m) values, with NaN for gaps.

    The signals are `columns`, by default every column of numbers but clocks and counters, less
    `exclude`. Those in `signals` are never taken for clocks. A column of dates, or else a clock or
    text, labels the rows. If `condition_optional`, the source may lack the column `condition`. The
    other options are those of `Table`.
    """
    table = read_sheet(source, Options(**options))
    picked = _resolve(columns, table)
    left_out = _resolve(exclude, table)
    conditions = _condition(table, condition_optional)
    taken = {*picked, *left_out, *_undated(table, conditions)}
    clocks = _clocks(table, {*taken, *filter(None, _find(list(signals), table.names))})
    label = _find_label(table, taken, clocks)
    if clocks and not picked:
        warn(f"{no_signals(clocks)} To fit one, name it in --data.columns.")
    unused = {label, *clocks, *left_out, *conditions}
    rest = [name for name in picked or table.names if name not in unused]
    if not picked:
        if texts := [name for name in rest if name in table.texts]:
            warn(f"{table.name}: left out the text column(s) {listed(texts)}.")
        rest = [name for name in rest if name in table.numbers]
    if not rest:
        raise table.lacks("column of numbers left to use")
    if table.grid.names is None:  # so that matching by name and by position agree
        rest.sort(key=table.names.__getitem__)
    values = table.values(rest)
    empty = np.isnan(values).all(axis=0)  # with such a column, every row would have a gap
    if not picked and empty.any() and not empty.all():
        warn(f"{table.name}: left out the empty column(s) {listed(list(compress(rest, empty)))}.")
        values = values.compress(~empty, axis=1)
        rest = list(compress(rest, ~empty))
    cells = table.cells(conditions[0]) if conditions else None
    return _timed(Observations(values, rest, _labels(table, label), condition=cells), table, clocks)


def read_matching(
    source: Any, columns: Sequence[str], exclude: Names = None, **options: Any
) -> Observations:
    """Read the columns that a model was fitted on, whatever the source's other columns hold."""
    table = read_sheet(source, Options(**options))
    found = set(filter(None, _find(columns, table.names)))
    fitted = set(columns)
    unused = [name for name in _split(exclude, table.names) if name not in fitted]
    left_out = list(filter(None, _find(unused, table.names)))
    left_out += _undated(table, _condition(table, optional=True))
    # Where columns go by position, as many as the model has are all its own.
    clocks = _clocks(table, {*found, *left_out}) if len(table.numbers) > len(columns) else []
    label = _find_label(table, {*found, *left_out}, clocks)
    have = [n for n in table.names if n in table.numbers or n in found]
    have = [n for n in have if n != label and n not in clocks]
    picked = [have[j] for j in _positions(have, columns, table.name, len(left_out))]
    rows = Observations(table.values(picked), list(columns), _labels(table, label))
    return _timed(rows, table, clocks)


def match_columns(observations: Observations, columns: Sequence[str]) -> Observations:
    """Keep the given columns, in their order: by name, or by position where a side has none."""
    positions = _positions(list(observations.columns), columns, "The input")
    values = observations.values
    if positions != list(range(values.shape[1])):
        values = values[:, positions]
    return replace(observations, values=values, columns=list(columns))


def _positions(have: list[str], wanted: Sequence[str], name: str, spare: int = 0) -> list[int]:
    place = {column: j for j, column in enumerate(have)}
    uses = Counter(found := _find(wanted, place))
    unnamed = have == unnamed_columns(len(have))
    matches = zip(wanted, found, strict=True)
    missing = [n for n, match in matches if match is None or (match != n and uses[match] > 1)]
    if not missing:
        if unnamed and len(have) > len(wanted) + spare:
            warn(f"{name} has {len(have)} unnamed columns; the model uses {listed(wanted)}.")
        return [place[match] for match in found if match is not None]
    if len(have) == len(wanted):
        if unnamed:
            if not is_sources_header(list(wanted)):
                warn(f"{name} has no column names, so its columns are taken as {listed(wanted)}.")
            return list(range(len(have)))
        if all(re.fullmatch(r"x\d+", column) for column in wanted) and not any(found):
            warn(f"The model was fitted without column names, so {listed(have)} go by position.")
            return list(range(len(have)))
    if unnamed:
        raise NicaError(
            f"{name} has {len(have)} unnamed columns, but the model was fitted on {len(wanted)}: "
            f"{listed(wanted)}. Give those in that order, or add a header."
        )
    raise NicaError(
        f"{name} lacks the column(s) {listed(missing)}, which the model was fitted on. "
        f"It has {listed(have)}."
    )


def _find(wanted: Sequence[str], names: Collection[str]) -> list[str | None]:
    """Each name itself, or the only one that differs from it just in letter case and spaces."""
    alike: dict[tuple[str, ...], str | None] = {}
    for name in names if any(name not in names for name in wanted) else ():
        key = tuple(name.casefold().split())
        alike[key] = None if key in alike else name
    return [n if n in names else alike.get(tuple(n.casefold().split())) for n in wanted]


def _split(wanted: Names, names: Collection[str]) -> list[str]:
    return [wanted] if isinstance(wanted, str) and wanted in names else as_list(wanted)


def _resolve(wanted: Names, table: Sheet) -> list[str]:
    found = _find(names := _split(wanted, table.names), table.names)
    if missing := [name for name, match in zip(names, found, strict=True) if match is None]:
        raise table.lacks(f"column {listed(missing)}")
    return list(dict.fromkeys(filter(None, found)))


def _condition(table: Sheet, optional: bool) -> list[str]:
    """The column of the condition, in a list that is empty if there is none."""
    name = table.options.condition
    absent = name is None or (optional and not any(_find([name], table.names)))
    return [] if absent else _resolve([str(name)], table)


def _undated(table: Sheet, names: list[str]) -> list[str]:
    """Days may be the condition, and still label the rows."""
    return [name for name in names if not (name in table.texts and holds_dates(table.texts[name]))]


def _clocks(table: Sheet, taken: set[str]) -> list[str]:
    """The clocks and counters among the columns of numbers that are not `taken`."""
    if not table.numbers.keys() - {*taken, table.index}:
        return []
    names = [""] * table.grid.numbers.shape[1]
    for name in table.numbers:
        names[table.names[name]] = name
    found = [names[j] for j in counters(table.grid.numbers, names)]
    found = [name for name in found if name not in {*taken, table.index, *table.faults}]
    return found if table.numbers.keys() - {*found, table.index} else []


def _timed(rows: Observations, table: Sheet, clocks: list[str]) -> Observations:
    """`rows` with the rate and the pauses of the first even clock that has a unit."""
    times = {name: table.numbers[name] for name in clocks}
    if table.index in table.numbers:
        times[table.index] = table.numbers[table.index]
    if isinstance(rows.labels, pd.DatetimeIndex) and len(rows.labels):
        seconds = (rows.labels - rows.labels[0]).total_seconds().to_numpy()
        if seconds[-1] < _MOST_SECONDS * len(seconds):
            times = {"seconds": seconds} | times
    rate, breaks = timing(times)
    return replace(rows, rate=rate, breaks=breaks)


def _find_label(table: Sheet, taken: set[str], clocks: list[str]) -> str | None:
    """The first column of dates, else the source's own row names, else a clock, else text."""
    index = None if table.index in taken else table.index
    texts = [name for name in table.texts if name not in taken]
    dated = [name for name in texts if holds_dates(table.texts[name])]
    counted = [
        name
        for name, values in table.numbers.items()
        if name not in taken and DATE_NAME.fullmatch(name) and name != index
        if (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()
    ]
    label = next(filter(None, [*dated, *counted, index, *clocks, *texts]), None)
    if label in counted and label not in clocks:
        warn(f"{table.name}: column {label!r} labels the rows and is not used as a signal.")
    if index is not None and index != label:  # row names are never a signal
        del table.names[index]
    return label


def _labels(table: Sheet, label: str | None) -> pd.Index | None:
    if label is None:
        return None
    column = table.column(label)
    if label in table.numbers:
        if label.casefold() in ("date", "datum", "fecha"):
            with suppress(NicaError):  # years, say, are labels as they stand
                return to_dates(column, table.options.dayfirst, label).rename(label)
        whole = (column % 1 == 0).all() and column.abs().max() < 2**53
        return pd.Index(column.astype(np.int64) if whole else column, name=label)
    # Times with an offset stay as written: without it, an hour would repeat every autumn.
    has_offset = re.search(OFFSET, str(column.dropna().iloc[0]))
    if column.dtype.kind != "M" and holds_dates(column) and not has_offset:
        try:
            dates = to_dates(column, table.options.dayfirst, f"{table.name}, column {label!r}")
            return dates.rename(label if table.grid.names else "date")
        except NicaError as error:
            warn(f"{error} For now the row labels are kept as text.")
    return pd.Index(column, name=label)
