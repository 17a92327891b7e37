"""A user's own images."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.data.base import DataModule
from nica_lightning.data.splits import contiguous_split
from nica_lightning.io.images.arrays import SUFFIXES, Stack, stack_of
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.files import files_span, read_images
from nica_lightning.io.images.listing import Listing, find_images
from nica_lightning.io.images.ranges import BYTES, Range
from nica_lightning.metrics.mcc import varying
from nica_lightning.observations import Observations

DEVICE_BATCH = 64
"""The images that each device takes in a step, unless a batch size is given."""
_SIDE, _LEAST_SIDE = 64, 8
_FAR_BRIGHTER = 3
"""Two more bits make a range four times as wide. Less may be a highlight in a range of floats."""


class ImageData(DataModule):
    """A data set of images, whose model takes new ones from files, an array or a Dataset."""

    framing: Framing

    def __init__(self, batch_size: int | None = None, holdout: bool = True) -> None:
        super().__init__(DEVICE_BATCH if batch_size is None else batch_size, holdout)
        self.batch_per_device = batch_size is None

    def read_input(self, source: Any, columns: list[str]) -> Observations:
        return read_framed(source, self.framing)


class Images(ImageData):
    """The images under a folder or in an array, each cropped to its central square.

    Args:
        root: A folder, whose subfolders are read too, a file with many frames, such as a TIFF, or
            a `.npy` or `.npz` file. In Python it may be an array or a torch Dataset.
        image_size: The side, in pixels, to which images are resized. By default 64, or an array's
            own side if that is smaller.
        channels: 3 for colour, 1 for grey. By default 3, or 1 for a grey array.
        batch_size: Images per optimiser step over all devices together; by default 64 for each.
        holdout: Keep 15% of the images for validation and 10% for testing.
        pixel_range: The stored values of black and white, such as `[0,4095]`, in arrays and in
            files of more than eight bits. By default they are found from the data set's extremes.
    """

    def __init__(
        self,
        root: str | None = None,
        image_size: int | None = None,
        channels: int | None = None,
        batch_size: int | None = None,
        holdout: bool = True,
        pixel_range: list[float] | None = None,
    ) -> None:
        super().__init__(batch_size, holdout)
        require(
            pixel_range is None or (len(pixel_range) == 2 and pixel_range[0] < pixel_range[1]),
            f"pixel_range is black and then white, such as [0,4095], not {pixel_range}.",
        )
        self.root, self.image_size, self.channels = root, image_size, channels
        self.span = (pixel_range[0], pixel_range[1]) if pixel_range else None
        self.framing = Framing(
            _SIDE if image_size is None else image_size,
            3 if channels is None else channels,
            span=self.span,
        )
        self._found: dict[str, Any] = {}

    def source(self) -> Any:
        """A path, an array or a torch Dataset. A subclass may give its own."""
        if self.root is None:
            raise NicaError("No images were given. Add --data.root DIR, or a .npy or .npz file.")
        return self.root

    @property
    def arguments(self) -> dict[str, Any]:
        """With what the data decided, so that the fitted model reads new images alike."""
        given = super().arguments
        if not isinstance(given.get("root"), str | PathLike | None):
            given["root"] = None
        return {name: self._found.get(name, value) for name, value in given.items()}

    def prepare_data(self) -> None:
        if isinstance(self.root, str | PathLike):  # Only files are cached.
            self._read(notify=False)

    def read(self) -> Observations:
        images = self._read(notify=True)
        if images.sources is not None:
            kept = varying(images.sources)
            images.sources = images.sources[:, kept] if kept.any() else None
        # Files are usually sorted by kind, so long blocks would hold out whole kinds.
        shuffled = np.random.default_rng(0).permutation(len(images.values))
        split = contiguous_split(shuffled, self.holdout)
        images.split = {part: np.sort(rows) for part, rows in split.items()}
        return images

    def _read(self, notify: bool) -> Observations:
        source, framing = _as_path(self.source()), self.framing
        if _is_image_path(source):
            listing = find_images(source, notify)
            self._settle(replace(framing, span=self.span or files_span(listing, notify)))
            images = read_images(listing, self.framing, notify)
            require(
                source.is_dir() or len(images.values) > 1,
                f"{source} is one image. Give --data.root a folder of images, a file with many "
                "frames, or a .npy or .npz file.",
            )
            return images
        stack = stack_of(source)
        height, width, channels = stack.first().shape
        size = self.image_size or max(min(height, width, _SIDE), _LEAST_SIDE)
        channels = self.channels or min(channels, 3)
        self._settle(Framing(size, channels, span=self.span or stack.span()))
        return stack.read(self.framing)

    def _settle(self, framing: Framing) -> None:
        self.framing, span = framing, framing.span
        self._found = {"image_size": framing.size, "channels": framing.channels}
        self._found["pixel_range"] = None if span in (None, BYTES) else list(span or ())


def read_framed(source: Any, framing: Framing) -> Observations:
    """New images for a fitted model: a folder, a file, an array, one image or a Dataset."""
    source = _as_path(source)
    if _is_image_path(source):
        listing = find_images(source, notify=True)
        return read_images(listing, replace(framing, span=_files_span_for(listing, framing.span)))
    shape = tuple(getattr(source, "shape", ()))
    side, channels = framing.size, framing.channels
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
    own, kind = stack.span(), stack.first().dtype
    if fitted is None:
        return own
    if kind.kind in "ui" and kind.itemsize > 1 and not _in_units(fitted):
        return fitted
    return own if own == BYTES or _in_units(own) != _in_units(fitted) else fitted


def _in_units(span: Range) -> bool:
    """Whether pixels are shares or standard deviations, rather than counts."""
    return span[1] < BYTES[1] / 8


def _as_path(source: Any) -> Any:
    return Path(source).expanduser() if isinstance(source, str | PathLike) else source


def _is_image_path(source: Any) -> bool:
    return isinstance(source, Path) and (source.is_dir() or source.suffix.lower() not in SUFFIXES)
