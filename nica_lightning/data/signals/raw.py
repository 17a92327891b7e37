"""EDF, BDF, FIF, EEGLAB and BrainVision files, through MNE's `Raw`."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from nica_lightning.data.files.sheet import listed
from nica_lightning.data.signals.channels import Channels, check_length, extra
from nica_lightning.errors import warn

# MNE goes by the suffix alone, and would take a BDF's 24-bit samples for an EDF's 16-bit ones.
_FIRST_BYTE = {".edf": b"0", ".bdf": b"\xff"}
_FEWEST_STEPS = 256
"""A channel whose range is written in fewer, as one in tesla would be, has lost its shape."""
# MNE keeps no unit that it does not know, so those come from the header. These it reads as volts.
_VOLTS = ("V", "mV", "uV", "\u00b5V", "\x83\xcaV")
_CHANNEL_LINE = re.compile(r"^(Ch(\d+)=[^,\n]*,[^,\n]*,[^,\n]*,)([^,\r\n]*)", re.MULTILINE)
"""In a BrainVision header: a channel's number, name, reference and resolution, then its unit."""


def from_raw(raw: Any, name: str = "The recording") -> Channels:
    check_length(name, int(raw.n_times), len(raw.ch_names))
    table = pd.DataFrame(raw.get_data(verbose="warning").T, columns=raw.ch_names, copy=False)
    return Channels(name, table, float(raw.info["sfreq"]), raw)


def to_raw(channels: Channels) -> Any:
    """A new `Raw`. It has the events of the one that was read and, if they match, its channels."""
    mne, names, earlier = extra("mne"), [str(name) for name in channels.table], channels.raw
    values = channels.table.to_numpy(float).T
    if earlier is not None and earlier.ch_names == names:
        raw = earlier.copy().load_data(verbose="warning")
        raw[:, :] = values
        return raw
    info = mne.create_info(names, channels.rate, "misc")
    if earlier is None:
        return mne.io.RawArray(values, info, verbose="warning")
    raw = mne.io.RawArray(values, info, earlier.first_samp, verbose="warning")
    events = earlier.annotations
    onset = events.onset - earlier.first_time
    raw.set_meas_date(earlier.info["meas_date"])
    return raw.set_annotations(mne.Annotations(onset, events.duration, events.description))


def read_fif(path: Path) -> Channels:
    return from_raw(extra("mne").io.read_raw_fif(path, verbose="warning"), path.name)


def read_eeglab(path: Path) -> Channels:
    return from_raw(extra("mne").io.read_raw_eeglab(path, verbose="warning"), path.name)


def read_brainvision(path: Path) -> Channels:
    raw = extra("mne").io.read_raw_brainvision(path, verbose="warning")
    samples = Path(raw.filenames[0])
    if b"DataFormat=BINARY" in path.read_bytes() and samples.stat().st_size % max(raw.n_times, 1):
        raise EOFError(f"{samples.name} ends in the middle of a sample")
    found, header = from_raw(raw, path.name), path.read_bytes()
    text = header.decode("utf-8" if b"codepage=utf-8" in header.lower() else "cp1252", "replace")
    units = {int(number): unit.strip() for _, number, unit in _CHANNEL_LINE.findall(text)}
    as_read = {"n/a": "", "uS": "S", "\u00b5S": "S"}
    for number, name in enumerate(raw.ch_names, start=1):
        if (unit := units.get(number, "")) not in (*_VOLTS, "nV", ""):
            found.units[name] = as_read.get(unit, unit)
    return found


def read_edf(path: Path) -> Channels:
    """EDF or BDF. Bytes 236 to 252 hold the number of data records and the seconds in each."""
    with path.open("rb") as file:
        header = file.read(256)
    if header[:1] != _FIRST_BYTE[path.suffix.lower()]:
        raise ValueError("it does not start as one")
    raw = extra("mne").io.read_raw(path, verbose="warning")
    records, length = (float(header[at : at + 8].strip(b"\0")) for at in (236, 244))
    held = raw.n_times / raw.info["sfreq"]
    if held < records * length and not math.isclose(held, records * length):
        raise EOFError(f"it has {held:g} of the {records * length:g} s that its header promises")
    found, m = from_raw(raw, path.name), int(header[252:256].strip(b"\0"))
    with path.open("rb") as file:  # Then come m labels of 16 bytes, sensors of 80, and units of 8.
        fields = file.read(256 + 104 * m)[256:].decode("latin-1")
    signals = [j for j in range(m) if not fields.startswith("DF Annotations", 16 * j + 1)]
    units = (fields[96 * m + 8 * j :][:8].strip(" \0") for j in signals)
    found.units = {n: u for n, u in zip(raw.ch_names, units, strict=False) if u not in _VOLTS}
    return found


