"""The frames of an image file, through Pillow."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from nica_lightning.io.images.frames import Box, Frame

FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"),
    *("AVIF", "JPEG2000", "ICO", "PCX", "QOI", "TGA"),
)
"""Not all that Pillow knows: for EPS, say, it would run another program on the file."""
_GREY_AND_OPACITY = "LA;16B"
"""Pillow's name for those two in a PNG of 16 bits."""


class PillowFrames:
    """`Frames` that stay open until `stack` closes. A JPEG is decoded at `side` pixels or more."""

    spare_bands = False

    def __init__(self, file: Path | BinaryIO, side: int, stack: ExitStack) -> None:
        def open_again() -> ImageFile.ImageFile:
            return stack.enter_context(closing(Image.open(file, formats=FORMATS)))

        self._side = side
        self._image = open_again()
        self._low_bytes = open_again() if _low_byte_tiles(self._image) else None
        self.pixels = self._image.width * self._image.height
        self.floats = self._image.mode == "F"
        self.deep = self._image.mode.startswith(("I", "F")) or self._low_bytes is not None

    def numbers(self) -> list[int]:
        numbers = range(getattr(self._image, "n_frames", 1))
        if self._image.format != "MPO":
            return list(numbers)
        # A camera's JPEG may hold the other half of a stereo pair, but also previews and depths.
        kinds = []
        for number in numbers:
            self._image.seek(number)
            kinds.append((self._image.size, self._image.mode))
        return [number for number in numbers if kinds[number] == kinds[0]]

    def load(self, number: int) -> Frame:
        image = self._image
        low = self._low_bytes
        image.seek(number)
        if number == 0 and not getattr(image, "is_animated", False):
            image.draft(None, (self._side, self._side))  # A JPEG decodes much faster when small.
        image.load()  # A TIFF turns itself upright here, and may change its size.
        if low is not None:
            low.seek(number)
            is_grey = low.tile[0].args == _GREY_AND_OPACITY
            low.tile = _low_byte_tiles(low)

        def crop(box: Box) -> Image.Image | np.ndarray:
            part = image.crop(box)
            if low is not None:
                bands = [1, 1, 1, 3] if is_grey else slice(None)
                return (
                    np.asarray(part).astype(np.uint16) << 8 | np.asarray(low.crop(box))[..., bands]
                )
            return np.asarray(part) if self.deep else part

        return Frame(image.size, crop, image.getexif().get(ExifTags.Base.Orientation, 1))


def _low_byte_tiles(image: ImageFile.ImageFile) -> list:
    """Of 16-bit colour, Pillow keeps the high bytes. With the byte order swapped, the low ones."""
    swapped = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    tiles = []
    for tile in image.tile:
        arguments = tile.args
        raw, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
        if raw == _GREY_AND_OPACITY:
            tiles.append(tile._replace(args="RGBA"))  # Its four bytes, as they lie.
        elif isinstance(raw, str) and raw[:-1] in ("RGB;16", "RGBA;16"):
            tiles.append(tile._replace(args=(raw[:-1] + swapped[raw[-1]], *rest)))
        else:
            return []
    return tiles
