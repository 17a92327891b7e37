"""Readers and writers by suffix, and what to say when a library fails."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nica_lightning.data.files import write_table
from nica_lightning.data.files.sheet import listed
from nica_lightning.data.files.writer import WRITERS
from nica_lightning.data.signals import matlab, raw, sound
from nica_lightning.data.signals.channels import Channels, seconds
from nica_lightning.errors import NicaError, require, warn


class Format(NamedTuple):
    name: str
    read: Callable[..., Channels]
    write: Callable[[Channels, Path], None]


FORMATS = {
    ".edf": Format("EDF", raw.read_edf, raw.write_edf),
    ".bdf": Format("BDF", raw.read_edf, raw.write_edf),
    ".fif": Format("FIF", raw.read_fif, raw.write_fif),
    ".fif.gz": Format("FIF", raw.read_fif, raw.write_fif),
    ".set": Format("EEGLAB", raw.read_eeglab, raw.write_eeglab),
    ".vhdr": Format("BrainVision", raw.read_brainvision, raw.write_brainvision),
    ".wav": Format("WAV", sound.read_sound, sound.write_sound),
    ".flac": Format("FLAC", sound.read_sound, sound.write_sound),
    ".mat": Format("MATLAB", matlab.read_matlab, matlab.write_matlab),
}
_HEADERS = {".fdt": ".set", ".eeg": ".vhdr", ".vmrk": ".vhdr"}
"""For each file that is only a part of a recording, the one to open."""
_LOWER_CASE = (".set", ".vhdr")
"""MNE opens these under no other spelling."""
# Of MNE's warnings, the first are no concern of a user's, and the last means a cut-off FIF file.
_NEEDLESS = re.compile(r"naming conventions|Converting to float32|non-voltage units")
_CUT_OFF = "Invalid tag with only"


def is_raw(source: Any) -> bool:
    """Whether `source` is an MNE `Raw`. If MNE was never imported, it cannot be."""
    mne = sys.modules.get("mne")
    return mne is not None and isinstance(source, mne.io.BaseRaw)


def holds_signals(source: Any) -> bool:
    """Whether `read_channels` takes `source`."""
    named = isinstance(source, str | os.PathLike)
    return is_raw(source) or (named and _suffix(source) in (*FORMATS, *_HEADERS))


def writes_sound(path: str) -> bool:
    return _suffix(path) in (".wav", ".flac")


def read_channels(source: Any, variable: str | None = None, rate: float | None = None) -> Channels:
    """A signal file or a `Raw`. `variable` and `rate` are for a .mat file, if it needs them."""
    found = raw.from_raw(source) if is_raw(source) else _read(Path(source).expanduser(), variable)
    found.rate = found.rate or rate
    if found.rate:
        found.table.index = seconds(len(found.table), found.rate)
    return found


def require_writable(path: str) -> None:
    """Refuse a name that gives no format, before any work is done."""
    require(
        _suffix(path) in (*WRITERS, *FORMATS),
        f"Cannot write {Path(path).name}: end its name in {', '.join((*WRITERS, *FORMATS))}.",
    )
    require(
        not _is_miscased(path),
        f"MNE could not open {Path(path).name} again. End its name in {_suffix(path)}.",
    )


def write_channels(channels: Channels, path: str | Path) -> None:
    """Write a signal file or a table, by suffix. A failure leaves the old files whole."""
    path, suffix = Path(path).expanduser(), _suffix(path)
    if suffix not in FORMATS:
        typed = suffix not in (".csv", ".tsv")
        write_table(channels.table if suffix == ".npy" else channels.as_given(typed), path)
        return
    require_writable(str(path))
    kind, channels = FORMATS[suffix].name, _as_signals(channels, FORMATS[suffix].name)
    inputs = [Path(file).resolve() for file in getattr(channels.raw, "filenames", ()) if file]
    path.parent.mkdir(parents=True, exist_ok=True)
    # A format may have several files that name each other, so they are written under their own
    # names in a folder beside the target.
    with TemporaryDirectory(".partial", ".", path.parent) as folder:
        draft = Path(folder, path.name[: -len(suffix)] + suffix)
        advice = "" if kind == "FIF" else " A .fif file holds any recording."
        with _explained(f"{path.name} ({kind})", f"Cannot write {path.name} as {kind}", advice):
            FORMATS[suffix].write(channels, draft)
        parts = {part: path.with_name(part.name) for part in Path(folder).iterdir()} | {draft: path}
        for target in parts.values():
            require(
                target.resolve() not in inputs,
                f"Writing {path.name} would overwrite the input's {target.name}. Rename it.",
            )
        for target in parts.values():
            require(
                target == path or not target.exists() or _is_part(target, path),
                f"Writing {path.name} would overwrite {target.name}, which belongs to no such "
                "file. Choose another name.",
            )
        for part, target in parts.items():
            part.replace(target)


def _suffix(path: Any) -> str:
    name = Path(path).name.lower()
    return ".fif.gz" if name.endswith(".fif.gz") else Path(name).suffix


def _is_miscased(path: str | Path) -> bool:
    return _suffix(path) in _LOWER_CASE and Path(path).suffix not in _LOWER_CASE


def _is_part(part: Path, main: Path) -> bool:
    """Whether `part` goes with an existing file `main`. A BrainVision header names its parts."""
    if not main.is_file():
        return False
    return main.suffix != ".vhdr" or f"={part.name}".encode() in main.read_bytes()


def _read(path: Path, variable: str | None) -> Channels:
    suffix = _suffix(path)
    require(path.is_file(), f"There is no file {path}. Check the path.")
    if suffix in _HEADERS:
        kind, header = FORMATS[_HEADERS[suffix]].name, path.with_suffix(_HEADERS[suffix])
        raise NicaError(
            f"{path.name} is one part of a recording in {kind}'s format. Give {header}."
        )
    kind, read, _ = FORMATS[suffix]
    advice = " Is it one whole, continuous recording in that format?"
    if _is_miscased(path):
        advice = f" End its name in {suffix}, in lower case."
    with _explained(f"{path.name} ({kind})", f"Cannot read {path.name} as {kind}", advice):
        return read(path, variable) if suffix == ".mat" else read(path)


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
        cause = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
        raise NicaError(f"{failure}: {cause}.{advice}") from error
    for each in caught:
        if _NEEDLESS.search(text := " ".join(str(each.message).split())):
            continue
        if issubclass(each.category, RuntimeWarning):
            warn(f"{subject}: {text}")
        else:
            warnings.warn(each.message, stacklevel=1)


def _as_signals(channels: Channels, kind: str) -> Channels:
    """Without the columns of text, and only if the format can hold the rest."""
    table = channels.table
    if texts := [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]:
        warn(
            f"{kind} holds no text, so the column(s) {listed(list(map(str, texts)))} are left out."
        )
        table = table.drop(columns=texts)
    require(
        bool(channels.rate) or kind == "MATLAB",
        f"{kind} needs a sampling rate, and these rows have none. Write a table such as .csv, or "
        "fit with --data.rate HZ.",
    )
    require(
        kind in ("MATLAB", "FIF", "EEGLAB") or bool(np.isfinite(table.to_numpy(float)).all()),
        f"{kind} cannot hold the gaps in these rows. Write .fif, .mat or a table such as .csv.",
    )
    return replace(channels, table=table)
