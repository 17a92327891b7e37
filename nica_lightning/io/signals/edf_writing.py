"""Writing EDF and BDF: a copy of the input with new samples, or a new file."""

import math
import unicodedata
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning._support.errors import warn
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.edf import is_status
from nica_lightning.io.signals.edf_records import (
    HIDDEN,
    LABELS,
    PHYSICAL_RANGES,
    START,
    VARIANT,
    Records,
    annotations_in,
    physical,
    resampled,
    scale_of,
    step_of,
)
from nica_lightning.io.signals.events import JOIN, events_to_write, joins
from nica_lightning.io.signals.marks import has_own_info, in_volts, is_trigger, kinds_of
from nica_lightning.io.signals.stream import Stream
from nica_lightning.io.tables.sheet import listed

_FEWEST_STEPS = 256
"""A channel whose range is written in fewer, as one in tesla would be, has lost its shape."""
_MOST_MICROVOLTS = 9_999_999
"""With a minus sign, this fills the eight characters that the header has for a number."""
_RECORD_SECONDS = (0.1, 10.0)
"""A shorter record is mostly its own onset, and viewers load a longer one slowly."""
_SAME_RATE = 1e-9
"""Rates that differ by this share drift apart by under a sample in a day at 10 kHz."""
_YEARS = range(1985, 2085)
"""Those that the header's two digits can mean."""


