"""The pages of a TIFF, through tifffile.

Pillow reads the ordinary ones, so that those need no extra. It garbles or refuses many others, and
takes quadratic time over a stack of pages.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from nica_lightning._support.errors import missing_extra, require
from nica_lightning.io.images.frames import Box, Frame

_Tag = ExifTags.Base
_IMAGE_DEPTH = 32997
"""The tag of a page that is a volume."""
_BYTE = 256
_SIGNATURES = (b"II*\0", b"MM\0*")
_BIG_SIGNATURES = (b"II+\0", b"MM\0+")

# The values of the tag PhotometricInterpretation.
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_COLOUR_BANDS = {_WHITE_IS_ZERO: 1, _GREY: 1, _PALETTE: 1, _RGB: 3, _YCBCR: 3, _LAB: 3, _CMYK: 4}
# Of ExtraSamples, SampleFormat and Compression.
_PREMULTIPLIED, _OPACITY = 1, 2
_UNSIGNED, _FLOAT = 1, 3
_UNCOMPRESSED, _JPEG = 1, (6, 7)
_USUAL_COMPRESSIONS = (*range(1, 9), 32773, 32946)
"""None, those of faxes, LZW, JPEG, Deflate and PackBits."""

_ORDINARY = {
    *((kind, _UNSIGNED, (n,), ()) for kind in (_WHITE_IS_ZERO, _GREY, _PALETTE) for n in (1, 4, 8)),
    *((kind, _UNSIGNED, (8,) * _COLOUR_BANDS[kind], ()) for kind in (_RGB, _YCBCR, _LAB, _CMYK)),
    (_GREY, _UNSIGNED, (8, 8), (_OPACITY,)),
    (_RGB, _UNSIGNED, (8, 8, 8, 8), (_OPACITY,)),
    (_GREY, _UNSIGNED, (16,), ()),
    (_RGB, _UNSIGNED, (16, 16, 16), ()),
    (_GREY, _FLOAT, (32,), ()),
}
"""Interpretation, sample format, each band's bits, and extra samples."""
_MOST_PIXELS = 178_956_970
"""Pillow's limit for one image."""
_MOST_BYTES = 8 * _MOST_PIXELS
"""What so many pixels take with four bands of 16 bits. A page is held in memory whole."""
_LEAST_OPACITY = 1 / 4
"""Of 16 bits, a camera's 14 fill no more. An image that is nowhere so opaque would hardly show."""


def needs_tifffile(path: Path) -> bool:
    """Whether the file is a TIFF, and is more than one page of an ordinary kind."""
    with path.open("rb") as file:
        header = file.read(8)
        if not header.startswith(_SIGNATURES):
            return header.startswith(_BIG_SIGNATURES)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header)
        file.seek(tags.next)
        tags.load(file)
    if _Tag.ImageWidth not in tags:  # It is damaged, as Pillow will say.
        return False
    number_format = tags.get(_Tag.SampleFormat, (_UNSIGNED,))[0]
    compression = tags.get(_Tag.Compression, _UNCOMPRESSED)
    bits = tags.get(_Tag.BitsPerSample, (1,))
    extras = tags.get(_Tag.ExtraSamples, ())
    description = str(tags.get(_Tag.ImageDescription))
    return (
        bool(tags.next)
        or "images=" in description  # ImageJ's stacks of over 4 GB describe their first page alone,
        or '"truncated"' in description  # and so may tifffile's.
        or _IMAGE_DEPTH in tags
        or max(tags.get(_Tag.ColorMap, [_BYTE])) < _BYTE  # Pillow would read it as black.
        or (tags.get(_Tag.PhotometricInterpretation), number_format, bits, extras) not in _ORDINARY
        or (tags.get(_Tag.PlanarConfiguration, 1) != 1 and (len(bits) > 1 or max(bits) > 8))
        or compression not in _USUAL_COMPRESSIONS
        or (number_format == _FLOAT and compression != _UNCOMPRESSED and tags.prefix == b"MM")
    )


