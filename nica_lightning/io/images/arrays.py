"""Images from arrays: in memory, in `.npy` and `.npz` files, or in a torch `Dataset`."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from nica_lightning._support.cache import cache_dir
from nica_lightning._support.errors import NicaError, require
from nica_lightning.io.images.cache import cached_images, checksums, remembered
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.ranges import BYTES, Range, eight_bits, pixel_range
from nica_lightning.observations import Observations, thinned

SUFFIXES = (".npy", ".npz")
_IMAGE_KEYS = ("imgs", "images", "image", "x", "data")
_FACTOR_KEYS = ("latents_values", "factors", "sources")
_CHANNELS = (1, 3, 4)
_PROBED_ITEMS = 1000
"""A Dataset's range is judged on this many items, since each may be slow to get."""
_LAYOUTS = "(n, H, W), (n, H, W, C) or (n, C, H, W), with 1, 3 or 4 channels"


@dataclass
class Stack:
    """Images that are not yet framed, and what is known about them.

    Attributes:
        images: Gives each image in turn, as it is stored.
        extremes: Gives the least and greatest stored value.
        identity: A checksum of their file, if they have one.
    """

    count: int
    images: Callable[[], Iterable[Any]]
    extremes: Callable[[], Sequence[float]]
    known: Callable[[], dict[str, Any]] = dict
    identity: str | None = None

    def first(self) -> np.ndarray:
        """The first image, `(H, W, C)`."""
        return _channels_last(next(iter(self.images())))

    def span(self) -> Range:
        """Black and white in the stored values."""
        return pixel_range(*self.extremes())

    def read(self, framing: Framing) -> Observations:
        """Framed, in a memory map."""
        shape = (self.count, framing.channels, framing.size, framing.size)

        def produce(positions: Sequence[int]) -> Iterator[np.ndarray]:
            return (_framed(image, framing) for image in (self.images() if positions else ()))

        if self.identity is not None:
            values, _ = cached_images([self.identity, asdict(framing)], shape, produce)
        else:  # Nothing tells when a Dataset has changed, so its file lasts only while it is open.
            with tempfile.TemporaryFile(dir=cache_dir()) as file:
                file.writelines(image.tobytes() for image in produce(range(self.count)))
                file.flush()
                values = np.memmap(file, np.uint8, "r", shape=shape)
        return Observations(values, **self.known())


def stack_of(source: Any) -> Stack:
    """The images in a file, an array, a tensor, a list or a Dataset."""
    if isinstance(source, Path):
        return _from_file(source)
    if _is_tensor(source):
        source = _as_array(source)
    if isinstance(source, np.ndarray | pd.DataFrame):
        values = np.asarray(source)
        _require_images(values.shape, values.dtype, "The array")
        return Stack(len(values), lambda: values, lambda: _extremes([values]))
    require(
        hasattr(source, "__len__") and hasattr(source, "__getitem__") and len(source) > 0,
        f"Images come as a path, an array, or a Dataset with a length and at least one item. "
        f"This is {type(source).__name__}.",
    )
    return _from_dataset(source)


def _from_dataset(dataset: Any) -> Stack:
    targets: dict[int, Any] = {}

    def images(positions: Iterable[int] = range(len(dataset))) -> Iterator[Any]:
        for i in positions:
            item = dataset[i]
            if isinstance(item, Mapping):
                factors = next((item[key] for key in _FACTOR_KEYS if key in item), None)
                item = item[_image_key(list(item), "The Dataset's items")], factors
            image, targets[i], *_ = (
                (*item, None) if isinstance(item, tuple | list) else (item, None)
            )
            yield image

    def known() -> dict[str, Any]:
        # A single number is a class, and a target of any other kind is not ours to read.
        rows = [_as_array(targets[i]) for i in range(len(dataset))]
        if any(r.ndim != 1 or r.dtype.kind not in "buif" or len(r) != len(rows[0]) for r in rows):
            return {}
        table = np.stack(rows)
        return _known(len(rows), **{"attributes" if _binary(table) else "factors": table})

    probed = thinned(range(len(dataset)), _PROBED_ITEMS)
    return Stack(len(dataset), images, lambda: _extremes(map(_as_array, images(probed))), known)


def _from_file(path: Path) -> Stack:
    require(path.is_file(), f"{path} does not exist.")
    (identity,) = checksums(path.parent, [path.name])
    with _reading(path):
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            stack = stack_of(stored)
        else:
            with stored:
                stack = _from_archive(path, stored)
    extremes = stack.extremes
    key = ["extremes", identity]
    return replace(stack, identity=identity, extremes=lambda: remembered(key, extremes))


