"""BrainVision: a header, a file of markers, and a bare array of samples."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning._support.errors import NicaError, warn
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.events import Event, events_to_write
from nica_lightning.io.signals.marks import in_volts
from nica_lightning.io.signals.raw import fits, from_raw
from nica_lightning.io.signals.stream import Stream

_TYPES = {"short": "<i2", "int": "<i4", "single": "<f4"}
_IGNORED_BY_MNE = {"UseBigEndianOrder": "NO", "DataType": "TIMEDOMAIN"}
"""Settings that it takes to have these values, whatever the header says."""
_RESOLUTION = 0.1
"""Of the floats in a new file, in each channel's unit. It is what pybv and MNE choose."""
# MNE keeps no unit that it does not know, so those come from the header. These it reads as volts.
_VOLTS = ("V", "mV", "uV", "\u00b5V", "nV", "")
_AS_READ = {"n/a": "", "uS": "S", "\u00b5S": "S"}
_CHANNEL_UNIT = re.compile(r"^Ch(\d+)=[^,\n]*,[^,\n]*,[^,\n]*,([^,\r\n]*)", re.MULTILINE)
"""In a header: a channel's number, name, reference and resolution, then its unit."""
_SEGMENT = re.compile(rb"^Mk\d+=New Segment,[^,\n]*,(\d+),\d*,-?\d*(?:,([1-9]\d{19}))?", re.M)
"""A marker's type and text, then its position from 1, its size and channel, and maybe a date."""
_DATE = "%Y%m%d%H%M%S%f"
_OWN_TYPE = re.compile(r"(Stimulus|Response|Comment|New Segment|SyncStatus)/(.*)", re.DOTALL)
"""How MNE spells a marker's type and text."""


def read_brainvision(path: Path) -> Stream:
    mne = extra("mne")
    header = path.read_bytes()
    for key, usual in _IGNORED_BY_MNE.items():
        if (value := _setting(header, key).upper()) not in ("", usual):
            raise NicaError(f"{path.name} has {key}={value}. Export it with {key}={usual}.")
    samples = _part(path, _setting(header, "DataFile"))
    # The markers are read apart: with the header, MNE would fail on any that is not UTF-8.
    parts = {"data_fname": samples.absolute(), "marker_fname": False}
    raw = mne.io.read_raw_brainvision(path, overrides=parts, verbose="warning")
    if _setting(header, "DataFormat") == "BINARY" and samples.stat().st_size % max(raw.n_times, 1):
        raise EOFError(f"{samples.name} ends in the middle of a sample")
    if raw.n_times < int(_setting(header, "DataPoints") or 0):
        raise EOFError(f"{samples.name} has fewer samples than its header promises")
    markers = _marker_file(path, header)
    segments = {}
    if markers is not None:
        raw.set_annotations(mne.read_annotations(markers, raw.info["sfreq"]), verbose="warning")
        segments = _segments(markers.read_bytes(), raw)
        raw.set_meas_date(segments.get(0))
    found = from_raw(raw, path.name)
    found.pauses |= _pauses(segments, raw.info["sfreq"])
    found.parts += [markers] if markers else []
    found.layout = markers
    found.particulars = ["the header's references and comments", "the markers' channel numbers"]
    units = {int(n): unit.strip() for n, unit in _CHANNEL_UNIT.findall(_text(header))}
    for number, name in enumerate(raw.ch_names, start=1):
        if (unit := units.get(number, "")) not in _VOLTS:
            found.units[name] = _AS_READ.get(unit, unit)
    return found


def rewrite_brainvision(stream: Stream, path: Path) -> None:
    """The input's header and markers under new names, and the samples in its own type and order."""
    assert stream.path is not None
    header = stream.path.read_bytes()
    markers = stream.layout
    samples = path.with_suffix(".eeg")
    step = np.array([channel["cal"] * channel["range"] for channel in stream.raw.info["chs"]])
    kind = np.dtype(_TYPES[stream.raw.orig_format])
    if _setting(header, "DataFormat") != "BINARY":
        with samples.open("w", encoding="ascii") as file:
            for span in stream.pieces():
                np.savetxt(file, stream.read(span) / step, "%.15g")
        header = _with_settings(header, SkipLines="0", SkipColumns="0", DecimalSymbol=".")
    else:
        if kind.kind == "i" and not fits(stream, step, np.iinfo(kind)):
            warn(f"The new values do not fit {stream.name}'s integers, and are written as floats.")
            kind = np.dtype("<f4")
            header = _with_settings(header, BinaryFormat="IEEE_FLOAT_32")
        by_channel = _setting(header, "DataOrientation") == "VECTORIZED"
        _write_samples(stream, samples, step, kind, by_channel)
    if markers is not None:
        copy = path.with_suffix(".vmrk")
        copy.write_bytes(_with_settings(markers.read_bytes(), DataFile=samples.name))
        header = _with_settings(header, MarkerFile=copy.name)
    path.write_bytes(_with_settings(header, DataFile=samples.name))


