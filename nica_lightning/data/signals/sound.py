"""WAV and FLAC, through soundfile."""

import re
from pathlib import Path

import numpy as np

from nica_lightning.data.signals.channels import Channels, check_length, extra, unnamed
from nica_lightning.errors import require, warn

# What a program writes as the length of the samples when it streams them, and cannot know it.
_STREAMED = 0x7FFFF000
_FLAC_CHANNELS = 8
_FAINTEST = 2.0**-12
"""A fainter peak, as of an EEG in volts, would use under half of FLAC's 24 bits."""


def read_sound(path: Path) -> Channels:
    with extra("soundfile").SoundFile(path) as file:
        check_length(path.name, file.frames, file.channels)
        # libsndfile reads what there is of a cut-off WAV, and only logs the header's claim.
        claim = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if claim and int(claim[2]) < int(claim[1]) < _STREAMED:
            raise EOFError(f"it has {claim[2]} of the {claim[1]} bytes that its header promises")
        return Channels(path.name, unnamed(file.read(always_2d=True)), float(file.samplerate))


def write_sound(channels: Channels, path: Path) -> None:
    """A WAV file gets 32-bit floats, and a FLAC file 24-bit integers."""
    values, rate, flac = channels.table.to_numpy(float), channels.rate or 0, path.suffix == ".flac"
    require(rate == round(rate), f"A sound file's rate is a whole number, not {rate} Hz.")
    require(
        not flac or values.shape[1] <= _FLAC_CHANNELS,
        f"FLAC holds {_FLAC_CHANNELS} channels, not {values.shape[1]}. Write .wav.",
    )
    peak = np.abs(values).max()
    if flac and peak and not _FAINTEST <= peak <= 1:
        warn(f"FLAC runs from -1 to 1, so the channels were divided by their peak, {peak:.4g}.")
        values = values / peak
    elif peak > 1:
        warn(f"The sound peaks at {peak:.4g}. The file holds that, but a player clips it at 1.")
    extra("soundfile").write(path, values, round(rate), "PCM_24" if flac else "FLOAT")
