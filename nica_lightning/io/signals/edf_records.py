"""An EDF or BDF file as a header and data records, of which edfio opens a few at a time.

A record holds some seconds of every signal in turn. In EDF+, the signals called `EDF Annotations`
hold text: the record's own onset, then events. The format is at https://www.edfplus.info/specs/.
"""

import re
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.marks import is_trigger, volts_in

# The header has a fixed part, then each field of the signals for all of them in turn.
FIXED = 256
START, VARIANT, COUNT, SIGNALS = slice(168, 184), slice(192, 197), slice(236, 244), slice(252, 256)
LABELS, PHYSICAL_RANGES, DIGITAL_RANGES = (0, 16), (104, 120), (120, 136)
"""Where these fields start and end after the fixed part, in bytes for each signal."""
HIDDEN = "DF annotations"
"""edfio shows a signal of text as any other once its label ends like this, in lower case."""
_TIMED_TEXTS = re.compile(rb"([+-][\d.]+)(?:\x15([\d.]*))?\x14([^\x00]*)")


class Annotation(NamedTuple):
    onset: float
    duration: float
    texts: list[str]


class Records:
    """The layout that a `header` gives.

    Attributes:
        signals: edfio's account of each, those of text among them.
        places: The bytes that each signal has in a record, of `size` in all.
        channels: The indices of the signals that hold samples. The others are in `texts`.
    """

    def __init__(self, header: bytes) -> None:
        self.header = header
        self.is_bdf = header[:1] == b"\xff"
        self.blank = self.opened(np.zeros((0, 0), np.uint8))
        self.signals = self.blank.signals
        width = 3 if self.is_bdf else 2
        ends = [0, *accumulate(width * each.samples_per_data_record for each in self.signals)]
        self.places = [slice(start, end) for start, end in pairwise(ends)]
        self.size = ends[-1]
        self.texts = [j for j, each in enumerate(self.signals) if each.label[1:] == HIDDEN]
        self.channels = [j for j in range(len(self.signals)) if j not in self.texts]

    def field(self, place: tuple[int, int]) -> slice:
        """The bytes of the header that hold one of the signals' fields."""
        signals = len(self.header) // FIXED - 1
        return slice(FIXED + place[0] * signals, FIXED + place[1] * signals)

    def header_for(self, count: int) -> bytearray:
        header = bytearray(self.header)
        header[COUNT] = f"{count:<8}".encode()
        return header

    def opened(self, records: np.ndarray) -> Any:
        """edfio's object for a file of just these `(count, size)` bytes."""
        # edfio takes no zero bytes as padding, decimal commas, or integers such as `32767.0`.
        header = self.header_for(len(records)).replace(b"\0", b" ")
        labels = self.field(LABELS)
        ranges = self.field(PHYSICAL_RANGES)
        header[labels] = header[labels].replace(b"DF Annotations", HIDDEN.encode())
        header[ranges] = header[ranges].replace(b",", b".")
        for at in range(*self.field(DIGITAL_RANGES).indices(len(header))[:2], 8):
            header[at : at + 8] = header[at : at + 8].partition(b".")[0].ljust(8)
        read = extra("edfio").read_bdf if self.is_bdf else extra("edfio").read_edf
        return read(bytes(header) + records.tobytes(), header_encoding="latin-1")

    def load(self, path: Path, first: int, end: int) -> np.ndarray:
        """The `(count, size)` bytes of a file's records from `first` up to `end`."""
        offset = len(self.header) + first * self.size
        found = np.fromfile(path, np.uint8, (end - first) * self.size, offset=offset)
        return found.reshape(end - first, self.size)


def annotations_in(text: bytes) -> list[Annotation]:
    return [
        Annotation(float(onset), float(duration or 0), [*map(_decoded, texts.split(b"\x14"))])
        for onset, duration, texts in _TIMED_TEXTS.findall(text)
    ]


def step_of(signal: Any) -> float:
    """One digital step in the signal's unit. An empty range counts as 1, as in MNE."""
    physical = signal.physical_max - signal.physical_min
    return (physical or 1) / (signal.digital_max - signal.digital_min or 1)


def scale_of(signal: Any) -> float:
    """From the signal's unit to a stream's. A trigger's codes are no voltages, whatever it says."""
    is_code = is_trigger(signal.label.strip(), "")
    return 1.0 if is_code else volts_in(signal.physical_dimension) or 1.0


def physical(signal: Any) -> np.ndarray:
    step = step_of(signal)
    return signal.digital * step + (signal.physical_min - signal.digital_min * step)


def resampled(values: np.ndarray, have: int, want: int) -> np.ndarray:
    """From `have` samples in each record to `want`, without making up any value.

    A slower channel holds each of its values, and going back gives them again.
    """
    if have == want:
        return values
    at = np.arange(want) * have / want
    taken = np.ceil(at) if have > want else np.floor(at)
    return values.reshape(-1, have)[:, taken.astype(int)].ravel()


def _decoded(text: bytes) -> str:
    """The format asks for UTF-8, but older recorders write Latin-1."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")
