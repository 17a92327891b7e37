"""Readers and writers by suffix, and what to say when a library fails."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.signals import brainvision, edf, edf_writing, eeglab, gdf, matlab, raw, sound
from nica_lightning.io.signals.channels import Channels
from nica_lightning.io.signals.epochs import from_array, from_epochs, is_epoch_array, is_epochs
from nica_lightning.io.signals.losses import warn_of_losses
from nica_lightning.io.signals.stream import Stream
from nica_lightning.io.tables.sheet import listed
from nica_lightning.io.tables.writer import WRITERS, write_pieces, write_table

Write = Callable[[Stream, Path], None]


class Format(NamedTuple):
    """`rewrite` is for a recording of this same format, and `write` for any other.

    `holds` names what `write` keeps, in the terms of `losses.py`, and `gaps` if it can hold NaN.
    """

    name: str
    read: Callable[..., Stream]
    rewrite: Write | None = None
    write: Write | None = None
    holds: tuple[str, ...] = ()


_EVENTS = ("events", "breaks")
_EDF = Format(
    "EDF",
    edf.read_edf,
    edf_writing.rewrite_edf,
    edf_writing.write_edf,
    (*_EVENTS, "start", "units", "patient"),
)
_FIF = Format(
    "FIF",
    raw.read_fif,
    raw.rewrite_fif,
    raw.write_fif,
    (*_EVENTS, "start", "places", "bads", "projectors", "kinds", "patient", "gaps", "epochs"),
)
_EEGLAB = Format(
    "EEGLAB",
    eeglab.read_eeglab,
    eeglab.rewrite_eeglab,
    eeglab.write_eeglab,
    (*_EVENTS, "places", "gaps"),
)
_BRAINVISION = Format(
    "BrainVision",
    brainvision.read_brainvision,
    brainvision.rewrite_brainvision,
    brainvision.write_brainvision,
    (*_EVENTS, "start", "units"),
)
_MATLAB = Format(
    "MATLAB", matlab.read_matlab, matlab.rewrite_matlab, matlab.write_matlab, ("gaps",)
)
_WAV = Format("WAV", sound.read_sound, sound.rewrite_sound, sound.write_sound)
FORMATS = {
    ".edf": _EDF,
    ".bdf": _EDF._replace(name="BDF"),
    **dict.fromkeys((".fif", ".fif.gz"), _FIF),
    ".set": _EEGLAB,
    ".vhdr": _BRAINVISION,
    ".mat": _MATLAB,
    ".wav": _WAV,
    ".flac": _WAV._replace(name="FLAC"),
    **dict.fromkeys((".aiff", ".aif", ".aifc"), _WAV._replace(name="AIFF")),
    # These are only read. No library writes the first four, and the others would lose sound.
    ".gdf": Format("GDF", gdf.read_gdf),
    ".snirf": Format("SNIRF", partial(raw.read_with, "read_raw_snirf")),
    ".cnt": Format("Neuroscan CNT", partial(raw.read_with, "read_raw_cnt")),
    **dict.fromkeys((".con", ".sqd"), Format("KIT", partial(raw.read_with, "read_raw_kit"))),
    **dict.fromkeys((".ogg", ".oga", ".opus"), Format("Ogg", sound.read_sound)),
    ".mp3": Format("MP3", sound.read_sound),
}
_WRITTEN = (*WRITERS, *(suffix for suffix, kind in FORMATS.items() if kind.write))
_HEADERS = {".fdt": ".set", ".eeg": ".vhdr", ".vmrk": ".vhdr"}
"""For each file that is only a part of a recording, the one to open."""
_LOWER_CASE = (".set", ".vhdr")
"""MNE opens these under no other spelling."""
# Of MNE's warnings, the first are no concern of a user's, and the last means a cut-off FIF file.
_NEEDLESS = re.compile(
    r"naming conventions|non-voltage units|'boundary' events|expanding outside the data range"
    r"|epoch has multiple events"
)
_CUT_OFF = "Invalid tag with only"


def is_raw(source: Any) -> bool:
    """Whether `source` is MNE's `Raw` or `Epochs`. If MNE was never imported, it cannot be."""
    mne = sys.modules.get("mne")
    return mne is not None and isinstance(source, mne.io.BaseRaw | mne.BaseEpochs)


