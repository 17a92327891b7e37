"""The commands that use a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import warn
from nica_lightning.cli.jobs import Job
from nica_lightning.cli.overwriting import require_safe
from nica_lightning.fitted.anomalies import alarms
from nica_lightning.fitted.run import Fitted, load
from nica_lightning.io.signals import (
    Channels,
    Stream,
    require_writable,
    write_channels,
    writes_sound,
)
from nica_lightning.io.signals.formats import as_stream

_LOUDEST = 0.9
"""The peak of a source that is written as sound, where 1 clips."""
_CENTRED_BY = 100_000
"""So many rows, evenly spread, give its median far more finely than anyone hears."""


def transform(run: str, sources: list[str], output: str, **reading: Any) -> None:
    job = Job(run, sources, output, reading)
    if job.is_joined:
        _write(Channels("The table", job.joined(Fitted.transform)), output)
        return
    for fitted, source, target in job.each(".csv"):
        if fitted.reader.is_recording(source):
            write_sources(fitted.transform_recording(source), target)
        else:
            write_sources(_table(fitted.transform(source), fitted), target)


def score(run: str, sources: list[str], output: str, **reading: Any) -> None:
    job = Job(run, sources, output, reading, tables_only=True)
    if job.is_joined:
        scores = job.joined(Fitted.score_rows)
        _write(Channels("The table", scores), output)
        print(alarms(scores))
        return
    for fitted, source, target in job.each(".csv"):
        scores = fitted.score_rows(source)
        _write(_table(scores, fitted), target)
        print(alarms(scores))


def reconstruct(run: str, sources: list[str], output: str, drop: list[str], **reading: Any) -> None:
    for fitted, source, target in Job(run, sources, output, reading).each():
        if fitted.reader.is_recording(source):
            _write(fitted.reconstruct_recording(source, _sources(drop)), target)
            continue
        rows = fitted.read(source)
        rebuilt = fitted.reconstruct(rows, _sources(drop))
        if isinstance(rebuilt, pd.DataFrame):
            _write(_table(rebuilt, fitted), target)
        else:
            _write_images(rebuilt, target, rows.labels)


def clean(
    run: str, sources: list[str], output: str, drop: list[str], drop_like: list[str], **reading: Any
) -> None:
    for fitted, source, target in Job(run, sources, output, reading).each():
        whole = fitted.read_whole(source)
        if not (drop_like or _sources(drop)):
            warn("No source was named by --drop or --drop_like, so nothing changes.")
        like = fitted.likenesses(whole, drop_like)
        for each in like:
            if each.followers:
                print(each)
        cleaned = fitted.clean_whole(whole, _sources(drop), like)
        if isinstance(cleaned, np.ndarray):
            _write_images(cleaned, target, whole.rows.labels)
        else:
            _write(cleaned, target)


def sample(run: str, n: int, seed: int, output: str) -> None:
    fitted = load(run)
    require_safe(output, run, fitted.data)
    if fitted.columns:
        require_writable(output)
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
