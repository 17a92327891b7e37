"""A user's own images."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from nica_lightning._support.errors import NicaError, require
from nica_lightning.data.base import DataModule
from nica_lightning.data.splits import contiguous_split
from nica_lightning.io.images.arrays import stack_of
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.files import files_span, read_images
from nica_lightning.io.images.input import SIDE, ImageInput, as_path, is_image_path, read_framed
from nica_lightning.io.images.listing import find_images
from nica_lightning.io.images.ranges import BYTES
from nica_lightning.metrics.mcc import varying
from nica_lightning.observations import Observations

DEVICE_BATCH = 64
"""The images that each device takes in a step, unless a batch size is given."""
_LEAST_SIDE = 8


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

    >>> Images(np.zeros((30, 20, 16), np.uint8)).read().values.shape
    (30, 1, 16, 16)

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
        self.root = root
        self.image_size = image_size
        self.channels = channels
        self.framing = ImageInput(image_size, channels, pixel_range).framing
        self.span = self.framing.span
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

    def read(self) -> Observations:
        images = self._read()
        if images.sources is not None:
            kept = varying(images.sources)
            images.sources = images.sources[:, kept] if kept.any() else None
        # Files are usually sorted by kind, so long blocks would hold out whole kinds.
        shuffled = np.random.default_rng(0).permutation(len(images.values))
        split = contiguous_split(shuffled, self.holdout)
        images.split = {part: np.sort(rows) for part, rows in split.items()}
        return images

    def _read(self) -> Observations:
        source = as_path(self.source())
        framing = self.framing
        if is_image_path(source):
            listing = find_images(source)
            self._settle(replace(framing, span=self.span or files_span(listing, notify=True)))
            images = read_images(listing, self.framing)
            require(
                source.is_dir() or len(images.values) > 1,
                f"{source} is one image. Give --data.root a folder of images, a file with many "
                "frames, or a .npy or .npz file.",
            )
            return images
        stack = stack_of(source)
        height, width, channels = stack.first().shape
        size = self.image_size or max(min(height, width, SIDE), _LEAST_SIDE)
        channels = self.channels or min(channels, 3)
        self._settle(Framing(size, channels, span=self.span or stack.span()))
        return stack.read(self.framing)

    def _settle(self, framing: Framing) -> None:
        self.framing = framing
        span = framing.span
        self._found = {"image_size": framing.size, "channels": framing.channels}
        self._found["pixel_range"] = None if span in (None, BYTES) else list(span or ())