def holds_signals(source: Any) -> bool:
    """Whether `read_channels` takes `source`."""
    named = isinstance(source, str | os.PathLike)
    return (
        is_raw(source)
        or is_epoch_array(source)
        or (named and suffix_of(source) in (*FORMATS, *_HEADERS))
    )


def writes_sound(path: str) -> bool:
    return suffix_of(path) in FORMATS and FORMATS[suffix_of(path)].write is sound.write_sound


def read_channels(source: Any, variable: str | None = None, rate: float | None = None) -> Stream:
    """A signal file, a `Raw` or epochs. `variable` and `rate` are for those that need them."""
    if is_epoch_array(source):
        found = from_array(source)
    elif is_raw(source):
        found = from_epochs(source) if is_epochs(source) else raw.from_raw(source)
    else:
        found = _read(Path(source).expanduser(), variable)
    found.rate = found.rate or rate
    return found


def is_writable(path: str) -> bool:
    return suffix_of(path) in _WRITTEN


def require_writable(path: str) -> None:
    """Refuse a name that gives no format, before any work is done."""
    require(
        is_writable(path),
        f"Cannot write {Path(path).name}: end its name in {', '.join(_WRITTEN)}.",
    )
    require(
        not _is_miscased(path),
        f"MNE could not open {Path(path).name} again. End its name in {suffix_of(path)}.",
    )


def write_channels(channels: Channels | Stream, path: str | Path) -> None:
    """Write a signal file or a table, by suffix. A failure leaves the old files whole."""
    path, suffix = Path(path).expanduser(), suffix_of(path)
    require_writable(str(path))
    if suffix in FORMATS:
        kind = FORMATS[suffix]
        stream = channels if isinstance(channels, Stream) else as_stream(channels, kind.name)
        _write_recording(stream, path, kind)
    elif isinstance(channels, Stream):
        write_pieces(map(channels.frame, channels.pieces()), channels.length, path)
        holds = ("names", "pauses", "breaks", "epochs") if channels.rate else ("names",)
        warn_of_losses(channels, "a table", () if suffix == ".npy" else holds)
    else:
        typed = suffix not in (".csv", ".tsv")
        write_table(channels.table if suffix == ".npy" else channels.as_given(typed), path)


def as_stream(channels: Channels, kind: str) -> Stream:
    """A table's columns of numbers, for a file of the format `kind`."""
    table = channels.table
    if texts := [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]:
        warn(
            f"{kind} holds no text, so the column(s) {listed(list(map(str, texts)))} are left out."
        )
        table = table.drop(columns=texts)
    values = table.to_numpy(float, na_value=np.nan)
    return Stream.of(channels.name, list(map(str, table)), values, channels.rate)


def _write_recording(stream: Stream, path: Path, kind: Format) -> None:
    is_own = stream.path is not None and FORMATS[suffix_of(stream.path)].name == kind.name
    write = kind.rewrite if is_own else kind.write
    assert write is not None
    require(
        bool(stream.rate) or kind is _MATLAB,
        f"{kind.name} needs a sampling rate, and these rows have none. Write a table such as .csv, "
        "or fit with --data.rate HZ.",
    )
    if not ("gaps" in kind.holds or (is_own and kind is _BRAINVISION)):
        require(
            bool(np.isfinite([stream.extent.low, stream.extent.high]).all()),
            f"{kind.name} cannot hold the gaps in these rows. Write .fif, .mat or a table such as "
            ".csv.",
        )
    suffix = suffix_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A format may have several files that name each other, so they are written under their own
    # names in a folder beside the target.
    with TemporaryDirectory(".partial", ".", path.parent) as folder:
        draft = Path(folder, path.name[: -len(suffix)] + suffix)
        advice = "" if kind is _FIF else " A .fif file holds any recording."
        failure = f"Cannot write {path.name} as {kind.name}"
        with _explained(f"{path.name} ({kind.name})", failure, advice):
            write(stream, draft)
        parts = {
            part: path.with_name(part.name) for part in Path(folder).iterdir() if part != draft
        }
        _require_free(stream, path, sorted(parts.values()))
        for part, target in (parts | {draft: path}).items():
            part.replace(target)
    if not is_own:
        more = edf_writing.also_kept(stream) if write is edf_writing.write_edf else ()
        names = () if write is sound.write_sound else ("names",)
        warn_of_losses(stream, kind.name, kind.holds + more + names)


