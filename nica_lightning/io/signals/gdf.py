"""GDF, read by MNE. It calls every channel EEG, so their units and rates come from the header."""

from pathlib import Path

import numpy as np

from nica_lightning.io.signals.events import events_of
from nica_lightning.io.signals.raw import read_with
from nica_lightning.io.signals.stream import Stream

# As in EDF, the header has a fixed part, then each field of the channels for all of them in turn.
_FIXED = 256
_UNITS, _SAMPLES = 96, 216
"""Where these fields start after the fixed part, in bytes for each channel."""
_CODES = 102
"""From version 2, a unit has a code."""
_VOLTS = (4256, 4274, 4275)
"""The codes of V, mV and µV, which MNE reads as volts. In version 1 it scales only `uV`."""
_NEW_SEGMENT = str(0x7FFE)
"""The code of the event "start of a new segment (after a break)"."""


def read_gdf(path: Path) -> Stream:
    found = read_with("read_raw_gdf", path, whole=True)  # In pieces, MNE's resampling has seams.
    m = len(found.names)
    with path.open("rb") as file:
        header = file.read(_FIXED * (m + 1))

    def field(start: int, kind: str) -> list:
        return np.frombuffer(header, kind, m, _FIXED + start * m).tolist()

    if header.startswith(b"GDF 1"):
        units = [unit.decode("latin-1").strip() for unit in field(_UNITS, "S8")]
    else:
        units = ["V" if code in _VOLTS else f"code {code}" for code in field(_CODES, "<u2")]
    named = zip(found.names, units, strict=True)
    found.units = {name: unit for name, unit in named if unit not in ("V", "uV")}
    starts = (event.row for event in events_of(found.raw) if event.text == _NEW_SEGMENT)
    found.pauses |= {row: 0.0 for row in starts if 0 < row < found.length}
    samples = field(_SAMPLES, "<u4")
    if len(set(samples)) > 1:
        rates = [(found.rate or 1) * count / max(samples) for count in samples]
        found.rates = dict(zip(found.names, rates, strict=True))
    return found
