"""Finding the image files under a folder, by what they hold and not by their suffix."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import PIL
from PIL import Image, UnidentifiedImageError

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.images.cache import of_each_file
from nica_lightning.io.images.decoding import opened, without_size_warnings
from nica_lightning.io.tables.binary import is_binary

_MOST_NAMED = 10
_RUNS_OWN = ("checkpoints", "figures", "wandb")


class Contents(NamedTuple):
    """What a file holds, as far as that shows without decoding it.

    Attributes:
        frames: The numbers of its images.
        deep, spare_bands: As in `Frames`.
        foreign: Whether it has no image that is read, but may have one, since it is not plain text.
    """

    frames: Sequence[int] = ()
    deep: bool = False
    spare_bands: bool = False
    foreign: bool = False


class Listing(NamedTuple):
    """The image `files` of a `source`, by sorted paths from the `folder` that is or holds it."""

    source: Path
    folder: Path
    files: dict[str, Contents]


_DAMAGED = Contents(frames=(0,))
"""Decoding such a file names it, with the reason."""


def find_images(source: Path) -> Listing:
    """The image files under a folder, or the one file. What is left out is named."""
    require(source.exists(), f"{source} does not exist. Give a folder of images.")
    folder = source if source.is_dir() else source.parent
    names = _walk(source) if source.is_dir() else [source.name]
    with without_size_warnings():  # A newer Pillow may read more formats.
        found = of_each_file(f"contents by Pillow {PIL.__version__}", folder, names, _contents)
    files = {
        name: _DAMAGED if fields is None else Contents(*fields)
        for name, fields in zip(names, found, strict=True)
    }
    if not source.is_dir() and not files[source.name].frames:
        return Listing(source, folder, {source.name: _DAMAGED})
    foreign = [name for name, contents in files.items() if contents.foreign]
    if foreign:
        warn(
            f"Skipped {len(foreign):,} file(s) in {source} that are not images in a format that is "
            f"read: {some(foreign)}. If they are images, save them as PNG."
        )
    banded = [name for name, contents in files.items() if contents.spare_bands]
    if banded:
        warn(
            f"{len(banded):,} file(s) have bands that are not marked as colours: {some(banded)}. "
            "The first three bands are read as red, green and blue, and any others are left out."
        )
    images = {name: contents for name, contents in files.items() if contents.frames}
    return Listing(source, folder, images)


def printable(name: str) -> str:
    """With the bytes that are not UTF-8 written as `\\xe9`."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def some(names: list[str]) -> str:
    """The first few, for a message."""
    shown = ", ".join(map(printable, names[:_MOST_NAMED]))
    return shown if len(names) <= _MOST_NAMED else f"{shown}, …"


def _contents(path: Path) -> Contents | None:
    """`None` for a file that fails to open, which is tried again the next time."""
    try:
        if path.exists() and not path.is_file():  # Reading a pipe would never end.
            return Contents()
        try:
            with opened(path) as frames:
                return Contents(frames.numbers() or [0], frames.deep, frames.spare_bands)
        except UnidentifiedImageError:
            if path.suffix.lower() in Image.registered_extensions():
                return None
        with path.open("rb") as file:
            return Contents(foreign=path.suffix.lower() == ".svg" or is_binary(file))
    except NicaError:  # An extra is missing.
        raise
    except Exception:  # The decoders raise many kinds on a damaged file.
        return None


def _walk(root: Path) -> list[str]:
    """The files under `root`, but for hidden ones and run folders, whose figures are not data."""
    names = []
    seen = set()
    unlisted: list[OSError] = []
    for folder, subfolders, files in os.walk(root, onerror=unlisted.append, followlinks=True):
        here = Path(folder)
        if here.resolve() in seen:  # A link can lead back.
            subfolders.clear()
            continue
        seen.add(here.resolve())
        own = _RUNS_OWN if _is_run(here) else ()  # Only `root` can be one.
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (name.startswith(".") or name in own or _is_run(here / name))
        )
        inside = here.relative_to(root)
        names += [(inside / name).as_posix() for name in files if not name.startswith(".")]
    for error in unlisted:
        warn(f"Skipped the folder {printable(error.filename)} ({error.strerror}).")
    return sorted(names)


def _is_run(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(folder / name)  # noqa: PTH110  `Path.exists` raises if it may not look.

    return has("config.yaml") and any(map(has, ("checkpoints", "metrics.csv", "run.lock")))
