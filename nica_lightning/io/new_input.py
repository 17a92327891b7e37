"""Which of a run's options for reading its own file hold for another file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nica_lightning._support.errors import NicaError, muted, warn
from nica_lightning._support.paths import Paths

OF_ONE_FILE = ("encoding", "skip_rows", "max_rows")
"""These would garble or cut a plain file, such as one that the run itself has written."""


def is_own(source: str | os.PathLike[str], own: Paths | None) -> bool:
    """Whether `source` is one of the files `own`, to which a run was fitted."""
    paths = [own] if isinstance(own, str | os.PathLike) else own or []
    return Path(source).expanduser().resolve() in [Path(p).expanduser().resolve() for p in paths]


def options_for(
    source: Any, own: Paths | None, options: dict[str, Any], read: Callable[..., object]
) -> dict[str, Any]:
    """The options for `read(source, **options)`, where the run was fitted to the file `own`.

    Those of one file go to `own`, and to another only if it opens with them and not without.
    """
    general = {name: value for name, value in options.items() if name not in OF_ONE_FILE}
    if general == options or not isinstance(source, str | os.PathLike):
        return general

    def opens(given: dict[str, Any]) -> bool:
        try:
            with muted():
                read(source, **given)
        except NicaError:
            return False
        return True

    if not is_own(source, own) and (opens(general) or not opens(options)):
        return general
    if cuts := [f"--data.{name} {options[name]}" for name in OF_ONE_FILE[1:] if options.get(name)]:
        warn(f"Only a part of {Path(source).name} is read: {' '.join(cuts)}.")
    return options