def rewrite_edf(stream: Stream, path: Path) -> None:
    """Every byte of the input but the changed channels' samples, and a range that they outgrow."""
    assert stream.path is not None
    old = stream.layout
    original = stream.original or stream
    new = _widened(stream)
    per_record = _rows_per_record(stream, old)
    with path.open("wb") as file:
        file.write(new.header_for(stream.length // per_record))
        for span in stream.pieces(per_record):
            records = old.load(stream.path, span.start // per_record, span.stop // per_record)
            before = old.opened(records).signals
            after = new.opened(records)
            change = stream.read(span) - original.read(span)
            for column in stream.changed:
                # The change is resampled, and not the values: a channel may have its own rate.
                signal = before[j := old.channels[column]]
                own = resampled(change[:, column], per_record, signal.samples_per_data_record)
                _put(after.signals[j], physical(signal) + own / scale_of(signal), new)
            file.write(after.to_bytes()[len(new.header) :])


def write_edf(stream: Stream, path: Path) -> None:
    """A new file. From the other of EDF and BDF, it keeps the records and their annotations."""
    is_bdf = path.suffix == ".bdf"
    old = stream.layout if isinstance(stream.layout, Records) else None
    if old is None:
        per_record, seconds = _record_for(stream)
    else:
        per_record = _rows_per_record(stream, old)
        seconds = old.blank.data_record_duration
    count = math.ceil(stream.length / per_record)
    if old is None or not old.texts:
        texts = _annotation_records(stream, count, per_record, seconds)
    else:
        texts = _copied_annotations(stream, old, per_record)
    if renamed := [name for name in stream.names if _label(name) != name]:
        warn(f"A label has {LABELS[1]} characters of ASCII, so {listed(renamed)} are changed.")
    new = _new_records(stream, is_bdf, per_record, seconds, max(map(len, texts)))
    with path.open("wb") as file:
        file.write(new.header_for(count))
        for span in stream.pieces(per_record):
            values = stream.read(span)
            values = np.pad(values, [(0, -len(values) % per_record), (0, 0)], "edge")
            records = np.zeros((len(values) // per_record, new.size), np.uint8)
            for i, record in enumerate(records, start=span.start // per_record):
                record[new.places[-1]][: len(texts[i])] = np.frombuffer(texts[i], np.uint8)
            piece = new.opened(records)
            for signal, channel in zip(piece.signals, values.T, strict=False):
                own = resampled(channel, per_record, signal.samples_per_data_record)
                if _is_cut_code(signal):
                    own = np.rint(own) % (signal.physical_max + 1)
                _put(signal, own / scale_of(signal), new)
            file.write(piece.to_bytes()[len(new.header) :])


def also_kept(stream: Stream) -> tuple[str, ...]:
    """What `write_edf` keeps of the other of EDF and BDF, in the terms of `losses.py`."""
    if not isinstance(old := stream.layout, Records):
        return ()
    if not old.texts or any(is_status(signal, old) for signal in old.signals):
        return "slower", "pauses"
    return "slower", "pauses", "particulars"


def _put(signal: Any, values: np.ndarray, records: Records) -> None:
    """Set a signal's samples to `values` in its unit. edfio would refuse one at the very edge."""
    steps = np.rint((values - signal.physical_min) / step_of(signal)) + signal.digital_min
    half = _half_range(records.is_bdf)
    signal.digital[:] = steps.clip(-half, half - 1)


def _half_range(is_bdf: bool) -> int:
    return 2**23 if is_bdf else 2**15


def _rows_per_record(stream: Stream, records: Records) -> int:
    return round((stream.rate or 0) * records.blank.data_record_duration)


def _widened(stream: Stream) -> Records:
    """The input's layout, with a wider range for each channel that would else be clipped."""
    old = stream.layout
    widened = []
    short = old.opened(np.zeros((2, old.size), np.uint8))  # Two records have room for two values.
    for column in stream.changed:
        signal = short.signals[old.channels[column]]
        low, high = sorted(signal.physical_range)
        ends = _ends(stream, column) / scale_of(signal)
        slack = abs(step_of(signal)) / 2
        if low - slack < ends[0] and ends[1] < high + slack:
            continue
        if (_ends(stream, column) != _ends(stream.original or stream, column)).any():
            wider = [min(low, ends[0]), max(high, ends[1])]  # A file may itself pass its range.
            signal.update_data(np.resize(wider, len(signal.digital)))
            widened.append(stream.names[column])
    if not widened:
        return old
    warn(f"The new values of {listed(widened)} pass the input's physical range, so it is widened.")
    header = bytearray(old.header)
    ranges = old.field(PHYSICAL_RANGES)
    header[ranges] = short.to_bytes()[ranges]
    return Records(bytes(header))


def _ends(stream: Stream, column: int) -> np.ndarray:
    return np.array([stream.extent.low[column], stream.extent.high[column]])


def _record_for(stream: Stream) -> tuple[int, float]:
    """Samples and seconds of a record that keeps the rate, needs no padding, and is near 1 s."""
    rate = stream.rate or 1
    fewest, most = (math.ceil(seconds * rate) for seconds in _RECORD_SECONDS)
    samples = np.arange(fewest, most + 1)
    seconds = (samples / rate).round(6 if rate >= 1 else 2)  # Eight characters.
    error = np.maximum(np.abs(samples / seconds / rate - 1), _SAME_RATE)
    best = np.lexsort([np.abs(np.log(seconds)), stream.length % samples > 0, error])[0]
    if error[best] > _SAME_RATE:
        written = samples[best] / seconds[best]
        warn(f"The header cannot hold a rate of {rate:.12g} Hz, and gives {written:.12g}.")
    if padding := -stream.length % samples[best]:
        warn(f"The last record is filled with {padding:,} more samples, marked BAD_ACQ_SKIP.")
    return int(samples[best]), float(seconds[best])


def _start(stream: Stream) -> datetime | None:
    """When the first sample was taken, if the header can say so."""
    start = None if stream.raw is None else stream.raw.info["meas_date"]
    if start is None or start.year not in _YEARS:
        return None
    return start + timedelta(seconds=stream.raw.first_time)


def _annotation_records(stream: Stream, count: int, per_record: int, seconds: float) -> list[bytes]:
    """Each record's onset and events. edfio gives these only together with all the samples."""
    start = _start(stream)
    offset = start.microsecond / 1e6 if start else 0

    def time(rows: int, origin: float = 0) -> str:
        return np.format_float_positional(origin + rows * seconds / per_record, 9, trim="-")

    texts = [f"+{time(i * per_record, offset)}\x14\x14\0" for i in range(count)]
    events: list[Any] = events_to_write(stream, JOIN)
    if padding := count * per_record - stream.length:
        events.append((stream.length, padding, "BAD_ACQ_SKIP", ()))
    for row, length, text, channels in events:
        text = text.translate(dict.fromkeys(b"\0\x14\x15", " "))  # These would end the text.
        for full in [f"{text}@@{_label(name)}" for name in channels] or [text]:
            texts[row // per_record] += f"+{time(row, offset)}\x15{time(length)}\x14{full}\x14\0"
    return [text.encode() for text in texts]


def _copied_annotations(stream: Stream, old: Records, per_record: int) -> list[bytes]:
    assert stream.path is not None
    texts = []
    for span in stream.pieces(per_record):
        for record in old.load(stream.path, span.start // per_record, span.stop // per_record):
            parts = (record[old.places[j]].tobytes().rstrip(b"\0") for j in old.texts)
            texts.append(b"".join(part + b"\0" for part in parts if part))
    marked = joins(stream.raw)
    for row, lost in stream.pauses.items():
        if not lost and row not in marked:  # Only a bit of BioSemi's Status told of it.
            record, within = divmod(row, per_record)
            onset = annotations_in(texts[record])[0].onset + within / (stream.rate or 1)
            texts[record] += f"{onset:+.9f}\x14{JOIN}\x14\0".encode()
    return texts


def _new_records(
    stream: Stream, is_bdf: bool, per_record: int, seconds: float, text: int
) -> Records:
    """The layout of a new file, which has room for `text` bytes of annotations in each record."""
    edfio = extra("edfio")
    letter = "B" if is_bdf else "E"
    kind = edfio.BdfSignal if is_bdf else edfio.EdfSignal
    signals = []
    for samples, fields in _signal_fields(stream, _half_range(is_bdf), per_record):
        values = np.full(samples, np.mean(fields["physical_range"]))
        low, high = fields["physical_range"]
        signals.append(signal := kind(values, samples / seconds, **fields))
        if high - low < _FEWEST_STEPS * step_of(signal) and np.diff(signal.digital_range) > 2**12:
            raise ValueError(
                f"the eight digits of its header cannot give the range of {fields['label']!r}"
            )
    samples = math.ceil(text / (3 if is_bdf else 2))
    signals.append(kind(np.zeros(samples), samples / seconds, label=letter + HIDDEN))
    file = (edfio.Bdf if is_bdf else edfio.Edf)(signals, data_record_duration=seconds)
    _describe(file, stream)
    records = Records(file.to_bytes()[: file.bytes_in_header_record])
    header = bytearray(records.header)
    labels = records.field(LABELS)
    header[labels] = header[labels].replace(HIDDEN.encode(), b"DF Annotations")
    header[VARIANT] = f"{letter}DF+C".encode()
    if isinstance(old := stream.layout, Records) and old.texts:
        # Its onsets are copied, and they count from its own start.
        header[START] = old.header[START].replace(b":", b".")
        header[VARIANT] = f"{letter}DF+{'D' if any(stream.pauses.values()) else 'C'}".encode()
    return Records(bytes(header))


def _describe(file: Any, stream: Stream) -> None:
    """Set the start and the patient."""
    edfio = extra("edfio")
    if start := _start(stream):
        file.recording = edfio.Recording(startdate=start.date())
        file.starttime = start.time().replace(microsecond=0)
    if isinstance(old := stream.layout, Records) and old.texts:
        file.local_patient_identification = _ascii(old.blank.local_patient_identification)
        file.local_recording_identification = _ascii(old.blank.local_recording_identification)
    elif patient := has_own_info(stream) and stream.raw.info["subject_info"]:
        names = (patient.get(f"{part}_name") for part in ("first", "middle", "last"))
        file.patient = edfio.Patient(
            code=_ascii(patient.get("his_id") or "X").replace(" ", "_"),
            sex={1: "M", 2: "F"}.get(patient.get("sex"), "X"),
            birthdate=patient.get("birthday"),
            name=_ascii(" ".join(filter(None, names)) or "X").replace(" ", "_"),
        )


def _signal_fields(stream: Stream, half: int, per_record: int) -> list[tuple[int, dict[str, Any]]]:
    """Each channel's samples in a record, and its arguments for edfio."""
    old = stream.layout if isinstance(stream.layout, Records) else None
    kinds = kinds_of(stream)
    found = []
    for column, (name, volts) in enumerate(zip(stream.names, in_volts(stream), strict=True)):
        ends = _ends(stream, column)
        samples = per_record
        fields: dict[str, Any] = {"label": _label(name), "digital_range": (-half, half - 1)}
        unit = stream.units.get(name, "V" if volts else "")
        trigger = is_trigger(name, kinds[name])
        if volts and not trigger and np.abs(ends).max() * 1e6 < _MOST_MICROVOLTS:
            unit = "uV"
            ends = ends * 1e6
        if trigger and stream.extent.whole[column]:
            ends = _code_range(name, np.rint(ends), half)
        elif ends[0] == ends[1]:
            ends = ends + [0, 1]  # noqa: RUF005 (It is an array.)
        if old is not None:
            signal = old.signals[old.channels[column]]
            samples = min(signal.samples_per_data_record, per_record)
            fields["transducer_type"] = _ascii(signal.transducer_type)
            fields["prefiltering"] = _ascii(signal.prefiltering)
        elif volts:
            info = stream.raw.info
            fields["prefiltering"] = f"HP:{info['highpass']:g}Hz LP:{info['lowpass']:g}Hz"
        fields["physical_dimension"] = _ascii(unit)[:8]
        found.append((samples, fields | {"physical_range": tuple(ends.tolist())}))
    return found


def _code_range(name: str, ends: np.ndarray, half: int) -> np.ndarray:
    """A range with steps of 1. In any other, a 5 would be read as 4.9999, and cut to 4."""
    if -half <= ends[0] and ends[1] < half:
        return np.array([-half, half - 1])
    if ends[0] < 0 or ends[1] >= 2 * half:
        warn(f"Only the lowest {half.bit_length()} bits of the codes in {name!r} are kept.")
    return np.array([0, 2 * half - 1])


def _is_cut_code(signal: Any) -> bool:
    """Whether `_code_range` may have left the channel's highest bits out."""
    in_steps_of_1 = signal.physical_range == (0, signal.digital_max - signal.digital_min)
    return in_steps_of_1 and scale_of(signal) == 1


def _label(name: str) -> str:
    return _ascii(name)[: LABELS[1]]


def _ascii(text: str) -> str:
    """As the header must be."""
    text = text.replace("°", "deg").replace("\u00b5", "u").replace("\u03bc", "u")
    letters = unicodedata.normalize("NFKD", text)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return plain.encode("ascii", "replace").decode()
