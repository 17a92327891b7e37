"""EDF, BDF, FIF, EEGLAB and BrainVision files, through MNE's `Raw`."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from nica_lightning.data.signals.channels import Channels, check_length, extra

# MNE goes by the suffix alone, and would take a BDF's 24-bit samples for an EDF's 16-bit ones.
_FIRST_BYTE = {".edf": b"0", ".bdf": b"\xff"}
_FEWEST_STEPS = 256
"""A channel whose range is written in fewer, as one in tesla would be, has lost its shape."""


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
    return from_raw(raw, path.name)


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
    return from_raw(raw, path.name)


def write_fif(channels: Channels, path: Path) -> None:
    raw = to_raw(channels)
    precision = "single" if raw.orig_format in ("single", "short") else "double"
    raw.save(path, fmt=precision, verbose="warning")


def write_eeglab(channels: Channels, path: Path) -> None:
    extra("eeglabio")
    to_raw(channels).export(path, verbose="warning")


def write_brainvision(channels: Channels, path: Path) -> None:
    extra("pybv")
    raw = to_raw(channels)
    # MNE rounds a marker's time down, which would move one at 2.999… samples to sample 2.
    raw.annotations.onset += 1e-3 / raw.info["sfreq"]
    raw.export(path, verbose="warning")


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
    if not triggers:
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
