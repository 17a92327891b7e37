"""Recordings: signal files and MNE's `Raw`, read and written by edfio, MNE, SciPy and soundfile."""

from nica_lightning.io.signals.channels import Channels, Recording
from nica_lightning.io.signals.formats import (
    holds_signals,
    is_raw,
    read_channels,
    require_writable,
    write_channels,
    writes_sound,
)
from nica_lightning.io.signals.stream import Stream

__all__ = [
    "Channels",
    "Recording",
    "Stream",
    "holds_signals",
    "is_raw",
    "read_channels",
    "require_writable",
    "write_channels",
    "writes_sound",
]
