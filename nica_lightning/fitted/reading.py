"""New data, read as a run's own was."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning import registry
from nica_lightning._support.errors import muted, require
from nica_lightning._support.paths import short_names
from nica_lightning.fitted.profile import Profile
from nica_lightning.io.images.input import ImageInput, read_for_model
from nica_lightning.io.inputs import Input
from nica_lightning.io.prices.input import PriceInput
from nica_lightning.io.several import joined
from nica_lightning.io.signals import Channels, Recording, Stream, holds_signals, is_raw
from nica_lightning.io.signals.stream import Read
from nica_lightning.io.table_input import TableInput
from nica_lightning.observations import Observations, has_gaps

EXCERPT_VALUES = 8_000_000
"""What is judged of a long recording: two minutes of 64 channels at 1 kHz, with dozens of blinks.
Comparing it with a reference takes a dozen copies, of 64 MB each."""
_STRETCHES = 8
"""The excerpt's: enough to follow a recording that changes, and each long beside a blink."""
_INPUTS: dict[str, Any] = {
    "table": TableInput,
    "stocks": PriceInput,
    **dict.fromkeys(("images", "celeba", "blobs"), ImageInput),
    **dict.fromkeys(("synthetic", "geometric"), Input),
}
"""What reads for each of the package's own datamodules, without the import of Lightning."""


@dataclass
class Whole:
    """An input with all its `channels`, which images lack, and the `rows` that the model takes.

    Of a long recording, `rows` are an excerpt: those in `spans`.
    """

    channels: Channels | Stream | None
    rows: Observations
    spans: list[slice]


