"""Where downloads, decoded images and their features are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_dir() -> Path:
    """`$NICA_CACHE_DIR` or the user's cache folder, created if need be."""
    folder = Path(os.environ.get("NICA_CACHE_DIR") or user_cache_path("nica-lightning"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder
