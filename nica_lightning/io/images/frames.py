"""What every kind of image file gives: its frames, each of which is one image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


@dataclass(frozen=True)
class Frame:
    """One image as it is stored, which is converted a part at a time.

    Attributes:
        size: Width and height.
        crop: Gives a part. Up to eight bits, it is one of Pillow's images. Otherwise it is the
            stored values, `(H, W)` or `(H, W, C)`, as grey or RGB and then perhaps opacity.
        orientation: How to turn it upright, in Exif's numbering.
        white_is_zero: Whether the stored values grow towards black.
        premultiplied: Whether the colours have been multiplied by the opacity.
    """

    size: tuple[int, int]
    crop: Callable[[Box], Image.Image | np.ndarray]
    orientation: int = 1
    white_is_zero: bool = False
    premultiplied: bool = False


class Frames(Protocol):
    """An open image file.

    Attributes:
        pixels: How many the first frame has.
        deep: Whether any frame has more than eight bits.
        floats: Whether any frame is of floating-point numbers.
        spare_bands: Whether any frame has bands that are neither its colours nor its opacity.
    """

    pixels: int
    deep: bool
    floats: bool
    spare_bands: bool

    def numbers(self) -> list[int]:
        """The frames that are images in their own right, unlike a thumbnail or a mask."""

    def load(self, number: int) -> Frame:
        """A frame, which lasts until the next is loaded. Rising numbers are quickest."""


def strips(size: tuple[int, int], pixels: int, multiple: int = 1) -> Iterator[Box]:
    """Boxes of about so many `pixels` that cover a frame, whose heights are a `multiple`."""
    width, height = size
    rows = max(1, pixels // (width * multiple)) * multiple
    for top in range(0, height, rows):
        yield 0, top, width, min(top + rows, height)


def colours(values: np.ndarray) -> np.ndarray:
    """Stored values as `(H, W, 1)` or `(H, W, 3)`, without their opacity."""
    values = np.atleast_3d(values)
    return values[..., : 3 if values.shape[2] >= 3 else 1]