def _from_archive(path: Path, archive: Any) -> Stack:
    """One image at a time, since dSprites is 3 GB once it is unpacked."""
    headers = {}
    for name in archive.files:
        with archive.zip.open(f"{name}.npy") as file:
            headers[name] = _header(file)
    stacks = [name for name, (shape, _, _) in headers.items() if len(shape) > 2]
    key = _image_key(stacks or archive.files, str(path))
    shape, fortran, dtype = headers[key]
    _require_images(shape, dtype, f"'{key}' in {path}")

    def images() -> Iterator[np.ndarray]:
        with _reading(path), zipfile.ZipFile(path) as packed, packed.open(f"{key}.npy") as file:
            if fortran:  # No image lies in one piece.
                yield from np.lib.format.read_array(file)
                return
            _header(file)
            size = int(np.prod(shape[1:])) * dtype.itemsize
            for _ in range(shape[0]):
                yield np.frombuffer(file.read(size), dtype).reshape(shape[1:])

    factors = next((archive[name] for name in _FACTOR_KEYS if name in archive), None)
    known = _known(shape[0], factors, archive.get("attributes"))
    return Stack(shape[0], images, lambda: _extremes(images()), lambda: known)


def _header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(file)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    return read(file)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except NicaError:
        raise
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise NicaError(
            f"Cannot read {path}: it is damaged, or holds Python objects instead of numbers. "
            "Save plain arrays with numpy.save or numpy.savez."
        ) from error


def _image_key(keys: list[str], where: str) -> str:
    named = [key for usual in _IMAGE_KEYS for key in keys if key.lower() == usual]
    require(
        bool(named) or len(keys) == 1,
        f"{where}: the images may be any of {keys}. Name them `images`.",
    )
    return (named or keys)[0]


def _require_images(shape: tuple[int, ...], dtype: np.dtype, what: str) -> None:
    coloured = len(shape) == 4 and (shape[1] in _CHANNELS or shape[3] in _CHANNELS)
    require(
        dtype.kind in "buif" and (len(shape) == 3 or coloured) and min(shape) > 0,
        f"{what} is {dtype} of shape {shape}. Images are numbers, such as uint8, of shape "
        f"{_LAYOUTS}.",
    )


def _known(
    count: int, factors: np.ndarray | None = None, attributes: np.ndarray | None = None
) -> dict[str, Any]:
    """The fields of `Observations` for tables of true factors and of yes-or-no attributes."""
    for name, table in (("factors", factors), ("attributes", attributes)):
        require(
            table is None
            or (
                table.ndim in (1, 2)
                and len(table) == count
                and table.dtype.kind in "buif"
                and bool(np.isfinite(table).all())
            ),
            f"The {name} must be a table of finite numbers, with a row for each of the {count:,} "
            "images.",
        )
    known: dict[str, Any] = {}
    if factors is not None:
        known["sources"] = factors.reshape(count, -1).astype(np.float64)
    if attributes is not None:
        require(_binary(attributes), "The attributes must be booleans, 0 and 1, or -1 and 1.")
        frame = pd.DataFrame(attributes.reshape(count, -1) > 0)
        known["attributes"] = frame.rename(columns=lambda i: f"attribute {i + 1}")
    return known


def _binary(table: np.ndarray) -> bool:
    return bool(np.isin(table, (0, 1)).all() or np.isin(table, (-1, 1)).all())


def _extremes(parts: Iterable[np.ndarray]) -> list[float]:
    """Bytes are taken to span 0 to 255, however dark, unless they are a mask of 0 and 1."""
    ends = [(p.min(), 255 if p.dtype == np.uint8 and p.max() > 1 else p.max()) for p in parts]
    table = np.array(ends, float)
    return [float(table.min()), float(table.max())]


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")  # Reading files needs no torch.


def _as_array(image: Any) -> np.ndarray:
    if _is_tensor(image):
        image = image.detach().cpu()
        return (image.float() if image.is_floating_point() else image).numpy()
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        usual = image.mode in ("L", "RGB") and not image.has_transparency_data
        image = image if usual else image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)


def _channels_last(image: Any) -> np.ndarray:
    values = _as_array(image)
    _require_images((1, *values.shape), values.dtype, "An image, as a stack of one,")
    values = np.atleast_3d(values)
    return values if values.shape[2] in _CHANNELS else values.transpose(1, 2, 0)


def _framed(image: Any, framing: Framing) -> np.ndarray:
    values = _channels_last(image)
    require(bool(np.isfinite(values).all()), "Some pixels are NaN or infinite. Mend them.")
    pixels = eight_bits(values, framing.span or BYTES)
    if pixels.shape == (framing.size, framing.size, framing.channels) and framing.box is None:
        return pixels.transpose(2, 0, 1)
    return framing(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