def _require_free(stream: Stream, path: Path, parts: list[Path]) -> None:
    """Refuse to write `path` and its other `parts` over a file that is not theirs."""
    inputs = [file.resolve() for file in (stream.path, *stream.parts) if file]
    for target in (*parts, path):
        require(
            target.resolve() not in inputs,
            f"Writing {path.name} would overwrite the input's {target.name}. Rename it.",
        )
    for target in parts:
        require(
            not target.exists() or _is_part(target, path),
            f"Writing {path.name} would overwrite {target.name}, which belongs to no such file. "
            "Choose another name.",
        )


def suffix_of(path: Any) -> str:
    name = Path(path).name.lower()
    return ".fif.gz" if name.endswith(".fif.gz") else Path(name).suffix


def _is_miscased(path: str | Path) -> bool:
    return suffix_of(path) in _LOWER_CASE and Path(path).suffix not in _LOWER_CASE


def _is_part(part: Path, main: Path) -> bool:
    """Whether `part` goes with an existing file `main`. A BrainVision header names its parts."""
    if not main.is_file():
        return False
    return main.suffix != ".vhdr" or f"={part.name}".encode() in main.read_bytes()


def _read(path: Path, variable: str | None) -> Stream:
    suffix = suffix_of(path)
    require(path.is_file(), f"There is no file {path}. Check the path.")
    if suffix in _HEADERS:
        kind = FORMATS[_HEADERS[suffix]].name
        header = path.with_suffix(_HEADERS[suffix])
        raise NicaError(
            f"{path.name} is one part of a recording in {kind}'s format. Give {header}."
        )
    kind, read = FORMATS[suffix][:2]
    advice = " Is it one whole recording in that format?"
    if _is_miscased(path):
        advice = f" End its name in {suffix}, in lower case."
    explained = _explained(f"{path.name} ({kind})", f"Cannot read {path.name} as {kind}", advice)
    found = explained(read)(path, variable) if suffix == ".mat" else explained(read)(path)
    return replace(found, path=path, read=explained(found.read))  # Samples are read later.


@contextmanager
def _explained(subject: str, failure: str, advice: str = "") -> Iterator[None]:
    """Pass a library's errors and warnings on as our own, under the file's name and format."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            yield
        if any(_CUT_OFF in str(each.message) for each in caught):
            raise EOFError("it ends in the middle of a block")
    except NicaError:
        raise
    except Exception as error:  # A damaged file can make a reader raise anything.
        if isinstance(error, OSError) and error.strerror:  # Such as a full disk.
            is_missing = isinstance(error, FileNotFoundError) and error.filename
            cause = f"there is no {Path(error.filename).name}" if is_missing else error.strerror
            raise NicaError(f"{failure}: {cause}.") from error
        cause = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
        raise NicaError(f"{failure}: {cause}.{advice}") from error
    for each in caught:
        if _NEEDLESS.search(text := " ".join(str(each.message).split())):
            continue
        if issubclass(each.category, RuntimeWarning):
            warn(f"{subject}: {text}")
        else:
            warnings.warn(each.message, stacklevel=1)
