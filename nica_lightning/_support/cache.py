"""Where downloads, decoded images and their features are kept."""

import os
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DAYS_KEPT = 30
"""An entry that nothing has opened for this long is removed. It outlasts a cluster's jobs."""


def cache_dir() -> Path:
    """`$NICA_CACHE_DIR` or the user's cache folder, created if need be."""
    folder = Path(os.environ.get("NICA_CACHE_DIR") or user_cache_path("nica-lightning"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def mark_used(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):  # The cache may be read-only, or another user's.
            os.utime(path)


def remove_unused(folder: Path) -> None:
    """Remove the entries that have not been marked as used for a long time."""
    oldest = time.time() - _DAYS_KEPT * 24 * 3600
    # By the digest in their names: NICA_CACHE_DIR may be a folder with other files under images/.
    for path in folder.glob(f"*{'[0-9a-f]' * 16}*"):
        with suppress(OSError):  # Another process may have it open, or have just removed it.
            if path.suffix in (".json", ".uint8", ".npz") and path.stat().st_mtime < oldest:
                path.unlink()
