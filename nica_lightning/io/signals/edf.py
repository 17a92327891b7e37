"""Reading EDF and BDF, with each channel's own rate and unit, and with the pauses."""

import io
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.edf_records import (
    COUNT,
    FIXED,
    SIGNALS,
    START,
    VARIANT,
    Annotation,
    Records,
    annotations_in,
    physical,
    resampled,
    scale_of,
)
from nica_lightning.io.signals.events import joins
from nica_lightning.io.signals.marks import is_trigger, volts_in
from nica_lightning.io.signals.raw import unloaded_raw
from nica_lightning.io.signals.stream import PIECE_VALUES, Stream

_FIRST_BYTE = {".edf": b"0", ".bdf": b"\xff"}
_RESTART = 1 << 16
"""The bit of BioSemi's Status that rises when recording resumes. The bits below are trigger codes,
and those above tell the amplifier's state. As in MNE, a table has those up to this one."""


def read_edf(path: Path) -> Stream:
    return _File(path).stream([])


def is_status(signal: Any, records: Records) -> bool:
    """Whether `signal` is BioSemi's word of bits, and no scaled channel of the same name."""
    unscaled = signal.physical_range == signal.digital_range
    has_samples_range = signal.physical_min <= -_RESTART  # Some copy the EEG's, in µV.
    is_bits = unscaled or has_samples_range or signal.physical_dimension == "Boolean"
    return records.is_bdf and signal.label.strip().lower() == "status" and is_bits


