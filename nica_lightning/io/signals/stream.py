"""A recording of any length, whose samples are read or computed a piece at a time."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nica_lightning._support.errors import muted, require
from nica_lightning.io.signals.channels import positions

Read = Callable[[slice], np.ndarray]
"""From a span of rows to their values `(n, m)`, which the caller must not change."""

MOST_VALUES = 500_000_000
"""Of a recording that is held whole: two hours of 64 channels at 1 kHz, and 4 GB for each copy."""
PIECE_VALUES = 4_000_000
"""32 MB: enough that a library's cost for each call is small, and a dozen copies do no harm."""
_FLOAT32_ROUNDING = 1e-6
"""By this share of itself, a trigger code may be off after a file has held it as a scaled float."""


class Extent(NamedTuple):
    """Each channel's least and greatest value, NaN if it has a gap, and whether all are whole."""

    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray


class Epoching(NamedTuple):
    """The epochs' `numbers`, the `samples` of each, and the time of its `first`, in seconds.

    `epochs` are MNE's own, if they came from those.
    """

    numbers: np.ndarray
    samples: int
    first: float = 0.0
    epochs: Any = None


@dataclass
class Stream:
    """Every channel of a recording. Voltages are in volts, and sound is from −1 to 1.

    Attributes:
        name: What to call it in a message.
        names: Those of the channels.
        length: The number of rows. Each holds one sample of every channel.
        rate: Rows a second, if that is known.
        read: Gives the values of some rows.
        raw: An MNE `Raw` with its events and its channels' facts. Its clock ignores pauses.
        pauses: For each row that follows a break, the seconds that were lost; 0 if unknown.
        units: Those of the channels that are no voltages, where the file gives them.
        rates: Each channel's own rate, if they differ. `read` resamples to `rate`.
        at_rate: Gives the recording for a model of the channels at some places, if `rates` differ.
        particulars: In words, what the file holds that no other format would keep.
        path: The file that has these channels, and serves as the model for one of its format.
        parts: The other files that it is read from.
        layout: Where the file has its samples, in the terms of its format's own module.
        original: The recording as it was read, if the channels at `changed` have new values.
        epoching: How it is divided, if it is epochs laid end to end.
    """

    name: str
    names: list[str]
    length: int
    rate: float | None
    read: Read
    raw: Any = None
    pauses: dict[int, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    rates: dict[str, float] = field(default_factory=dict)
    at_rate: Callable[[list[int]], "Stream"] | None = None
    particulars: list[str] = field(default_factory=list)
    path: Path | None = None
    parts: list[Path] = field(default_factory=list)
    layout: Any = None
    original: "Stream | None" = None
    changed: list[int] = field(default_factory=list)
    epoching: Epoching | None = None

    def __post_init__(self) -> None:
        require(self.length > 0, f"{self.name} holds no samples.")

    @classmethod
    def of(cls, name: str, names: list[str], values: np.ndarray, rate: float | None) -> Self:
        """From `(n, m)` values that are in memory."""
        return cls(name, names, len(values), rate, lambda span: np.asarray(values[span], float))

    def in_epochs(self, epoching: Epoching) -> Self:
        starts = range(epoching.samples, self.length, epoching.samples)
        return replace(self, epoching=epoching, pauses=dict.fromkeys(starts, 0.0))

    @property
    def table(self) -> pd.DataFrame:
        """All rows at once."""
        check_length(self.name, self.length, len(self.names))
        return self.frame(slice(0, self.length))

    def frame(self, span: slice) -> pd.DataFrame:
        index = self.times(np.arange(span.start, span.stop))
        return pd.DataFrame(self.read(span), index, self.names, copy=False)

    def times(self, rows: np.ndarray) -> pd.Index | None:
        """The seconds from the first sample to each of `rows`, with the pauses between.

        For epochs: each row's epoch, and its time in that.
        """
        if not self.rate:
            return None
        if self.epoching is not None:
            epoch, sample = np.divmod(rows, self.epoching.samples)
            time = (sample + round(self.epoching.first * self.rate, 6)) / self.rate
            levels = [self.epoching.numbers[epoch], time]
            return pd.MultiIndex.from_arrays(levels, names=["epoch", "time"])
        breaks = sorted(self.pauses)
        lost = np.cumsum([0, *(self.pauses[row] for row in breaks)])
        lost_before = lost[np.searchsorted(breaks, rows, side="right")]
        return pd.Index((rows + lost_before * self.rate) / self.rate, name="time")

    def pieces(self, multiple: int = 1) -> Iterator[slice]:
        """Spans that cover all rows, each starting at a `multiple`."""
        step = max(PIECE_VALUES // len(self.names) // multiple, 1) * multiple
        for start in range(0, self.length, step):
            yield slice(start, min(start + step, self.length))

    @cached_property
    def extent(self) -> Extent:
        lows = []
        highs = []
        wholes = []
        for span in self.pieces():
            values = self.read(span)
            lows.append(values.min(0))
            highs.append(values.max(0))
            wholes.append([_is_whole(channel) for channel in values.T])
        return Extent(np.min(lows, 0), np.max(highs, 0), np.all(wholes, 0))

    def at_rate_of(self, columns: list[str]) -> "Stream":
        """With rows at the rate of the fastest of a model's `columns`."""
        return self if self.at_rate is None else self.at_rate(positions(self.names, columns))

    def with_values(self, columns: list[str], values: np.ndarray) -> Self:
        """A copy with the `(n, m)` values in the place of a model's `columns`."""
        return self.with_computed(columns, values.__getitem__)

    def with_computed(self, columns: list[str], compute: Read, keep_codes: bool = False) -> Self:
        """As `with_values`. With `keep_codes`, a gap keeps what stood for it, such as −9999."""
        changed = positions(self.names, columns)

        def read(span: slice) -> np.ndarray:
            values = np.array(self.read(span), order="K")
            new = compute(span)
            if keep_codes and (gaps := np.isnan(new)).any():
                new = np.where(gaps, values[:, changed], new)
            values[:, changed] = new
            return values

        return replace(self, read=read, original=self, changed=changed)

    def with_channels(self, names: list[str], read: Read) -> "Stream":
        """Other channels, such as sources, on the same clock and with the same events."""
        parts = [*self.parts, *([self.path] if self.path else [])]
        other = Stream(self.name, names, self.length, self.rate, read, self.raw, self.pauses)
        return replace(other, parts=parts, epoching=self.epoching)

    def piecewise(self, compute: Read, fewest_rows: int = 1) -> Read:
        """`compute` for any span, though it is only called on fixed pieces of bounded length.

        So a value does not depend on who asks for it. A piece gives its warnings only once.
        """
        step = max(PIECE_VALUES // len(self.names), fewest_rows)
        seen: set[int] = set()

        @lru_cache(maxsize=2)  # A span may lie across two pieces, and the next start in the first.
        def piece(start: int) -> np.ndarray:
            with muted() if start in seen else nullcontext():
                seen.add(start)
                return compute(slice(start, min(start + step, self.length)))

        def read(span: slice) -> np.ndarray:
            starts = range(span.start // step * step, span.stop, step)
            cuts = [piece(at)[max(span.start - at, 0) : span.stop - at] for at in starts]
            return np.concatenate(cuts)

        return read


def check_length(name: str, samples: int, channels: int) -> None:
    """Refuse to hold a recording whole if it is past the limit."""
    require(
        samples * channels <= MOST_VALUES,
        f"{name} has {samples:,} samples of {channels:,} channels, past the limit of "
        f"{MOST_VALUES:,} values in memory. The command line works in pieces on EDF, BDF, FIF, "
        "BrainVision, WAV and FLAC files. Or cut it into parts.",
    )


def _is_whole(values: np.ndarray) -> bool:
    def holds(some: np.ndarray) -> bool:
        return bool((np.abs(some - np.rint(some)) <= _FLOAT32_ROUNDING * np.abs(some)).all())

    return holds(values[:1]) and holds(values)  # One sample rules out most channels.