def write_brainvision(stream: Stream, path: Path) -> None:
    """pybv writes the header for a single sample. The real ones and the markers follow."""
    volts = in_volts(stream)
    units = [
        "\u00b5V" if is_volts else stream.units.get(name) or "n/a"
        for name, is_volts in zip(stream.names, volts, strict=True)
    ]
    extra("pybv").write_brainvision(
        data=np.zeros((len(units), 1)),
        sfreq=stream.rate,
        ch_names=stream.names,
        fname_base=path.stem,
        folder_out=path.parent,
        resolution=_RESOLUTION,
        unit=units,
    )
    step = _RESOLUTION * np.where(volts, 1e-6, 1)
    _write_samples(stream, path.with_suffix(".eeg"), step, np.dtype("<f4"))
    events = [Event(0, 0, "New Segment/"), *events_to_write(stream, "New Segment/")]
    lines = [line for event in events for line in _marker_lines(event, stream)]
    with path.with_suffix(".vmrk").open("a", encoding="utf-8") as file:
        file.writelines(f"Mk{number}={line}\n" for number, line in enumerate(lines, start=1))


def _write_samples(
    stream: Stream, path: Path, step: np.ndarray, kind: np.dtype, by_channel: bool = False
) -> None:
    with path.open("wb") as file:
        for span in stream.pieces():
            steps = stream.read(span) / step
            stored = (np.rint(steps) if kind.kind == "i" else steps).astype(kind)
            if not by_channel:
                file.write(stored.tobytes())
                continue
            for j, channel in enumerate(stored.T):
                file.seek((j * stream.length + span.start) * kind.itemsize)
                file.write(channel.tobytes())


def _marker_lines(event: Event, stream: Stream) -> list[str]:
    """One for each of the event's channels, which are numbered from 1; 0 stands for all."""
    typed = _OWN_TYPE.fullmatch(event.text)
    kind, text = typed.groups() if typed else ("Comment", event.text)
    text = " ".join(text.splitlines()).replace(",", r"\1")
    start = None if stream.raw is None else stream.raw.info["meas_date"]
    times = stream.times(np.array([event.row]))
    date = ""
    if kind == "New Segment" and start is not None and times is not None:
        date = f",{start + timedelta(seconds=stream.raw.first_time + times[0]):{_DATE}}"
    size = 1 if kind == "New Segment" else event.length
    numbers = [stream.names.index(name) + 1 for name in event.channels] or [0]
    return [f"{kind},{text},{event.row + 1},{size},{number}{date}" for number in numbers]


def _part(path: Path, name: str) -> Path:
    """The file that the header names, in which `$b` is its own stem, or else its namesake.

    Recordings get renamed.
    """
    named = path.parent / name.replace("$b", path.stem)
    namesake = path.with_suffix(named.suffix)
    if named.is_file() or not namesake.is_file():
        return named
    warn(f"{path.name} names {name}, which is missing, so {namesake.name} is read.")
    return namesake


def _marker_file(path: Path, header: bytes) -> Path | None:
    if not (name := _setting(header, "MarkerFile")):
        return None
    if (markers := _part(path, name)).is_file():
        return markers
    warn(f"{path.name} names the marker file {name}, which is missing. It is read without events.")
    return None


def _segments(markers: bytes, raw: Any) -> dict[int, datetime | None]:
    """The first row of each stretch that was recorded in one go, and its date if it has one."""
    return {
        int(position) - 1: _date(date.decode())
        for position, date in _SEGMENT.findall(markers)
        if 0 < int(position) <= raw.n_times
    }


def _date(digits: str) -> datetime | None:
    with suppress(ValueError):  # There may be none, or one whose day was zeroed to hide it.
        return datetime.strptime(digits, _DATE).replace(tzinfo=UTC)
    return None


def _pauses(segments: dict[int, datetime | None], rate: float) -> dict[int, float]:
    pauses = {row: 0.0 for row in segments if row > 0}
    dated = sorted((row, date) for row, date in segments.items() if date)
    for (earlier_row, earlier), (row, date) in pairwise(dated):
        lost = (date - earlier).total_seconds() - (row - earlier_row) / rate
        pauses[row] = lost if lost * rate >= 1 else 0.0  # Less than a sample is the clock's jitter.
    return pauses


def _encoding(contents: bytes) -> str:
    """Without a code page it should be Windows', but some writers' `µV` shows otherwise."""
    is_utf_8 = b"codepage=utf-8" in contents.lower() or "\u00b5V".encode() in contents
    return "utf-8" if is_utf_8 else "cp1252"


def _text(contents: bytes) -> str:
    return contents.decode(_encoding(contents), "replace")


def _setting(contents: bytes, key: str) -> str:
    found = re.search(rf"^{key} *=(.*)", _text(contents), re.MULTILINE | re.IGNORECASE)
    return found[1].strip() if found else ""


def _with_settings(contents: bytes, **settings: str) -> bytes:
    """A header or a marker file with new values for some keys, and all other bytes as they are."""
    for key, value in settings.items():
        pattern = rf"^{key} *=([^\r\n]*)".encode()
        if found := re.search(pattern, contents, re.MULTILINE | re.IGNORECASE):
            new = value.encode(_encoding(contents))
            contents = contents[: found.start(1)] + new + contents[found.end(1) :]
    return contents
