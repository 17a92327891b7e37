"""Reading image files through the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd

from nica_lightning._support.errors import require, warn
from nica_lightning.io.images.cache import cached_images, checksums, remembered
from nica_lightning.io.images.decoding import Framing, extremes, without_size_warnings
from nica_lightning.io.images.listing import Contents, Listing, printable, some
from nica_lightning.io.images.pillow import FORMATS
from nica_lightning.io.images.ranges import Range, pixel_range
from nica_lightning.io.images.threads import in_threads
from nica_lightning.observations import Observations

_NEARLY_BLACK = 1 / 8
"""Of the data set's range, for an image's brightest pixel."""
_KNOWN = f"The formats that are read are {', '.join(FORMATS)}."


def files_span(listing: Listing, notify: bool) -> Range | None:
    """Black and white in those files that have more than eight bits, if there are any."""
    source, folder, files = listing
    names = [name for name, contents in files.items() if contents.deep]
    if not names:
        return None

    def scan() -> list[Range]:
        with without_size_warnings():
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


def read_images(listing: Listing, framing: Framing) -> Observations:
    """Every image in a file or under a folder, labelled as `a.png`, or `b.tif/07` for a frame."""
    if framing.span is None:
        framing = replace(framing, span=files_span(listing, notify=False))
    source, folder, files = listing
    require(bool(files), f"There are no images under {source}. {_KNOWN}")
    places = [(name, number) for name, contents in files.items() for number in contents.frames]

    def decode(task: tuple[str, list[int]]) -> Iterable[np.ndarray | str]:
        """A lone image is decoded by a thread. A stack streams, and so is never held whole."""
        name, numbers = task
        if len(files[name].frames) == 1:
            return [framing.decode(folder / name)]
        return framing.decode_frames(folder / name, numbers)

    def produce(positions: Sequence[int]) -> Iterator[np.ndarray | str]:
        by_file = groupby((places[i] for i in positions), key=lambda place: place[0])
        tasks = ((name, [number for _, number in wanted]) for name, wanted in by_file)
        return chain.from_iterable(in_threads(decode, tasks))

    labels = [label for name, contents in files.items() for label in _labels(name, contents)]
    sums = checksums(folder, list(files))
    return decode_images(source, labels, sums, produce, framing)[0]


def _labels(name: str, contents: Contents) -> list[str]:
    """Frames count from 1, in numbers of one length, so that their files sort in this order."""
    count = len(contents.frames)
    return [name] if count == 1 else [f"{name}/{i + 1:0{len(str(count))}d}" for i in range(count)]


def decode_images(
    source: Path,
    names: list[str],
    contents: list[str | None],
    produce: Callable[[Sequence[int]], Iterator[np.ndarray | str]],
    framing: Framing,
) -> tuple[Observations, list[int]]:
    """Through the cache, the images that can be read, and their positions in `names`.

    Args:
        source: The folder or file, for messages.
        contents: The `checksums` of the files that hold the images.
        produce: For each of some rising positions, gives the image or why there is none.
    """
    shape = (len(names), framing.channels, framing.size, framing.size)
    with without_size_warnings():
        values, failed = cached_images([contents, asdict(framing)], shape, produce)
    names = list(map(printable, names))
    named = some([f"{names[i]} ({why})" for i, why in failed.items()])
    require(len(values) > 0, f"No image in {source} can be read: {named}. {_KNOWN}")
    if failed:
        warn(f"Skipped {len(failed)} of {len(names)} images in {source}: {named}.")
    kept = [i for i in range(len(names)) if i not in failed]
    return Observations(values, labels=pd.Index([names[i] for i in kept], name="file")), kept
