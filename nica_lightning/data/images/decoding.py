"""Decoding one image file to the model's size, within little memory."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from nica_lightning.data.images.ranges import BYTES, Range, eight_bits
from nica_lightning.errors import require

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MOST_SIDE = 1024
_OVERSAMPLING = 4
"""A large image is first averaged down to about this many times its final side, which is quick."""
_LARGE_PIXELS = 4_000_000
"""Larger images are converted in strips of this size, since each conversion makes a copy."""
_HUGE_PIXELS = 16_000_000
"""Larger ones are decoded one at a time. Eight threads with smaller ones hold about 0.5 GB."""
_one_huge = threading.Lock()

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Framing:
    """How every image becomes `(channels, size, size)`.

    Attributes:
        box: The part to keep, as shares of the frame: left, top, right, bottom. The default is
            the largest central square.
        span: Black and white in files of more than eight bits.
    """

    size: int
    channels: int
    box: tuple[float, float, float, float] | None = None
    span: Range | None = None

    def __post_init__(self) -> None:
        require(8 <= self.size <= _MOST_SIDE, f"image_size must be 8 to {_MOST_SIDE} pixels.")
        require(self.channels in (1, 3), f"channels is 1 (grey) or 3 (RGB), not {self.channels}.")

    def __call__(self, image: Image.Image) -> np.ndarray:
        image = self._opaque(image)
        size, method = (self.size, self.size), Image.Resampling.BILINEAR
        if self.box is None:
            image = ImageOps.fit(image, size, method)
        else:
            left, top, right, bottom = np.multiply(self.box, image.size * 2)
            image = image.resize(size, method, (left, top, right, bottom))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def decode(self, file: Path | BinaryIO) -> np.ndarray | str:
        """The file's image, or why it cannot be read."""
        try:
            with _opened(file, _OVERSAMPLING * self.size) as (image, deep):
                large = image.width * image.height > _LARGE_PIXELS
                factor = max(1, min(image.size) // (_OVERSAMPLING * self.size)) if large else 1
                mode = "L" if self.channels == 1 else "RGB"
                small = Image.new(mode, tuple(-(-side // factor) for side in image.size))  # type: ignore[arg-type]
                span = self._span_of(image)
                for box in _strips(image, factor):
                    strip = _from_deep(deep(box), span) if deep else image.crop(box)
                    small.paste(self._opaque(strip).reduce(factor), (0, box[1] // factor))
                small.getexif().update(image.getexif())
            ImageOps.exif_transpose(small, in_place=True)
            return self(small)
        except UnidentifiedImageError:
            return "not an image"
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
            return getattr(error, "strerror", None) or str(error) or type(error).__name__

    def _opaque(self, image: Image.Image) -> Image.Image:
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("L" if self.channels == 1 else "RGB")

    def _span_of(self, image: Image.Image) -> Range:
        span = self.span or BYTES
        # Floats from 0 to 1 may lie in one folder with 16-bit integers.
        if image.mode == "F" and span[1] >= BYTES[1] and np.max(image.getextrema()) <= 1:
            return 0, 1
        return span


def _from_deep(values: np.ndarray, span: Range) -> Image.Image:
    """Pillow's own conversion would clip 16-bit and floating-point pixels."""
    require(bool(np.isfinite(values).all()), "some pixels are NaN or infinite")
    pixels = eight_bits(values, span)
    if values.ndim == 3:
        pixels[..., 3:] = values[..., 3:] >> 8  # Opacity always has the whole 16 bits.
    return Image.fromarray(pixels)


def extremes(file: Path) -> Range | None:
    """The least and greatest value in a file of more than eight bits; else `None`."""
    try:
        with _opened(file, _MOST_SIDE, only_deep=True) as (image, deep):
            if deep is None:
                return None
            colours = (np.atleast_3d(deep(box))[..., :3] for box in _strips(image, 1))
            ends = np.array([(values.min(), values.max()) for values in colours], float)
    except Exception:  # `Framing.decode` names the file and the reason.
        return None
    return (ends.min(), ends.max()) if np.isfinite(ends).all() else None


@contextmanager
def _opened(
    file: Path | BinaryIO, side: int, only_deep: bool = False
) -> Iterator[tuple[Image.Image, Callable[[Box], np.ndarray] | None]]:
    """The image and, if it has more than eight bits, a reader of the stored values in a box."""
    with ExitStack() as stack:

        def open_again() -> ImageFile.ImageFile:
            image = stack.enter_context(Image.open(file, formats=_FORMATS))
            image.draft(None, (side, side))  # A JPEG decodes much faster at a fraction of its size.
            return image

        image, deep = open_again(), None
        if image.mode.startswith(("I", "F")):
            deep = lambda box: np.asarray(image.crop(box))  # noqa: E731
        elif (tiles := _low_byte_tiles(image)) is not None:
            low = open_again()
            low.tile = tiles

            def deep(box: Box) -> np.ndarray:
                return np.asarray(image.crop(box)).astype(np.uint16) << 8 | np.asarray(
                    low.crop(box)
                )

        if image.width * image.height > _HUGE_PIXELS and (deep or not only_deep):
            stack.enter_context(_one_huge)
            stack.callback(image.close)  # Frees the pixels before the next thread takes its turn.
        if deep or not only_deep:
            image.load()  # A TIFF turns itself upright here, and may change its size.
        yield image, deep


def _low_byte_tiles(image: ImageFile.ImageFile) -> list | None:
    """Of 16-bit colour, Pillow keeps the high bytes. With the byte order swapped, the low ones."""
    swapped = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    tiles = []
    for tile in image.tile:
        arguments = tile.args
        raw, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
        if not (isinstance(raw, str) and raw[:-1] in ("RGB;16", "RGBA;16")):
            return None
        tiles.append(tile._replace(args=(raw[:-1] + swapped[raw[-1]], *rest)))
    return tiles or None


def _strips(image: Image.Image, multiple: int) -> Iterator[Box]:
    """Boxes that cover the image, whose heights are a `multiple`."""
    rows = max(1, _LARGE_PIXELS // (image.width * multiple)) * multiple
    for top in range(0, image.height, rows):
        yield 0, top, image.width, min(top + rows, image.height)
