"""Reading new images as those of a run were read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning._support.errors import require, warn
from nica_lightning.io.images.arrays import SUFFIXES, Stack, stack_of
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.files import files_span, read_images
from nica_lightning.io.images.listing import Listing, find_images
from nica_lightning.io.images.ranges import BYTES, Range
from nica_lightning.io.inputs import Input
from nica_lightning.observations import Observations

SIDE = 64
"""In pixels, unless another is given."""
CELEBA_WIDTH, CELEBA_HEIGHT = 178, 218
"""Of the aligned faces as they were published, in pixels."""
_FAR_BRIGHTER = 3
"""Two more bits make a range four times as wide. Less may be a highlight in a range of floats."""


@dataclass(eq=False)
class ImageInput(Input):
    """The options with which `Images`, `CelebA` and `Blobs` frame an image."""

    image_size: int | None = None
    channels: int | None = None
    pixel_range: list[float] | None = None
    crop: int | None = None

    @property
    def framing(self) -> Framing:
        box = None
        if self.crop is not None:
            x = self.crop / CELEBA_WIDTH / 2
            y = self.crop / CELEBA_HEIGHT / 2
            box = (0.5 - x, 0.5 - y, 0.5 + x, 0.5 + y)
        return Framing(
            SIDE if self.image_size is None else self.image_size,
            3 if self.channels is None else self.channels,
            box,
            span=(self.pixel_range[0], self.pixel_range[1]) if self.pixel_range else None,
        )

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        return read_framed(source, self.framing)


def read_framed(source: Any, framing: Framing) -> Observations:
    """New images for a fitted model: a folder, a file, an array, one image or a Dataset."""
    source = as_path(source)
    if is_image_path(source):
        listing = find_images(source)
        return read_images(listing, replace(framing, span=_files_span_for(listing, framing.span)))
    shape = tuple(getattr(source, "shape", ()))
    side = framing.size
    channels = framing.channels
    if shape in ((side, side), (channels, side, side)) or (len(shape) == 3 and shape[2] in (1, 3)):
        source = source[None]
    elif hasattr(source, "getbands"):  # One of Pillow's images.
        source = [source]
    stack = stack_of(source)
    if stack.first().shape == (
        side,
        side,
        channels,
    ):  # Cropped already, as `reconstruct` gives them.
        framing = replace(framing, box=None)
    return stack.read(replace(framing, span=_span_for(stack, framing.span)))


def read_for_model(source: Any, shape: Sequence[int]) -> Observations:
    """`read_framed` for a model of `(C, H, W)` images whose datamodule has no reader for them."""
    if getattr(source, "dtype", None) == np.uint8 and list(source.shape[1:]) == list(shape):
        return Observations(source)
    require(shape[1] == shape[2], f"Give a uint8 array of images, each of shape {tuple(shape)}.")
    return read_framed(source, Framing(shape[1], shape[0]))


def _files_span_for(listing: Listing, fitted: Range | None) -> Range | None:
    """The fit's range for new files, unless they are plainly on another scale."""
    saw_counts = fitted is not None and not _in_units(fitted)
    own = files_span(listing, notify=not saw_counts)
    if fitted is None or own is None:
        return own
    if not saw_counts and not _in_units(own):
        return own
    if own[1] > _FAR_BRIGHTER * fitted[1]:
        warn(
            f"Pixels in {listing.source} lie far above {fitted[1]:g}, which was white in the fit, "
            "and are clipped. If they have more bits than the fit's images, convert them to match."
        )
    return fitted


def _span_for(stack: Stack, fitted: Range | None) -> Range:
    """The fit's range for new arrays, unless they are plainly on another scale.

    A few dark images may seem to have a narrower range, so their own is a last resort.
    """
    own = stack.span()
    kind = stack.first().dtype
    if fitted is None:
        return own
    if kind.kind in "ui" and kind.itemsize > 1 and not _in_units(fitted):
        return fitted
    return own if own == BYTES or _in_units(own) != _in_units(fitted) else fitted


def _in_units(span: Range) -> bool:
    """Whether pixels are shares or standard deviations, rather than counts."""
    return span[1] < BYTES[1] / 8


def as_path(source: Any) -> Any:
    return Path(source).expanduser() if isinstance(source, str | PathLike) else source


def is_image_path(source: Any) -> bool:
    return isinstance(source, Path) and (source.is_dir() or source.suffix.lower() not in SUFFIXES)
