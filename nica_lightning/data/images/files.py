"""Finding image files and reading them through the cache."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from PIL.Image import DecompressionBombWarning

from nica_lightning.data.images.cache import cached_images, checksums, remembered
from nica_lightning.data.images.decoding import Framing, extremes
from nica_lightning.data.images.ranges import Range, pixel_range
from nica_lightning.data.images.threads import in_threads
from nica_lightning.errors import muted, require, warn
from nica_lightning.observations import Observations

_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm"
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm", ".pnm")
_MOST_NAMED = 10
_NEARLY_BLACK = 1 / 8
"""Of the data set's range, for an image's brightest pixel."""


def find_images(root: Path) -> list[str]:
    """The image files under `root`, as sorted relative paths. Hidden ones are passed over.

    So are run folders, whose figures are not data.
    """
    names, seen, suffixes = [], set(), tuple(_SUFFIXES.split())
    unlisted: list[OSError] = []
    for folder, subfolders, files in os.walk(root, onerror=unlisted.append, followlinks=True):
        here = Path(folder)
        if here.resolve() in seen:  # A link can lead back.
            subfolders.clear()
            continue
        seen.add(here.resolve())
        own = ("figures", "wandb") if _is_run(here) else ()  # Only `root` can be one.
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (name.startswith(".") or name in own or _is_run(here / name))
        )
        inside = here.relative_to(root)
        names += [
            (inside / name).as_posix()
            for name in files
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
    for error in unlisted:
        warn(f"Skipped the folder {_printable(error.filename)} ({error.strerror}).")
    return sorted(names)


def _is_run(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(folder / name)  # noqa: PTH110  `Path.exists` raises if it may not look.

    return has("config.yaml") and any(map(has, ("checkpoints", "metrics.csv", "run.lock")))


def _printable(name: str) -> str:
    """With the bytes that are not UTF-8 written as `\\xe9`."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def files_span(source: Path, notify: bool) -> Range | None:
    """Black and white in those files that have more than eight bits, if there are any."""
    folder = source if source.is_dir() else source.parent
    with muted():  # Reading them gives the notices.
        names = find_images(source) if source.is_dir() else [source.name]
    names = [name for name in names if name.lower().endswith(_MAY_BE_DEEP)]
    if not names:
        return None

    def scan() -> list[Range]:
        with warnings.catch_warnings(action="ignore", category=DecompressionBombWarning):
            return [ends for ends in in_threads(extremes, (folder / n for n in names)) if ends]

    ends = np.array(remembered(["extremes", checksums(folder, names)], scan))
    if not len(ends):
        return None
    black, white = pixel_range(ends.min(), ends.max())
    if notify and np.median(ends[:, 1]) - black < _NEARLY_BLACK * (white - black):
        warn(
            f"Most images in {source} are nearly black, since a few pixels reach {ends.max():g}. "
            "If those are faults, set --data.pixel_range, such as [0,4095]."
        )
    return black, white


def read_images(source: Path, framing: Framing, notify: bool = True) -> Observations:
    """One image file, or every image under a folder, labelled by file name."""
    require(source.exists(), f"{source} does not exist. Give a folder of images.")
    if framing.span is None:
        framing = replace(framing, span=files_span(source, notify=False))
    if not source.is_dir():
        with warnings.catch_warnings(action="ignore", category=DecompressionBombWarning):
            image = framing.decode(source)
        require(not isinstance(image, str), f"Cannot read {source}: {image}. Give image files.")
        labels = pd.Index([_printable(source.name)], name="file")
        return Observations(np.array([image]), labels=labels)
    names = find_images(source)
    require(bool(names), f"There are no images under {source}. Looked for: {_SUFFIXES}.")

    def files(positions: Sequence[int]) -> Iterator[Path]:
        return (source / names[i] for i in positions)

    return decode_images(source, names, checksums(source, names), files, framing, notify)[0]


def decode_images(
    source: Path,
    names: list[str],
    contents: list[str | None],
    files: Callable[[Sequence[int]], Iterator[Path | BinaryIO]],
    framing: Framing,
    notify: bool,
) -> tuple[Observations, list[int]]:
    """Through the cache, the images that can be read, and their positions in `names`.

    Args:
        source: The folder, for messages.
        contents: The `checksums` of the files that hold the images.
        files: Gives the image file at each of some rising positions.
        notify: Name the images that are skipped in a warning.
    """

    def produce(positions: Sequence[int]) -> Iterator[np.ndarray | str]:
        return in_threads(framing.decode, files(positions))

    shape = (len(names), framing.channels, framing.size, framing.size)
    # Pillow refuses what is over twice the size at which it warns; the rest is read with care.
    with warnings.catch_warnings(action="ignore", category=DecompressionBombWarning):
        values, failed = cached_images([contents, asdict(framing)], shape, produce)
    names = list(map(_printable, names))
    named = ", ".join(f"{names[i]} ({why})" for i, why in list(failed.items())[:_MOST_NAMED])
    named += ", …" if len(failed) > _MOST_NAMED else ""
    require(len(values) > 0, f"No image under {source} can be read: {named}.")
    if failed and notify:
        warn(f"Skipped {len(failed)} of {len(names)} images under {source}: {named}.")
    kept = [i for i in range(len(names)) if i not in failed]
    return Observations(values, labels=pd.Index([names[i] for i in kept], name="file")), kept
