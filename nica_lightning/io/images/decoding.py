"""Decoding the images of one file to the model's size, within little memory."""

import math
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nica_lightning._support.errors import require
from nica_lightning.io.images.frames import Frame, Frames, colours, strips
from nica_lightning.io.images.pillow import PillowFrames
from nica_lightning.io.images.ranges import BYTES, Range, eight_bits
from nica_lightning.io.images.tiff import TiffFrames, needs_tifffile

_MOST_SIDE = 1024
_OVERSAMPLING = 4
"""A large image is first averaged down to about this many times its final side, which is quick."""
_LARGE_PIXELS = 4_000_000
"""Larger images are converted in strips of this size, since each conversion makes a copy."""
_HUGE_PIXELS = 16_000_000
"""Larger ones are decoded one at a time. Eight threads with smaller ones hold about 0.5 GB."""
_one_huge = threading.Lock()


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
        size = (self.size, self.size)
        method = Image.Resampling.BILINEAR
        if self.box is None:
            image = ImageOps.fit(image, size, method)
        else:
            left, top, right, bottom = np.multiply(self.box, image.size * 2)
            image = image.resize(size, method, (left, top, right, bottom))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def decode(self, file: Path | BinaryIO) -> np.ndarray | str:
        """The file's first image, or why it cannot be read."""
        try:
            with opened(file, _OVERSAMPLING * self.size, in_turn=True) as frames:
                frames.numbers()  # If they cannot be counted, the first must not stand for all.
                return self._framed(frames.load(0), self._span_of(frames))
        except Exception as error:  # The decoders raise many kinds on a damaged file.
            return _reason(error)

    def decode_frames(self, file: Path, numbers: Iterable[int]) -> Iterator[np.ndarray | str]:
        """For each of some rising frame numbers, the image or why it cannot be read."""
        with ExitStack() as stack:
            frames = None
            for number in numbers:
                try:
                    if frames is None:
                        frames = stack.enter_context(opened(file))
                        span = self._span_of(frames)
                    yield self._framed(frames.load(number), span)
                except Exception as error:
                    yield _reason(error)

    def _framed(self, frame: Frame, span: Range) -> np.ndarray:
        width, height = frame.size
        large = width * height > _LARGE_PIXELS
        factor = max(1, min(frame.size) // (_OVERSAMPLING * self.size)) if large else 1
        mode = "L" if self.channels == 1 else "RGB"
        small = Image.new(mode, (math.ceil(width / factor), math.ceil(height / factor)))
        for box in strips(frame.size, _LARGE_PIXELS, factor):
            strip = _as_shown(frame.crop(box), frame, span)
            small.paste(self._opaque(strip).reduce(factor), (0, box[1] // factor))
        small.getexif()[ExifTags.Base.Orientation] = frame.orientation
        ImageOps.exif_transpose(small, in_place=True)
        return self(small)

    def _opaque(self, image: Image.Image) -> Image.Image:
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("L" if self.channels == 1 else "RGB")

    def _span_of(self, frames: Frames) -> Range:
        span = self.span or BYTES
        # A file of floats from 0 to 1 may lie in one folder with 16-bit integers.
        if frames.floats and span[1] >= BYTES[1] and max(_extremes(frames) or span) <= 1:
            return 0, 1
        return span


@contextmanager
def opened(
    file: Path | BinaryIO, side: int = _MOST_SIDE, in_turn: bool = False
) -> Iterator[Frames]:
    """The file's frames, of which a JPEG's may shrink to `side`. Huge ones open `in_turn`."""
    # The file closes first, which frees its pixels before the next thread takes its turn.
    with ExitStack() as turn, ExitStack() as stack:
        frames: Frames
        if isinstance(file, Path) and needs_tifffile(file):
            frames = TiffFrames(file, stack)
        else:
            frames = PillowFrames(file, side, stack)
        if in_turn and frames.pixels > _HUGE_PIXELS:
            turn.enter_context(_one_huge)
        yield frames


def without_size_warnings() -> AbstractContextManager:
    """Pillow refuses what is over twice the size at which it warns; the rest is read with care."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def extremes(file: Path) -> Range | None:
    """The least and greatest value in the frames of more than eight bits that can be read."""
    try:
        with opened(file, in_turn=True) as frames:
            return _extremes(frames)
    except Exception:  # Decoding names the file and the reason.
        return None


def _extremes(frames: Frames) -> Range | None:
    found: list[float] = []
    for number in frames.numbers():
        with suppress(Exception):  # Decoding names the frame and the reason.
            frame = frames.load(number)
            parts = (frame.crop(box) for box in strips(frame.size, _LARGE_PIXELS))
            deep = (colours(part) for part in parts if isinstance(part, np.ndarray))
            ends = [float(end) for values in deep for end in (values.min(), values.max())]
            if np.isfinite(ends).all():
                found += ends
    return (min(found), max(found)) if found else None


def _as_shown(part: Image.Image | np.ndarray, frame: Frame, span: Range) -> Image.Image:
    """A part of the frame in eight bits, with black as zero and colours apart from opacity."""
    image = _from_deep(part, span) if isinstance(part, np.ndarray) else part
    if frame.premultiplied and image.mode in ("LA", "RGBA"):
        mode = image.mode.replace("A", "a")  # Pillow's name for it.
        image = Image.frombytes(mode, image.size, image.tobytes()).convert(image.mode)
    if frame.white_is_zero:
        bands = zip(image.getbands(), image.split(), strict=True)
        inverted = [band if name == "A" else ImageOps.invert(band) for name, band in bands]
        image = Image.merge(image.mode, inverted)
    return image


def _from_deep(values: np.ndarray, span: Range) -> Image.Image:
    """Pillow's own conversion would clip 16-bit and floating-point pixels."""
    require(bool(np.isfinite(values).all()), "some pixels are NaN or infinite")
    pixels = eight_bits(colours(values), span)
    if values.ndim == 3 and values.shape[2] > pixels.shape[2]:
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        pixels = np.dstack([pixels, eight_bits(values[..., -1], (0, opaque))])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a format that is read"
    if isinstance(error, LookupError | EOFError):  # Their own words say nothing to a user.
        return "damaged or cut off"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
