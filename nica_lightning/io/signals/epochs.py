"""Epochs: stretches of one length, which are laid end to end with a break between them."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning._support.errors import require
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.stream import Epoching, Stream, check_length
from nica_lightning.observations import unnamed_columns


def is_epochs(source: Any) -> bool:
    """Whether `source` is MNE's `Epochs`. If MNE was never imported, it cannot be."""
    mne = sys.modules.get("mne")
    return mne is not None and isinstance(source, mne.BaseEpochs)


def is_epoch_array(source: Any) -> bool:
    """Whether `source` is an array `(epochs, channels, times)`."""
    return isinstance(source, np.ndarray) and source.ndim == 3


def as_rows(epochs: np.ndarray) -> np.ndarray:
    """`(epochs, channels, times)` to `(epochs · times, channels)`."""
    return epochs.transpose(0, 2, 1).reshape(-1, epochs.shape[1])


def as_epochs(rows: np.ndarray, times: int) -> np.ndarray:
    """The inverse of `as_rows`."""
    return rows.reshape(-1, times, rows.shape[1]).transpose(0, 2, 1).copy()


def from_array(epochs: np.ndarray) -> Stream:
    count, channels, times = epochs.shape
    values = np.ma.filled(as_rows(epochs).astype(float), np.nan)
    stream = Stream.of("The array", unnamed_columns(channels), values, None)
    return stream.in_epochs(Epoching(np.arange(count), times))


def from_epochs(epochs: Any, name: str = "The epochs") -> Stream:
    """Its `raw` has the channels' facts, and an event at each epoch's time 0."""
    mne = extra("mne")
    times = len(epochs.times)
    check_length(name, len(epochs.events) * times, len(epochs.ch_names))
    # Loading drops the epochs that are rejected, so the caller's own are left alone.
    epochs = epochs if epochs.preload else epochs.copy().load_data()
    require(len(epochs) > 0, f"{name}: all were dropped, so there are no samples.")
    values = as_rows(epochs.get_data(copy=False, verbose="warning"))
    rate = float(epochs.info["sfreq"])
    raw = mne.io.RawArray(values.T, epochs.info.copy(), copy="info", verbose="warning")
    kinds = {code: kind for kind, code in epochs.event_id.items()}
    zero = np.clip(round(-epochs.tmin * rate), 0, times - 1)
    onsets = (np.arange(len(epochs)) * times + zero) / rate
    texts = [kinds.get(code, str(code)) for code in epochs.events[:, 2]]
    raw.set_annotations(mne.Annotations(onsets, 0, texts), verbose="warning")
    stream = Stream.of(name, list(epochs.ch_names), values, rate)
    stream.raw = raw
    return stream.in_epochs(Epoching(epochs.selection, times, float(epochs.tmin), epochs))


def to_epochs(stream: Stream) -> Any:
    """A copy of the `Epochs`, or the array, that `stream` came from, with its new values."""
    assert stream.epoching is not None
    values = as_epochs(stream.read(slice(0, stream.length)), stream.epoching.samples)
    if stream.epoching.epochs is None:
        return values
    copy = stream.epoching.epochs.copy()
    every = np.arange(len(stream.names))
    return copy.apply_function(lambda _: values, every, channel_wise=False, verbose="warning")


def write_epochs_fif(stream: Stream, path: Path) -> None:
    to_epochs(stream).save(path, fmt="double", verbose="warning")
