"""Images decoded once into a uint8 memory map."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from nica_lightning.atomic import replacing
from nica_lightning.data.cache import cache_dir
from nica_lightning.errors import NicaError

_FORMAT = 1


def cached_images(
    settings: Any,
    contents: Any,
    shape: tuple[int, int, int, int],
    produce: Callable[[], Iterable[np.ndarray | str]],
) -> tuple[np.ndarray, dict[int, str]]:
    """Images from the cache, which is filled first if need be.

    Args:
        settings: Plain values that name the data set and how it is decoded.
        contents: Plain values that change when its files do. The older copy is then removed.
        shape: `(n, C, H, W)`, counting the images that may fail.
        produce: Gives each image, `(C, H, W)`, or the reason why there is none.

    Returns:
        A read-only map of the images that did not fail, and the others' positions and reasons.
    """
    prefix = _digest([_FORMAT, settings, shape[1:]])
    pixels = cache_dir() / "images" / f"{prefix}-{_digest([contents, shape])}.uint8"
    notes = pixels.with_suffix(".json")
    failed = _failures(pixels, notes, shape)
    if failed is None:
        try:
            failed = _fill(pixels, notes, shape[0], produce())
        except OSError as error:
            raise NicaError(
                f"Cannot write {np.prod(shape) / 1e6:,.0f} MB of decoded images to {pixels.parent} "
                f"({error.strerror}). Set NICA_CACHE_DIR to a folder with room."
            ) from error
        for old in pixels.parent.glob(f"{prefix}-*"):
            if old.stem != pixels.stem:
                with suppress(OSError):  # Another process may have it open.
                    old.unlink()
    kept = (shape[0] - len(failed), *shape[1:])
    if not kept[0]:
        return np.empty(kept, np.uint8), failed
    return np.memmap(pixels, np.uint8, "r", shape=kept), failed


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _failures(pixels: Path, notes: Path, shape: tuple[int, ...]) -> dict[int, str] | None:
    """What a complete cache recorded, or `None` if there is no such cache."""
    with suppress(OSError, ValueError):
        failed = dict(json.loads(notes.read_text(encoding="utf-8")))
        if pixels.stat().st_size == (shape[0] - len(failed)) * np.prod(shape[1:]):
            return failed
    return None


def _fill(pixels: Path, notes: Path, n: int, images: Iterable[np.ndarray | str]) -> dict[int, str]:
    failed = {}
    console = Console(stderr=True)
    hidden = not console.is_terminal and n < 1000
    with replacing(pixels) as partial, partial.open("wb") as file:
        for i, image in enumerate(
            track(images, "Caching images", n, console=console, disable=hidden)
        ):
            if isinstance(image, str):
                failed[i] = image
            else:
                file.write(image.tobytes())
    with replacing(notes) as partial:
        partial.write_text(json.dumps(list(failed.items())), encoding="utf-8")
    return failed
