"""The commands that use a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning.cli.overwriting import require_safe
from nica_lightning.data.files.sheet import listed
from nica_lightning.data.new_input import OF_ONE_FILE, is_own
from nica_lightning.data.signals import (
    Channels,
    holds_signals,
    require_writable,
    write_channels,
    writes_sound,
)
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.figures.images import write_images
from nica_lightning.observations import Observations
from nica_lightning.runs import references
from nica_lightning.runs.fitted import Fitted, load

_LOUDEST = 0.9
"""The peak of a source that is written as sound, where 1 clips."""


def transform(run: str, source: str, output: str, **reading: Any) -> None:
    fitted = _open(run, output, source, **reading)
    channels = fitted.reader.recording(source)
    sources = fitted.transform(channels or source)
    write_sources(replace(channels, table=sources) if channels else _table(sources, fitted), output)


def reconstruct(run: str, source: str, output: str, drop: list[str], **reading: Any) -> None:
    fitted = _open(run, output, source, **reading)
    channels = fitted.reader.recording(source)
    rows = fitted.read(channels or source)
    rebuilt = fitted.reconstruct(rows, [name.lower() for name in _listed(drop)])
    if not isinstance(rebuilt, pd.DataFrame):
        _write_images(rebuilt, output, rows.labels)
    elif channels is None:
        _write(_table(rebuilt, fitted), output)
    else:
        _write(channels.with_values(fitted.columns, rebuilt.to_numpy()), output)


def clean(
    run: str, source: str, output: str, drop: list[str], drop_like: list[str], **reading: Any
) -> None:
    fitted = _open(run, output, source, **reading)
    channels, rows = fitted.read_whole(source)
    names: list[str | int] = [name.lower() for name in _listed(drop)]
    if drop_like:
        if channels is None:
            raise NicaError("--drop_like needs a channel, and images have none. Use --drop.")
        names += _followers(fitted, channels, rows, drop_like)
    elif not names:
        warn("No source was named by --drop or --drop_like, so nothing changes.")
    values = fitted.cleaned(rows, names)
    if channels is None:
        _write_images(values, output, rows.labels)
    else:
        _write(channels.cleaned(fitted.columns, values), output)


def sample(run: str, n: int, seed: int, output: str) -> None:
    fitted = _open(run, output)
    rows = fitted.sample(n, seed)
    if isinstance(rows, pd.DataFrame):
        _write(_table(rows, fitted), output)
    else:
        _write_images(rows, output)


def write_sources(sources: Channels, output: str) -> None:
    """As sound, each source is centred and made equally loud, since its scale is arbitrary."""
    if writes_sound(output):
        centred = sources.table - sources.table.median()
        sources = replace(sources, table=centred * (_LOUDEST / centred.abs().max().replace(0, 1)))
    _write(sources, output)


def _followers(
    fitted: Fitted, channels: Channels, rows: Observations, wanted: list[str]
) -> list[int]:
    """The sources that follow the channels `wanted`, which are printed."""
    numeric = {str(name): name for name in channels.table.select_dtypes("number")}
    folded = {name.casefold(): name for name in numeric}
    sources, followers = fitted.transform(rows).to_numpy(), set()
    good = np.ones(len(sources), dtype=bool) if rows.marked_bad is None else ~rows.marked_bad
    for given in (
        part for item in wanted for part in ([item] if item in numeric else _listed([item]))
    ):
        name = given if given in numeric else folded.get(given.casefold(), "")
        require(
            bool(name), f"The input has no channel {given!r}. It has {listed(list(numeric), 40)}."
        )
        reference = fitted.reader.filtered(channels.table[numeric[name]].to_numpy(float), rows)
        found = references.likeness(sources, reference, name, channels.rate, good)
        if found.followers:
            print(found)
        else:
            warn(str(found))
        followers.update(found.followers)
    return sorted(followers)


def _listed(items: list[str]) -> list[str]:
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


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


def _write(channels: Channels, output: str) -> None:
    write_channels(channels, output)
    print(f"Wrote {len(channels.table):,} rows to {output}")


def _write_images(images: np.ndarray, output: str, names: pd.Index | None = None) -> None:
    write_images(images, output, None if names is None else list(names))
    print(f"Wrote {len(images):,} images to {output}")