class _File:
    """What one pass over a file finds.

    Attributes:
        onsets: The seconds from the header's start to each record's.
        restarts: The same, less the pauses, for each place where BioSemi's Status has one.
    """

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            header = file.read(FIXED)
            if header[:1] != _FIRST_BYTE[path.suffix.lower()]:
                raise ValueError("it does not start as one")
            header += file.read(FIXED * int(header[SIGNALS].strip(b"\0")))
        self.path = path
        self.records = records = Records(header)
        if not records.channels:
            raise ValueError("it has annotations, but no signals")
        self.count = (path.stat().st_size - len(header)) // records.size
        promised = int(header[COUNT].strip(b"\0"))  # It is −1 if the recorder was not stopped.
        if self.count < max(promised, 1):
            raise EOFError(
                f"it has {self.count} of the {promised} records that its header promises"
            )
        self.seconds = records.blank.data_record_duration
        self.signals = [records.signals[j] for j in records.channels]
        self.rates = [signal.sampling_frequency for signal in self.signals]
        self.annotations: list[Annotation] = []
        self.onsets = self._scan_texts()
        self.restarts = self._scan_status()

    def stream(self, fitted: list[int]) -> Stream:
        """At the rate of the fastest of the channels `fitted`, or else of all."""
        rate = max([self.rates[column] for column in fitted] or self.rates)
        per_record = round(rate * self.seconds)
        length = self.count * per_record
        info = self._info(rate)
        names = list(info["ch_names"])
        gaps = np.diff(self.onsets) - self.seconds
        resumed = (np.flatnonzero(np.abs(gaps) * rate > 0.5) + 1).tolist()  # Over half a sample.
        slow = [column for column in fitted if self.rates[column] < rate]
        smooth = {column: self._interpolated(column, per_record, resumed) for column in slow}

        def read(span: slice) -> np.ndarray:
            first = span.start // per_record
            end = -(-span.stop // per_record)
            values = self._values(first, end, per_record)
            values = values[:, span.start - first * per_record :][:, : span.stop - span.start]
            for column, channel in smooth.items():
                values[column] = channel[span]
            return values.T

        precision = "int" if self.records.is_bdf else "short"
        raw = unloaded_raw(info, length, read, orig_format=precision)
        outside = self._annotate(raw, rate)
        pauses = joins(raw) | {round(at * rate): 0.0 for at in self.restarts}
        pauses |= {record * per_record: float(gaps[record - 1]) for record in resumed}
        found = Stream(self.path.name, names, length, rate, read, raw, pauses, path=self.path)
        found.layout = self.records
        for name, signal in zip(names, self.signals, strict=True):
            unit = signal.physical_dimension.strip()
            if not volts_in(unit) or is_trigger(name, ""):
                found.units[name] = unit
        found.particulars = ["the header's recording, transducer and filter texts"]
        if outside:
            found.particulars.append(f"{outside:,} event(s) before or after the samples")
        if any(is_status(signal, self.records) for signal in self.signals):
            found.particulars.append("the bits of 'Status' that tell the amplifier's state")
        if len(set(self.rates)) == 1:
            return found
        return replace(found, rates=dict(zip(names, self.rates, strict=True)), at_rate=self.stream)

    def _values(self, first: int, end: int, per_record: int) -> np.ndarray:
        """The `(m, n)` values of some records."""
        signals = self.records.opened(self.records.load(self.path, first, end)).signals
        values = np.empty((len(self.signals), (end - first) * per_record))
        for row, j in zip(values, self.records.channels, strict=True):
            signal = signals[j]
            if is_status(signal, self.records):
                own = signal.digital & (2 * _RESTART - 1)
            else:
                own = physical(signal) * scale_of(signal)
            row[:] = resampled(own, signal.samples_per_data_record, per_record)
        return values

    def _interpolated(self, column: int, per_record: int, resumed: list[int]) -> np.ndarray:
        """All of a slow channel that a model takes, between pauses as MNE would read it.

        Held values would jump, and the jumps would enter the sources.
        """
        own = self.signals[column].samples_per_data_record
        parts = [self._values(first, end, own)[column].copy() for first, end in self._batches()]
        stretches = np.split(np.concatenate(parts), np.array(resumed, int) * own)
        resample = extra("mne").filter.resample
        return np.concatenate([resample(each, per_record, own, npad=0) for each in stretches])

    def _info(self, rate: float) -> Any:
        """MNE's account of the channels and the patient, for which one record is enough."""
        mne = extra("mne")
        records = self.records
        header = records.header_for(1)
        header[START] = header[START].replace(b":", b".")  # MNE would read `10:00:00` as midnight.
        short = io.BytesIO(header + records.load(self.path, 0, 1).tobytes())
        read = mne.io.read_raw_bdf if records.is_bdf else mne.io.read_raw_edf
        raw = read(short, preload=True, encoding="latin-1", verbose="error")
        if raw.info["sfreq"] != rate:  # Only so does MNE let the rate be changed.
            raw = mne.io.RawArray(np.zeros((len(raw.ch_names), 2**12)), raw.info, verbose="error")
            raw.resample(rate, verbose="error")
        voltages = [bool(volts_in(signal.physical_dimension)) for signal in self.signals]
        kinds = zip(raw.ch_names, raw.get_channel_types(), voltages, strict=True)
        others = {name: "misc" for name, kind, voltage in kinds if kind == "eeg" and not voltage}
        if sum(voltages) > len(others):
            raw.set_channel_types(others, on_unit_change="ignore")
        if (start := raw.info["meas_date"]) is not None:
            raw.set_meas_date(start.replace(microsecond=0) + timedelta(seconds=self.onsets[0]))
        return raw.info

    def _annotate(self, raw: Any, rate: float) -> int:
        """Give `raw` the events, and count those that lie outside the recording.

        Its clock stands still during a pause, so an event in one falls on the nearer side.
        """
        edges = np.column_stack([self.onsets, self.onsets + self.seconds]).ravel()
        edges = np.maximum.accumulate(edges)
        clock = (np.arange(len(edges)) + 1) // 2 * self.seconds
        events = [(each, text) for each in self.annotations for text in each.texts if text]
        inside = [(e, t) for e, t in events if edges[0] - e.duration <= e.onset <= edges[-1]]
        onsets = np.array([each.onset for each, _ in inside])
        ends = np.interp(onsets + [each.duration for each, _ in inside], edges, clock)
        durations = ends - np.interp(onsets, edges, clock)
        to_sample = np.arange(len(edges)) % 2 / rate  # From a record's end to its last sample.
        starts = np.interp(onsets, edges - to_sample, clock - to_sample)
        texts = []
        channels = []
        for _, text in inside:
            bare, _, name = text.rpartition("@@")  # MNE's way to name an event's channel.
            named = bool(bare) and name in raw.ch_names
            texts.append(bare if named else text)
            channels.append([name] if named else [])
        found = extra("mne").Annotations(starts, durations, texts, ch_names=channels)
        raw.set_annotations(found, verbose="error")
        return len(events) - len(inside)

    def _scan_texts(self) -> np.ndarray:
        """Collect the `annotations`, and give the records' onsets."""
        onsets = np.arange(self.count) * self.seconds
        is_paused = self.records.header[VARIANT].endswith(b"+D")
        for j in self.records.texts:
            for record, text in enumerate(self._bytes_of(j)):
                found = annotations_in(text.tobytes())
                self.annotations += [each for each in found if any(each.texts)]
                tells_time = j == self.records.texts[0] and found and not found[0].texts[0]
                if tells_time and record == 0:
                    onsets += found[0].onset
                elif tells_time and is_paused:
                    onsets[record] = found[0].onset
                elif tells_time and found[0].onset - onsets[record] >= self.seconds:
                    onsets[record:] += found[0].onset - onsets[record]  # Though it says `+C`.
                elif is_paused and j == self.records.texts[0]:
                    raise ValueError(f"it has pauses, but no onset for record {record + 1}")
        return onsets

    def _scan_status(self) -> list[float]:
        for j, signal in enumerate(self.records.signals):
            if is_status(signal, self.records):
                third_bytes = self._bytes_of(j).ravel()[2::3]
                is_set = (third_bytes & 1).astype(bool)  # That is the bit `_RESTART`.
                rises = np.flatnonzero(is_set[1:] & ~is_set[:-1]) + 1
                return (rises / signal.sampling_frequency).tolist()
        return []

    def _bytes_of(self, j: int) -> np.ndarray:
        """Those of one signal, with a row for each record."""
        place = self.records.places[j]
        parts = [self.records.load(self.path, *ends)[:, place].copy() for ends in self._batches()]
        return np.concatenate(parts)

    def _batches(self) -> list[tuple[int, int]]:
        """The first record and the end of each of a series that covers the file."""
        step = max(PIECE_VALUES // self.records.size, 1)
        return [(first, min(first + step, self.count)) for first in range(0, self.count, step)]