def write_fif(channels: Channels, path: Path) -> None:
    raw = to_raw(channels)
    precision = "single" if raw.orig_format in ("single", "short") else "double"
    raw.save(path, fmt=precision, verbose="warning")
    _warn_of_lost_units(channels, "FIF")


def write_eeglab(channels: Channels, path: Path) -> None:
    extra("eeglabio")
    raw = to_raw(channels)
    raw.filenames = [None]  # MNE leaves out `STI 014` of a recording that is from another format.
    if "epoc" in raw.ch_names:
        raise ValueError("MNE would leave out the channel 'epoc'")
    raw.export(path, verbose="warning")
    _warn_of_lost_units(channels, "EEGLAB")


def write_brainvision(channels: Channels, path: Path) -> None:
    extra("pybv")
    raw = to_raw(channels)
    # MNE rounds a marker's time down, which would move one at 2.999… samples to sample 2.
    raw.annotations.onset += 1e-3 / raw.info["sfreq"]
    for channel in raw.info["chs"]:
        if channel["ch_name"] in channels.units:  # Or it would be scaled to µV.
            channel["unit"] = extra("mne").io.constants.FIFF.FIFF_UNIT_NONE
    raw.export(path, verbose="warning")

    def with_unit(line: re.Match[str]) -> str:
        return line[1] + (channels.units.get(raw.ch_names[int(line[2]) - 1]) or line[3])

    path.write_text(_CHANNEL_LINE.sub(with_unit, path.read_text("utf-8")), "utf-8")


def write_edf(channels: Channels, path: Path) -> None:
    """EDF or BDF, with all of a channel's steps spread over its own range."""
    edfio, raw = extra("edfio"), to_raw(channels)
    raw.export(path, physical_range="channelwise", verbose="warning")
    bdf = path.suffix == ".bdf"
    file = (edfio.read_bdf if bdf else edfio.read_edf)(path.read_bytes())
    signals, half = list(file.signals), 2 ** (23 if bdf else 15)
    triggers = [j for j, kind in enumerate(raw.get_channel_types()) if kind == "stim"]
    for signal, (name, values) in zip(signals, channels.table.items(), strict=True):
        steps = int(signal.digital.max()) - int(signal.digital.min())
        if steps < _FEWEST_STEPS and values.max() > values.min():
            raise ValueError(f"the eight digits of its header cannot give the range of {name!r}")
        if unit := channels.units.get(str(name)):  # The header is ASCII.
            unit = unit.replace("°", "deg").replace("\u00b5", "u")
            signal.physical_dimension = unit.encode("ascii", "replace").decode()[:8]
    if not (triggers or channels.units):
        return
    # Scaled like that, a trigger's 5 would be read as 4.9999, and cut to 4. It gets steps of 1.
    for j in triggers:
        old, codes = signals[j], signals[j].data.copy()
        codes[: raw.n_times] = raw.get_data([j])[0]
        low = -half if codes.max() < half else 0
        ranges = {"physical_range": (low, low + 2 * half - 1), "digital_range": (-half, half - 1)}
        signals[j] = type(old)(codes, old.sampling_frequency, label=old.label, **ranges)
    kept = ("patient", "recording", "starttime", "data_record_duration", "annotations")
    type(file)(signals, **{name: getattr(file, name) for name in kept}).write(path)


def _warn_of_lost_units(channels: Channels, kind: str) -> None:
    if lost := [
        f"{n} ({unit})" for n, unit in channels.units.items() if unit and n in channels.table
    ]:
        warn(
            f"{kind} does not keep the units of {listed(lost)}. MNE will read the same numbers, "
            "but may call them volts. EDF, BDF and BrainVision keep them."
        )
