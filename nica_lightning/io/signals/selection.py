"""From all the channels of a recording to the rows that a model is fitted to, or applied to."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, muted, require, warn
from nica_lightning.io.codes import as_gaps
from nica_lightning.io.signals import events, marks
from nica_lightning.io.signals.channels import Recording
from nica_lightning.io.signals.stream import Stream, check_length
from nica_lightning.io.tables import match_columns, read_table
from nica_lightning.io.tables.limits import check_size
from nica_lightning.io.tables.sheet import Options, listed
from nica_lightning.observations import Observations

_GLANCE = 100
"""Rows that are enough to see which channels the options choose."""


def rows_to_fit(
    stream: Stream,
    columns: Any = None,
    exclude: Any = None,
    part: slice = slice(None),
    needed: Sequence[str] = (),
    **options: Any,
) -> Recording:
    """The chosen channels, by default all that `marks` does not rule out, over the samples `part`.

    It rules out none that is `needed`. The other arguments are those of `read_table`.
    """

    def chosen(stream: Stream, span: slice) -> Observations:
        table = pd.DataFrame(stream.read(span), columns=stream.names, copy=False)
        try:
            rows = read_table(table, columns, exclude, signals=needed, **options)
        except NicaError as error:
            raise NicaError(str(error).replace("The table", stream.name)) from None
        if columns is not None:
            return rows
        skipped = marks.channels_to_skip(stream, rows.columns, list(needed))
        return match_columns(rows, [name for name in rows.columns if name not in skipped])

    if stream.rates:
        with muted():
            stream = stream.at_rate_of(
                chosen(stream, slice(0, min(_GLANCE, stream.length))).columns
            )
    span = slice(*part.indices(stream.length)[:2])
    require(span.stop > span.start, f"{stream.name} has only {stream.length:,} samples to skip.")
    check_size(stream.name, span.stop - span.start, len(stream.names))
    found = _recording(chosen(stream, span), stream, [span])
    if found.marked_bad is not None:
        count = int(found.marked_bad.sum())
        names = events.marked_bad(stream.raw, np.arange(span.start, span.stop))[1]
        require(count < len(found.values), f"All of {stream.name} is marked {listed(names)}.")
        warn(
            f"{stream.name}: {count:,} samples ({count / (found.rate or 1):.1f} s) are marked "
            f"{listed(names)}, and are left out of the fit. They still get sources."
        )
    if len(found.breaks) and stream.epoching is None:
        warn(
            f"{stream.name} has {len(found.breaks):,} pause(s) or join(s), the first after "
            f"{span.start + found.breaks[0]:,} samples. Nothing is filtered across one."
        )
    if stream.raw is not None:
        found.places = marks.places(stream.raw, found.columns)
        kinds = marks.kinds_of(stream)
        found.one_unit = len({(kinds.get(n), stream.units.get(n)) for n in found.columns}) == 1
        found.one_unit &= kinds.get(found.columns[0]) != "misc"
    return found


def rows_to_apply(
    stream: Stream, columns: Sequence[str], na_values: Any = None, spans: Sequence[slice] = ()
) -> Recording:
    """The channels that a model was fitted to, over the rising `spans`, or else all samples."""
    if not spans:
        check_length(stream.name, stream.length, len(stream.names))
        spans = [slice(0, stream.length)]
    rows = match_columns(Observations(read_spans(stream, spans), stream.names), columns)
    if codes := Options(na_values=na_values).codes:
        rows.values = as_gaps(rows.values, dict.fromkeys(range(len(columns)), codes))
    if stream.raw is not None and (bad := [n for n in columns if n in stream.raw.info["bads"]]):
        warn(
            f"{stream.name} marks {listed(bad)} as bad, but the model was fitted with them, so "
            "they enter every source. Fit this recording itself, or interpolate them."
        )
    return _recording(rows, stream, spans)


def read_spans(stream: Stream, spans: Sequence[slice]) -> np.ndarray:
    parts = [stream.read(span) for span in spans]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def as_recording(rows: Observations, rate: float | None) -> Recording:
    """`rows`, sampled at `rate`."""
    given: dict[str, Any] = {each.name: getattr(rows, each.name) for each in fields(rows)}
    given["rate"] = rate
    return Recording(**given)


def _recording(rows: Observations, stream: Stream, spans: Sequence[slice]) -> Recording:
    """`rows` are those of `spans`. The seam between two spans is a break too."""
    at = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    found = as_recording(rows, stream.rate)
    found.labels = stream.times(at)
    found.breaks = np.flatnonzero((np.diff(at) > 1) | np.isin(at[1:], list(stream.pauses))) + 1
    bad = events.marked_bad(stream.raw, at)[0]
    found.marked_bad = bad if bad.any() else None
    return found