class TiffFrames:
    """`Frames` that stay open until `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        try:
            import imagecodecs  # noqa: F401  tifffile needs it for most compressions.
            import tifffile
        except ImportError as error:
            raise missing_extra(f"{error.name} for {path.name}", "tiff") from None
        self._file: Any = stack.enter_context(tifffile.TiffFile(path))
        self._slices: list[tuple[int, int]] = []
        """For each frame, its page and its depth in that page, which may be a volume."""
        self._loaded: tuple[int, np.ndarray] | None = None
        self.pixels = 0
        self.deep = self.floats = self.spare_bands = False
        for index in range(len(self._file.pages)):
            page: Any = self._file.pages.get(index)
            if page.is_reduced or page.is_mask:
                continue
            self._slices += [(index, depth) for depth in range(self._depth(page))]
            self.pixels = self.pixels or page.imagewidth * page.imagelength
            self.deep |= _is_deep(page)
            self.floats |= page.sampleformat == _FLOAT
            self.spare_bands |= _has_spare_bands(page)

    def numbers(self) -> list[int]:
        """With one more, which fails to load, if the last page points to another that is lost."""
        handle = self._file.filehandle
        handle.seek(self._file.pages.next_page_offset)
        is_cut_off = any(handle.read(self._file.tiff.offsetsize))
        return list(range(len(self._slices) + is_cut_off))

    def load(self, number: int) -> Frame:
        require(bool(self._slices), "it has no page in full size")
        require(number < len(self._slices), "the file is cut off here")
        index, depth = self._slices[number]
        page = self._file.pages.get(index)
        known = (_WHITE_IS_ZERO, _GREY, _RGB) if _is_deep(page) else _COLOUR_BANDS
        require(page.photometric in known, "its kind of colours is not read; save it as RGB")
        require(
            page.imagewidth * page.imagelength <= _MOST_PIXELS and page.nbytes <= _MOST_BYTES,
            f"a page is past the limit of {_MOST_PIXELS:,} pixels or {_MOST_BYTES:,} bytes",
        )
        if self._loaded is None or self._loaded[0] != index:
            self._loaded = index, self._stored(page)
        stored = self._loaded[1][:, depth]
        # The bands lie in planes, `(bands, H, W, 1)`, or side by side, `(1, H, W, bands)`.
        bands = np.moveaxis(stored[..., 0], 0, -1) if len(stored) > 1 else stored[0]
        shown = _shown_bands(page, bands)

        def crop(box: Box) -> Image.Image | np.ndarray:
            left, top, right, bottom = box
            values = bands[top:bottom, left:right, shown]
            if len(shown) == 2 and shown[1] not in _opacity_bands(page):  # Red and green.
                values = np.dstack([values, np.zeros_like(values[..., :1])])
            return values if _is_deep(page) else _as_image(page, values)

        size = (page.imagewidth, page.imagelength)
        orientation = int(page.tags.valueof("Orientation", 1))
        white_is_zero = page.photometric == _WHITE_IS_ZERO
        return Frame(size, crop, orientation, white_is_zero, _PREMULTIPLIED in page.extrasamples)

    def _is_unlisted_stack(self) -> bool:
        """Whether one page stands for many, whose pixels follow its own."""
        file = self._file
        described = len(file.pages) == 1 and (file.is_imagej or file.is_shaped)
        return described and file.series[0].is_truncated

    def _stored(self, page: Any) -> np.ndarray:
        """The page's values, `(planes, depth, H, W, bands in a plane)`."""
        if not self._is_unlisted_stack():
            return page.asarray(squeeze=False)
        pages = self._file.asarray(out="memmap").reshape(-1, *page.shaped)
        return pages[:, :, 0].swapaxes(0, 1)

    def _depth(self, page: Any) -> int:
        if self._is_unlisted_stack():
            return self._file.series[0].size // page.size
        return page.imagedepth


def _is_deep(page: Any) -> bool:
    return page.photometric != _PALETTE and page.dtype not in (np.uint8, np.bool_)


def _opacity_bands(page: Any) -> list[int]:
    """The first band that is marked as opacity, in a list that is empty if there is none."""
    extras = enumerate(page.extrasamples, start=page.samplesperpixel - len(page.extrasamples))
    return [band for band, kind in extras if kind in (_PREMULTIPLIED, _OPACITY)][:1]


def _has_spare_bands(page: Any) -> bool:
    named = _COLOUR_BANDS.get(page.photometric, 1) + len(_opacity_bands(page))
    return page.samplesperpixel > named


def _shown_bands(page: Any, bands: np.ndarray) -> list[int]:
    """The colours and then the opacity. Several bands of grey stand for red, green and blue."""
    opacity = _opacity_bands(page)
    others = [band for band in range(bands.shape[2]) if band not in opacity]
    if page.photometric in (_PALETTE, _CMYK, _YCBCR, _LAB):
        return others[: _COLOUR_BANDS[page.photometric]]
    if len(others) == 2:
        return others
    if opacity and _is_deep(page) and not _is_opacity(bands[..., opacity[0]]):
        return others[:3]
    return others[:3] + opacity


def _is_opacity(band: np.ndarray) -> bool:
    """Writers mark any fourth band as opacity, even infrared. A true one fills its type's range."""
    highest = band.max()
    if band.dtype.kind == "f":
        return bool(highest in (0, 1))
    return bool(highest == 0 or highest > _LEAST_OPACITY * np.iinfo(band.dtype).max)


def _as_image(page: Any, values: np.ndarray) -> Image.Image:
    """`(H, W, C)` values of up to eight bits, or a palette's indices."""
    if page.photometric == _PALETTE:
        palette = page.colormap.T
        if palette.max() >= _BYTE:  # As it should be. Like libtiff, take a smaller one as bytes.
            palette = palette // _BYTE
        return Image.fromarray(palette.astype(np.uint8)[values[..., 0].astype(int)])
    height, width, bands = values.shape
    mode = ("L", "LA", "RGB", "RGBA")[bands - 1]
    if not (page.photometric == _YCBCR and page.compression in _JPEG):  # Its decoder gives RGB.
        mode = {_CMYK: "CMYK", _YCBCR: "YCbCr", _LAB: "LAB"}.get(page.photometric, mode)
    pixels = values.astype(np.uint16) * 255 // (2**page.bitspersample - 1)
    return Image.frombytes(mode, (width, height), pixels.astype(np.uint8).tobytes())
