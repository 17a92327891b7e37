"""A recording's events in rows, and those among them that mark a break or a bad stretch."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from nica_lightning.io.signals.stream import Stream

JOIN = "EDGE boundary"
"""The annotation at which MNE stops and restarts its own filters."""
_JOINS = re.compile(r"((bad|edge)[ _])?boundary|edge|-99(\.0)?|new segment(/.*)?")
"""How MNE, EEGLAB and BrainVision mark the place where two pieces of a recording were joined."""
_OVER_HALF = 0.5 + 1e-6
"""EEGLAB puts a join halfway between two samples, and it belongs to the later one."""


class Event(NamedTuple):
    """`text` holds for `length` rows from `row`, on some `channels` or else on all."""

    row: int
    length: int
    text: str
    channels: tuple[str, ...] = ()

    @property
    def is_join(self) -> bool:
        return _JOINS.fullmatch(self._plain) is not None

    @property
    def is_bad(self) -> bool:
        return self._plain.startswith("bad") and not self.is_join

    @property
    def _plain(self) -> str:
        return self.text.lower().removeprefix("comment/")  # As BrainVision holds any text.


def events_of(raw: Any, first: float = -math.inf, last: float = math.inf) -> list[Event]:
    """The annotations of an MNE `Raw`, or of None, each at its nearest sample.

    Those that are over before the row `first`, or start after `last`, may be left out.
    """
    if raw is None:
        return []
    found = raw.annotations
    rate = raw.info["sfreq"]
    starts = (found.onset - raw.first_time) * rate
    lengths = np.nan_to_num(found.duration) * rate
    rows = np.floor(starts + _OVER_HALF).clip(min=0)
    near = np.flatnonzero((rows + lengths >= first) & (rows <= last))
    return [
        Event(int(rows[i]), round(lengths[i]), str(found.description[i]), tuple(found.ch_names[i]))
        for i in near
    ]


def joins(raw: Any) -> dict[int, float]:
    """The `Stream.pauses` that a `Raw`'s annotations give."""
    rows = (event.row for event in events_of(raw) if event.is_join)
    return {row: 0.0 for row in rows if 0 < row < raw.n_times}


def events_to_write(stream: Stream, join: str) -> list[Event]:
    """The events for a file of another format, which calls each break `join`."""
    events = [Event(row, 0, join) for row in stream.pauses]
    for event in events_of(stream.raw):
        if not (event.is_join and event.row in stream.pauses):
            row = min(event.row, stream.length - 1)
            channels = tuple(name for name in event.channels if name in stream.names)
            events.append(Event(row, min(event.length, stream.length - row), event.text, channels))
    return sorted(events, key=lambda event: event.row)


def marked_bad(raw: Any, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Which of the rising `rows` lie under a `BAD` annotation, and those annotations' names."""
    bad = np.zeros(len(rows), dtype=bool)
    names = []
    for event in events_of(raw, rows[0], rows[-1]):
        if event.is_bad:
            start, end = np.searchsorted(rows, [event.row, event.row + max(event.length, 1)])
            bad[start:end] = True
            names += [event.text] if end > start else []
    return bad, list(dict.fromkeys(names))
