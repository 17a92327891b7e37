"""Opening a file that may be compressed, or alone in a ZIP."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

from nica_lightning._support.errors import require
from nica_lightning.io.tables.sheet import listed


def unpacked(path: Path) -> Path:
    """`prices.csv` for `prices.csv.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def open_unpacked(path: Path) -> IO[bytes]:
    """The bytes of the file, or of the one that is packed in it."""
    return _OPENERS.get(path.suffix.lower(), _open_plain)(path)


def _open_plain(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_zip(path: Path) -> IO[bytes]:
    """macOS packs hidden files beside the user's: `__MACOSX/._table.csv` and `.DS_Store`."""
    with ZipFile(path) as archive:  # The file stays open until its member is closed.
        files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        names = [name for name in files if not PurePosixPath(name).name.startswith(".")]
        require(
            len(names) == 1,
            f"{path.name} holds {listed(names) or 'no file'}, not one table. Unpack it, and give "
            "the path of one table, or of a folder of prices.",
        )
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}
