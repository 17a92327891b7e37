"""The commands that use a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import require, warn
from nica_lightning.cli.overwriting import require_safe
from nica_lightning.fitted.run import Fitted, load
from nica_lightning.io.new_input import OF_ONE_FILE, is_own
from nica_lightning.io.signals import (
    Channels,
    Stream,
    holds_signals,
    require_writable,
    write_channels,
    writes_sound,
)
from nica_lightning.io.signals.formats import as_stream

_LOUDEST = 0.9
"""The peak of a source that is written as sound, where 1 clips."""
_CENTRED_BY = 100_000
"""So many rows, evenly spread, give its median far more finely than anyone hears."""


def transform(run: str, source: str, output: str, **reading: Any) -> None:
    fitted = _open(run, output, source, **reading)
    if fitted.reader.is_recording(source):
        write_sources(fitted.transform_recording(source), output)
    else:
        write_sources(_table(fitted.transform(source), fitted), output)


def reconstruct(run: str, source: str, output: str, drop: list[str], **reading: Any) -> None:
    fitted = _open(run, output, source, **reading)
    if fitted.reader.is_recording(source):
        _write(fitted.reconstruct_recording(source, _sources(drop)), output)
        return
    rows = fitted.read(source)
    rebuilt = fitted.reconstruct(rows, _sources(drop))
    if isinstance(rebuilt, pd.DataFrame):
        _write(_table(rebuilt, fitted), output)
    else:
        _write_images(rebuilt, output, rows.labels)


def clean(
    run: str, source: str, output: str, drop: list[str], drop_like: list[str], **reading: Any
) -> None:
    fitted = _open(run, output, source, **reading)
    whole = fitted.read_whole(source)
    if not (drop_like or _sources(drop)):
        warn("No source was named by --drop or --drop_like, so nothing changes.")
    like = fitted.likenesses(whole, drop_like)
    for each in like:
        if each.followers:
            print(each)
    cleaned = fitted.clean_whole(whole, _sources(drop), like)
    if isinstance(cleaned, np.ndarray):
        _write_images(cleaned, output, whole.rows.labels)
    else:
        _write(cleaned, output)


def sample(run: str, n: int, seed: int, output: str) -> None:
    fitted = _open(run, output)
    rows = fitted.sample(n, seed)
    if isinstance(rows, pd.DataFrame):
        _write(_table(rows, fitted), output)
    else:
        _write_images(rows, output)


def write_sources(sources: Channels | Stream, output: str) -> None:
    if writes_sound(output):
        sources = _audible(sources if isinstance(sources, Stream) else as_stream(sources, "Sound"))
    _write(sources, output)


def _audible(sources: Stream) -> Stream:
    """Each source centred and made equally loud, since its scale is arbitrary."""
    step = max(sources.length // _CENTRED_BY, 1)
    some = np.concatenate([sources.read(span)[::step].copy() for span in sources.pieces()])
    centre = np.median(some, axis=0)
    peak = np.maximum(sources.extent.high - centre, centre - sources.extent.low)
    gain = _LOUDEST / np.where(peak > 0, peak, 1)
    return replace(sources, read=lambda span: (sources.read(span) - centre) * gain)


def _sources(drop: list[str]) -> list[str]:
    return [name.strip().lower() for item in drop for name in item.split(",") if name.strip()]


def _open(run: str, output: str, source: str = "", **reading: Any) -> Fitted:
    """The run, with the `reading` options that are set in the place of its own."""
    fitted = load(run)
    require_safe(output, run, fitted.data, source)
    if fitted.columns:
        require_writable(output)
    if given := {name: value for name, value in reading.items() if value is not None}:
        if given.keys() & OF_ONE_FILE:
            require(not holds_signals(source), "A recording is read whole, and has no encoding.")
            if not is_own(source, fitted.data["init_args"].get("path") if fitted.data else None):
                given = dict.fromkeys(OF_ONE_FILE) | given | {"path": source}
        fitted.reader.options = given
    return fitted


def _table(rows: pd.DataFrame, fitted: Fitted) -> Channels:
    return Channels("The table", rows, fitted.reader.options.get("rate", fitted.rate))


def _write(channels: Channels | Stream, output: str) -> None:
    write_channels(channels, output)
    rows = channels.length if isinstance(channels, Stream) else len(channels.table)
    print(f"Wrote {rows:,} rows to {output}")


def _write_images(images: np.ndarray, output: str, names: pd.Index | None = None) -> None:
    from nica_lightning.report.images import write_images  # A table has no need of matplotlib.

    write_images(images, output, None if names is None else list(names))
    print(f"Wrote {len(images):,} images to {output}")
