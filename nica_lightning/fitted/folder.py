"""The files of a run folder, and claiming one."""

import itertools
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from nica_lightning._support.atomic import PARTIAL, replacing
from nica_lightning._support.errors import NicaError
from nica_lightning.registry import plain

CONFIG, SUMMARY, METRICS, SOURCES = "config.yaml", "summary.json", "metrics.csv", "sources.csv"
LOADINGS, UNMIXING = "loadings.csv", "unmixing.csv"
STABILITY, TRUST = "stability.csv", "stability.json"
ROWS, LOCK = "data.parquet", "run.lock"
LAST, BEST = "checkpoints/last.ckpt", "checkpoints/best.ckpt"
_LATER_FILES = (LAST, SUMMARY, SOURCES)


def folder_of(checkpoint: Path) -> Path:
    """The run folder in which a checkpoint lies."""
    parent = checkpoint.absolute().parent
    return parent.parent if parent.name == "checkpoints" else parent


def require_free(folder: Path, config: dict[str, Any] | None = None) -> None:
    """Refuse a folder in which a run would overwrite something.

    A run with this `config` that was stopped before its first checkpoint has nothing to lose.
    """
    if config is not None and _stopped_at_once(folder, config):
        return
    for name in (CONFIG, LAST, BEST, SUMMARY, METRICS, SOURCES):
        if (folder / name).exists():
            resume = f", or resume it with --config {folder / CONFIG} --ckpt_path {folder / LAST}"
            raise NicaError(
                f"{folder} already holds a run ({name}). Choose another folder"
                f"{resume if (folder / LAST).exists() else ''}."
            )


def _stopped_at_once(folder: Path, config: dict[str, Any]) -> bool:
    if not (folder / CONFIG).is_file() or any((folder / name).exists() for name in _LATER_FILES):
        return False
    # The first epoch's row and best weights are written just before its checkpoint.
    if (folder / METRICS).is_file() and len((folder / METRICS).read_bytes().splitlines()) > 2:
        return False
    text = (folder / CONFIG).read_text(encoding="utf-8", errors="replace")
    return text == _as_yaml(config) or not (text or (folder / BEST).exists())  # Or killed in claim.


def new_inside(parent: Path) -> Path:
    """A new, empty folder that is named by the time."""
    stem = time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other fits out of `folder`. The system lifts the lock of a process that dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise NicaError(
            f"Another fit is writing {folder}. Wait for it or stop it. If none is running, "
            f"delete {folder / LOCK}."
        ) from None
    with lock:
        yield


def claim(folder: Path, config: dict[str, Any], restart: bool = False) -> None:
    """Take `folder` by writing its config. To `restart` a run there, hold its lock."""
    require_free(folder, config if restart else None)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).touch(exist_ok=restart)  # Of two that start without the lock, one fails here.
    try:
        with replacing(folder / CONFIG) as partial:
            partial.write_text(_as_yaml(config), encoding="utf-8")
    except OSError:
        (folder / CONFIG).unlink()
        raise


def _as_yaml(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def remove_partial_files(folder: Path) -> None:
    """Remove the half-written files of a run that was killed."""
    for place in ("", "checkpoints", "figures"):
        for path in (folder / place).glob(PARTIAL):
            if path.is_dir():  # The draft of a recording, which may have several files.
                shutil.rmtree(path)
            else:
                path.unlink()


def read_groups(folder: Path) -> dict[str, list[str]]:
    """The sources of each group that `nica stability` found.

    A run needs no verdict to be used, so one that is missing, older or damaged has no groups.
    """
    try:
        groups = json.loads((folder / TRUST).read_text(encoding="utf-8"))["groups"]
        return {group["name"]: list(group["sources"]) for group in groups}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    with replacing(folder / SUMMARY) as partial:
        partial.write_text(json.dumps(plain(summary), indent=2) + "\n", encoding="utf-8")
