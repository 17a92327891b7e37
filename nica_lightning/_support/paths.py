"""One path, several, or a pattern that stands for them."""

import glob
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nica_lightning._support.errors import require

Paths = str | Sequence[str]
"""Each item is a path, a pattern such as `runs/*.edf`, or a list of those in JSON."""


def expanded(given: Paths) -> list[str]:
    """Each file once, in the order given. A pattern's matches are in the order of their numbers."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    found = [path for item in items for path in _meant(os.fspath(item))]
    require(bool(found), "The list of files is empty.")
    by_place: dict[Path, str] = {}
    for path in found:
        by_place.setdefault(Path(path).expanduser().resolve(), path)
    return list(by_place.values())


def is_several(given: Paths) -> bool:
    """Whether `given` is a list or a pattern, even if that holds one file."""
    return not isinstance(given, str | os.PathLike) or expanded(given) != [os.fspath(given)]


def short_names(paths: Sequence[str]) -> list[str]:
    """The files' names; or, where two are alike, their paths from the folder that has them all."""
    names = [Path(path).name for path in paths]
    if len({name.casefold() for name in names}) == len(names):
        return names
    whole = [os.path.normpath(Path(path).expanduser().absolute()) for path in paths]
    return [Path(path).relative_to(os.path.commonpath(whole)).as_posix() for path in whole]


def _meant(item: str) -> list[str]:
    if os.path.lexists(path := Path(item).expanduser()):
        return [item]
    with suppress(ValueError):
        if isinstance(listed := json.loads(item), list):
            return expanded([str(each) for each in listed])
    if not re.search(r"[*?]|\[.+\]", item):
        return [item]
    found = glob.glob(str(path), recursive=True)  # noqa: PTH207 (It may be absolute.)
    matches = sorted(found, key=_by_numbers)
    require(bool(matches), f"There is no file that matches {item}. Check the path.")
    return matches


def _by_numbers(path: str) -> list[str | int]:
    """So that `run2` comes before `run10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]
