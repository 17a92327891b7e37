"""Images decoded once into a uint8 memory map.

Many machines may share the cache, each with its own copy of the files. So an entry is named by what
the files contain, and nothing that is still in use is removed.
"""

import hashlib
import json
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from nica_lightning._support.atomic import replacing
from nica_lightning._support.cache import cache_dir, mark_used, remove_unused
from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning._support.team import team
from nica_lightning.io.images.threads import in_threads

_FORMAT = 4
"""Part of every entry's name. Raise it when any file comes to be decoded differently."""
_FEWEST_FOR_A_BAR = 1000
"""Fewer images take a moment, so a log file gets no progress bar for them."""
_SENT_BYTES = 2**19
"""Of decoded images, from one process to the others at a time."""


def cached_images(
    identity: Any,
    shape: tuple[int, int, int, int],
    produce: Callable[[Sequence[int]], Iterable[np.ndarray | str]],
) -> tuple[np.ndarray, dict[int, str]]:
    """Images from the cache, which the `team` fills first if need be.

    Args:
        identity: Plain values that determine the images, such as their files' `checksums`.
        shape: `(n, C, H, W)`, counting the images that may fail.
        produce: For each of some rising positions, gives the image, `(C, H, W)`, or the reason why
            there is none. Images that failed are asked for again on every call.

    Returns:
        A read-only map of the images that did not fail, and the others' positions and reasons.
    """
    notes = _entry([identity, shape])
    member = team()
    failed = _failures(notes) if member.leads_node else None
    lacking = member.leads_node and (
        failed is None or any(not isinstance(image, str) for image in produce(list(failed)))
    )
    if any(member.gather(lacking)):
        at_once = _SENT_BYTES // int(np.prod(shape[1:])) + 1
        images = member.map(produce, range(shape[0]), at_once)
        if lacking:
            failed = _filled(notes, shape, images)
        deque(images, maxlen=0)  # The others only decode.
    # A node's first process comes before its others, and they wait here until it has written.
    found = member.gather(failed)[: member.rank + 1]
    failed = next(each for each in reversed(found) if each is not None)
    pixels = _pixels(notes, failed)
    kept = (shape[0] - len(failed), *shape[1:])
    mark_used(notes, pixels)
    if not kept[0]:
        return np.empty(kept, np.uint8), failed
    return np.memmap(pixels, np.uint8, "r", shape=kept), failed


def _filled(
    notes: Path, shape: tuple[int, ...], images: Iterable[np.ndarray | str]
) -> dict[int, str]:
    remove_unused(notes.parent)
    try:
        return _fill(notes, shape[0], images)
    except OSError as error:
        raise NicaError(
            f"Cannot write {np.prod(shape) / 1e6:,.0f} MB of decoded images to {notes.parent} "
            f"({error.strerror}). Delete old files there, or set NICA_CACHE_DIR to a folder "
            "with room."
        ) from error


def checksums(root: Path, names: list[str]) -> list[str | None]:
    """A checksum of each file under `root`, or `None` where it cannot be read."""
    return of_each_file("checksum", root, names, _checksum)


def of_each_file(topic: str, root: Path, names: list[str], find: Callable[[Path], Any]) -> list:
    """The plain value that `find` gives for each file under `root`, or `None` if it has failed.

    But for those, the files are read again only when a name, size or time is new to the cache.
    """
    member = team()
    shares = member.gather([_stamp(root / name) for name in names[member.rank :: member.size]])
    require(
        sum(map(len, shares)) == len(names),
        f"The machines of this job have different files under {root}. Give each the same ones.",
    )
    stamps = [[name, shares[i % member.size][i // member.size]] for i, name in enumerate(names)]
    index = _entry([topic, str(root.resolve()), stamps])
    known = _read_notes(index) or {}
    unknown = sorted(set().union(*member.gather([name for name in names if name not in known])))

    def look(some: Sequence[str]) -> Iterable[Any]:
        return in_threads(find, (root / name for name in some))

    found = zip(unknown, member.map(look, unknown, len(names) + 1), strict=True)
    new = {name: value for name, value in found if value is not None}
    if new:
        known |= new
        with suppress(OSError), replacing(index) as partial:  # The index only saves time.
            _write_notes(partial, known)
    mark_used(index)
    return [known.get(name) for name in names]


def remembered(identity: Any, compute: Callable[[], Any]) -> Any:
    """The plain value that `compute` gives, which `identity` determines."""
    entry = _entry(identity)
    value = _read_notes(entry)
    if value is None:
        value = compute()
        with suppress(OSError), replacing(entry) as partial:  # It only saves time.
            _write_notes(partial, value)
    mark_used(entry)
    return value


def _read_notes(path: Path) -> Any:
    """`None` if they are absent or damaged."""
    with suppress(OSError, ValueError, TypeError):
        value, digest = json.loads(path.read_text(encoding="utf-8"))
        return value if digest == _digest(value) else None
    return None


def _write_notes(path: Path, value: Any) -> None:
    path.write_text(json.dumps([value, _digest(value)]), encoding="utf-8")


def _crc(path: Path) -> int | None:
    """Read in pieces, since the pages of a memory map would count towards the process's memory."""
    with suppress(OSError), path.open("rb") as file:
        crc = 0
        while piece := file.read(2**20):
            crc = zlib.crc32(piece, crc)
        return crc
    return None


def _stamp(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:  # A broken link is named when decoding it fails.
        return []
    return [status.st_size, status.st_mtime_ns]


def _checksum(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _entry(key: Any) -> Path:
    return cache_dir() / "images" / f"{_digest([_FORMAT, key])}.json"


def _pixels(notes: Path, failed: dict[int, str]) -> Path:
    """Named by the images that it lacks, so that a name never comes to hold other pixels."""
    return notes.with_name(f"{notes.stem}-{_digest(list(failed))}.uint8")


def _failures(notes: Path) -> dict[int, str] | None:
    """What a whole and sound cache recorded, or `None` if there is no such cache."""
    if (recorded := _read_notes(notes)) is None:
        return None
    failed = dict(recorded["failed"])
    pixels = _pixels(notes, failed)
    if _crc(pixels) == recorded["crc"]:
        return failed
    if pixels.exists():
        warn(f"The cached images in {pixels} are damaged, so they are decoded again.")
    return None


def _fill(notes: Path, n: int, images: Iterable[np.ndarray | str]) -> dict[int, str]:
    failed = {}
    console = Console(stderr=True)
    hidden = not console.is_terminal and n < _FEWEST_FOR_A_BAR
    with replacing(notes) as partial:
        draft = partial.with_suffix(".uint8")
        try:
            with draft.open("wb") as file:
                for i, image in enumerate(
                    track(images, "Caching images", n, console=console, disable=hidden)
                ):
                    if isinstance(image, str):
                        failed[i] = image
                    else:
                        file.write(image.tobytes())
            pixels = _pixels(notes, failed)
            crc = _crc(draft)
            # If another machine was quicker, it has its file open, and NFS would take that away.
            if _crc(pixels) != crc:
                draft.replace(pixels)
        finally:
            draft.unlink(missing_ok=True)
        _write_notes(partial, {"failed": list(failed.items()), "crc": crc})
    return failed
