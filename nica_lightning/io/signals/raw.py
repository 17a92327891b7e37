"""MNE's `Raw`, its own format FIF, and the formats that it only reads."""

from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning._support.errors import warn
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.epochs import from_epochs, to_epochs, write_epochs_fif
from nica_lightning.io.signals.events import JOIN, events_to_write, joins
from nica_lightning.io.signals.marks import has_own_info
from nica_lightning.io.signals.stream import Read, Stream, check_length

_INTEGERS: dict[str, np.iinfo] = {"short": np.iinfo(np.int16), "int": np.iinfo(np.int32)}
_PAST_THE_STEP = 0.25
"""MNE cuts a sample towards zero as it writes an integer, so 6.9999 steps must be given as 7.25."""


def from_raw(raw: Any, name: str = "The recording") -> Stream:
    def read(span: slice) -> np.ndarray:
        return raw.get_data(start=span.start, stop=span.stop, verbose="warning").T

    rate = float(raw.info["sfreq"])
    parts = [Path(file) for file in raw.filenames if file]
    names = list(raw.ch_names)
    length = int(raw.n_times)
    return Stream(name, names, length, rate, read, raw, joins(raw), parts=parts)


def to_raw(stream: Stream) -> Any:
    """A copy of the `Raw` or the epochs that `stream` came from, with its new values."""
    if stream.epoching is not None:
        return to_epochs(stream)
    check_length(stream.name, stream.length, len(stream.names))
    raw = stream.raw.copy().load_data(verbose="warning")
    for span in stream.pieces():
        raw[:, span] = stream.read(span).T
    return raw


def unloaded_raw(info: Any, length: int, read: Read, first: int = 0, **options: Any) -> Any:
    """A `Raw` that takes its samples from `read` when they are asked for, as MNE's readers do."""

    class Unloaded(extra("mne").io.BaseRaw):  # type: ignore[misc]
        def _read_segment_file(
            self, data: np.ndarray, picks: Any, file: int, start: int, stop: int, *scales: Any
        ) -> None:
            data[:] = read(slice(start - first, stop - first)).T[picks]

    ends = {"first_samps": [first], "last_samps": [first + length - 1]}
    return Unloaded(info.copy(), **ends, **options, verbose="warning")


def read_fif(path: Path) -> Stream:
    try:
        # A compressed file would be unpacked from its start for each piece.
        return read_with("read_raw_fif", path, path.suffix.lower() == ".gz", allow_maxshield=True)
    except ValueError as error:
        if "No raw data" not in str(error):
            raise
    found = from_epochs(extra("mne").read_epochs(path, proj=False, verbose="warning"), path.name)
    found.particulars = ["the rest of its header"]
    return found


def read_with(reader: str, path: Path, whole: bool = False, **options: Any) -> Stream:
    """By the function of `mne.io` that is called `reader`, in pieces or else `whole`."""
    raw = getattr(extra("mne").io, reader)(path, **options, verbose="warning")
    if whole:
        check_length(path.name, int(raw.n_times), len(raw.ch_names))
        raw.load_data(verbose="warning")
    found = from_raw(raw, path.name)
    found.particulars = ["the rest of its header"]
    return found


def rewrite_fif(stream: Stream, path: Path) -> None:
    """With the input's annotations as they are, and in its precision if that holds the values."""
    if stream.epoching is not None:
        write_epochs_fif(stream, path)
        return
    earlier = stream.raw
    read = stream.read
    precision = earlier.orig_format
    channels = earlier.info["chs"]
    if precision in _INTEGERS:
        step = np.array([channel["cal"] * channel["range"] for channel in channels])

        def in_steps(span: slice) -> np.ndarray:
            steps = np.rint(stream.read(span) / step)
            return (steps + _PAST_THE_STEP * np.sign(steps)) * step

        if fits(stream, step, _INTEGERS[precision]):
            read = in_steps
        else:
            warn(f"The new values do not fit {stream.name}'s integers, and are written as floats.")
            precision = "double"
    elif any(channel["range"] != 1 for channel in channels):
        precision = "double"  # MNE scales floats by the range, and single ones would round.
    first = earlier.first_samp
    buffer = earlier.buffer_size_sec
    read = stream.piecewise(read)  # MNE asks for about a second at a time.
    raw = unloaded_raw(earlier.info, stream.length, read, first, buffer_size_sec=buffer)
    annotations = earlier.annotations.copy()
    # MNE saves a skip as an annotation and as a tag, and reads an annotation from each.
    skips = np.flatnonzero(annotations.description == "BAD_ACQ_SKIP")
    steps = np.diff(annotations.onset[skips]) * earlier.info["sfreq"]
    annotations.delete(skips[1:][steps < 0.5])
    if annotations.orig_time is None:  # MNE will count them from the first sample.
        annotations.onset -= earlier.first_time
    raw.set_annotations(annotations, verbose="warning")
    raw.save(path, fmt=precision, verbose="warning")


def write_fif(stream: Stream, path: Path) -> None:
    if stream.epoching is not None and has_own_info(stream):
        write_epochs_fif(stream, path)
        return
    mne = extra("mne")
    earlier = stream.raw
    precision = "double"
    if has_own_info(stream):
        info = earlier.info
        precision = "single" if earlier.orig_format in ("single", "short") else precision
    else:
        info = mne.create_info(stream.names, stream.rate, "misc")
        info.set_meas_date(None if earlier is None else earlier.info["meas_date"])
    first = 0 if earlier is None else earlier.first_samp
    raw = unloaded_raw(info, stream.length, stream.piecewise(stream.read), first)
    if events := events_to_write(stream, JOIN):
        rows, lengths, texts, channels = zip(*events, strict=True)
        onsets, durations = np.array([rows, lengths]) / info["sfreq"]
        exact = onsets + raw.first_time
        if (off := np.abs(exact.astype(np.float32) - exact).max() * info["sfreq"]) > 0.49:
            warn(f"FIF has events' times in 32 bits, so late ones move by {off:.1f} sample(s).")
        annotations = mne.Annotations(onsets, durations, texts, ch_names=channels)
        raw.set_annotations(annotations, verbose="warning")
    raw.save(path, fmt=precision, verbose="warning")


def fits(stream: Stream, step: np.ndarray, integers: np.iinfo) -> bool:
    """Whether the `integers` hold every value, where each channel is counted in its `step`."""
    ends = np.rint(np.array([stream.extent.low, stream.extent.high]) / step)
    return bool(((integers.min <= ends) & (ends <= integers.max)).all())
