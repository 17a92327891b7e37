"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".*.partial*"
"""Matches what a killed process leaves behind."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside `path`, with its suffix, that is renamed to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the process id, which containers and nodes that share a disk have in common.
    partial = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.strerror and str(error.filename or partial) == str(partial):
            error.filename = str(path)  # A full disk names no file.
        raise
    finally:
        partial.unlink(missing_ok=True)