class Reader:
    """For a model that was fitted to the `columns` of the datamodule `spec`, in rows of `shape`."""

    def __init__(
        self,
        spec: dict[str, Any] | None,
        columns: list[str],
        shape: list[int],
        profile: Profile | None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.spec = spec
        self.columns = columns
        self.shape = shape
        self.profile = profile
        self.options = options or {}

    def with_options(self, options: dict[str, Any]) -> "Reader":
        """With these arguments of the datamodule changed."""
        return Reader(self.spec, self.columns, self.shape, self.profile, options)

    @property
    def takes_files(self) -> bool:
        """Whether a text is a path. To a plug-in, it may mean something else."""
        return self.spec is None or self.spec["class_path"] in _INPUTS

    def rows(self, data: Any) -> Observations:
        """The fitted columns of `data`, in their order."""
        if len(self.shape) > 1 and type(self._data).read_input is Input.read_input:
            return read_for_model(data, self.shape)
        if self._table and is_list(data):
            parts = [self.rows(each) for each in data]
            if all(isinstance(each, str | os.PathLike) for each in data):
                return joined(parts, short_names(data))
            return joined(parts, range(len(parts)), "recording")
        rows = self._data.read_input(unmasked(data), self.columns)
        return with_index(self._data.without_codes(rows), data)

    def is_recording(self, data: Any) -> bool:
        """Whether `data` is a recording, for a run on tables."""
        return holds_signals(data) and self._table is not None

    def whole(self, data: Any) -> Whole:
        """All that `data` holds. A recording's samples stay in its file, but for an excerpt."""
        table = self._table
        if table and holds_signals(data):
            stream = table.read_signals(data).at_rate_of(self.columns)
            spans = _excerpt(stream)
            return Whole(
                stream, table.filtered(table.read_spans(stream, self.columns, spans)), spans
            )
        rows = data if isinstance(data, Observations) else self.rows(data)
        if rows.are_images:
            return Whole(None, rows, [])
        if table and not isinstance(data, Observations):
            return Whole(table.read_whole(unmasked(data), rows), rows, [])
        frame = pd.DataFrame(rows.values, rows.labels, self.columns)
        return Whole(Channels("The table", frame, rows.rate), rows, [])

    def in_pieces(
        self, whole: Whole, function: Callable[[Observations], np.ndarray], filtered: bool = True
    ) -> Read:
        """`function` of a recording's rows, for any span. It may not need them `filtered`."""
        table = self._table
        stream = whole.channels
        assert table is not None and isinstance(stream, Stream)
        if len(whole.spans) == 1:  # The excerpt is all of it.
            return function(whole.rows).__getitem__
        reach = table.margin(stream)

        def piece(span: slice, margin: int = reach * filtered) -> np.ndarray:
            wider = slice(max(span.start - margin, 0), min(span.stop + margin, stream.length))
            with muted():  # The excerpt has given the warnings.
                rows = table.read_spans(stream, self.columns, [wider])
            inner = slice(span.start - wider.start, span.stop - wider.start)
            if margin < reach and has_gaps(rows.values):  # Only a filtered copy can be filled.
                return piece(span, reach)
            if not margin:
                return function(rows)
            values = table.filtered(rows).values[inner]
            breaks = rows.breaks[(rows.breaks > inner.start) & (rows.breaks < inner.stop)]
            part = Recording(values, self.columns, unfiltered=rows.values[inner])
            return function(replace(part, breaks=breaks - inner.start))

        return stream.piecewise(piece, fewest_rows=reach * filtered)

    def filtered(self, channel: np.ndarray, rows: Observations) -> np.ndarray:
        """One more `(n,)` channel of `rows`, filtered as they were."""
        if not self._table:
            return channel
        return self._table.filtered(replace(rows, values=channel[:, None])).values[:, 0]

    @cached_property
    def _data(self) -> Input:
        name, arguments = registry.split(self.spec) if self.spec else ("synthetic", {})
        kind = _INPUTS.get(name) or registry.resolve("datamodules", name)
        data: Input
        if kind.read_input is Input.read_input:  # It has no reader of its own.
            kind = Input if len(self.shape) > 1 else TableInput
            data = kind(**self._options_of(kind))
        else:
            if name in _INPUTS:
                known = signature(kind).parameters
                arguments = {key: value for key, value in arguments.items() if key in known}
            data = registry.construct("datamodules", name, kind, arguments | self._options_of(kind))
        data.codes = dict(self.profile.codes) if self.profile else {}
        if isinstance(data, TableInput) and self.profile:
            data.rate = data.rate or self.profile.rate  # For new rows that do not give theirs.
        return data

    def _options_of(self, kind: type) -> dict[str, Any]:
        """The `options` that a datamodule takes. Any other that the user has set is refused."""
        known = signature(kind).parameters
        if any(each.kind is each.VAR_KEYWORD for each in known.values()):
            return self.options
        for name, value in self.options.items():
            require(
                name in known or name == "path" or value is None,
                f"--data.{name} does not apply to this run's kind of data. Leave it out.",
            )
        return {name: value for name, value in self.options.items() if name in known}

    @property
    def _table(self) -> TableInput | None:
        return self._data if isinstance(self._data, TableInput) else None


def _excerpt(stream: Stream) -> list[slice]:
    """All rows, or stretches that are spread evenly from the first to the last."""
    most = EXCERPT_VALUES // len(stream.names)
    if stream.length <= most:
        return [slice(0, stream.length)]
    length = most // _STRETCHES
    starts = np.linspace(0, stream.length - length, _STRETCHES).astype(int).tolist()
    return [slice(start, start + length) for start in starts]


def is_list(data: Any) -> bool:
    """Whether `data` is several recordings, tables or files, and not the rows of one table."""
    if not isinstance(data, list | tuple) or not data:
        return False
    first = data[0]
    return is_raw(first) or isinstance(first, str | os.PathLike) or getattr(first, "ndim", 0) > 1


def unmasked(data: Any) -> Any:
    """A masked array with gaps in the place of its masked values; anything else as it is."""
    masked = isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data) and data.ndim == 2
    return data.astype(np.float64).filled(np.nan) if masked else data


def with_index(rows: Observations, given: Any) -> Observations:
    """Results line up with a caller's DataFrame, unless one of its columns labels the rows."""
    same_rows = isinstance(given, pd.DataFrame) and len(given) == len(rows.values)
    if same_rows and (rows.labels is None or given.index.nlevels > 1):
        rows.labels = given.index
    return rows
