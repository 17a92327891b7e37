"""From all the channels of a recording to the rows that a model is fitted to, or applied to."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from nica_lightning.data.codes import as_gaps
from nica_lightning.data.files import match_columns, read_table
from nica_lightning.data.files.sheet import Options, listed
from nica_lightning.data.signals import marks
from nica_lightning.data.signals.channels import Channels, Recording
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.observations import Observations


def rows_to_fit(
    channels: Channels,
    columns: Any = None,
    exclude: Any = None,
    part: slice = slice(None),
    **options: Any,
) -> Recording:
    """The chosen channels, by default all that `marks` does not rule out, over the samples `part`.

    The other arguments are those of `read_table`.
    """
    table = channels.table.iloc[part]
    require(len(table) > 0, f"{channels.name} has only {len(channels.table):,} samples to skip.")
    try:
        rows = read_table(table.reset_index(drop=True), columns, exclude, **options)
    except NicaError as error:
        raise NicaError(str(error).replace("The table", channels.name)) from None
    if columns is None and (skipped := marks.channels_to_skip(channels, rows.columns)):
        rows = match_columns(rows, [name for name in rows.columns if name not in skipped])
    found = _recording(rows, channels, part)
    if found.marked_bad is not None:
        count, names = int(found.marked_bad.sum()), marks.marked_bad(channels.raw)[1]
        require(count < len(table), f"All of {channels.name} is marked {listed(names)}.")
        warn(
            f"{channels.name}: {count:,} samples ({count / (found.rate or 1):.1f} s) are marked "
            f"{listed(names)}, and are left out of the fit. They still get sources."
        )
    return found


def rows_to_apply(channels: Channels, columns: Sequence[str], na_values: Any = None) -> Recording:
    """The channels that a model was fitted to, over all samples."""
    rows = match_columns(
        Observations(channels.table.to_numpy(), list(channels.table.columns)), columns
    )
    if codes := Options(na_values=na_values).codes:
        rows.values = as_gaps(rows.values, dict.fromkeys(range(len(columns)), codes))
    if channels.raw is not None and (bad := [n for n in columns if n in channels.raw.info["bads"]]):
        warn(
            f"{channels.name} marks {listed(bad)} as bad, but the model was fitted with them, so "
            "they enter every source. Fit this recording itself, or interpolate them."
        )
    return _recording(rows, channels, slice(None))


def as_recording(rows: Observations, rate: float | None) -> Recording:
    """`rows`, sampled at `rate`."""
    given = {each.name: getattr(rows, each.name) for each in fields(rows)}
    return Recording(**given | {"rate": rate})


def _recording(rows: Observations, channels: Channels, part: slice) -> Recording:
    found = as_recording(rows, channels.rate)
    found.labels = channels.table.index[part] if channels.rate else None
    if channels.raw is not None:
        bad = marks.marked_bad(channels.raw)[0][part]
        found.marked_bad = bad if bad.any() else None
        found.places = marks.places(channels.raw, found.columns)
    return found
