"""Refuses a mistyped path at once, before the seconds that importing torch takes."""

import difflib
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.packaged import find_config
from nica_lightning._support.paths import Paths, expanded
from nica_lightning.cli.options import SWITCHES, options_in

# These read local files. To a plug-in, a path or an input may mean something else.
_READ_FILES = ("table", "stocks", "images")


def check_options(args: list[str]) -> None:
    """For `nica fit` and the other commands that take a config."""
    options = options_in(args)
    given = dict(options)
    if given.keys() & SWITCHES:
        return
    if run := (None if given.get("--ckpt_path") == "null" else given.get("--ckpt_path")):
        check_run(run)
    kind = None
    path = None
    for name in (value for flag, value in options if flag == "--config"):
        section = _data_section(find_config(str(name)))
        kind = section.get("class_path", kind)
        path = section.get("path", path)
    if "--data" in given:
        kind = given["--data"]
        path = None
    path = given.get("--data.path") or given.get("--data.init_args.path") or path
    # A run that is named may have moved, and taken its own copy of the rows along.
    if kind in _READ_FILES and isinstance(path, str) and path != "null" and not run:
        if kind != "table":
            _require_file(path)
        elif not path.startswith("["):  # The parser reads a list.
            _require_files(path)


def check_run(run: str, sources: Paths = ()) -> None:
    """For the commands that take a run, and perhaps an input to it."""
    path = Path(run).expanduser()
    require(path.exists(), f"There is no run folder or checkpoint at {path}.{_guess(path)}")
    config = (path if path.is_dir() else path.parent.parent) / "config.yaml"
    if sources and _data_section(config).get("class_path") in _READ_FILES:
        _require_files(sources)


def _data_section(config: Path) -> dict[str, Any]:
    """The datamodule's class and arguments. What is wrong with a config is said later."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        section = yaml.safe_load(config.read_text(encoding="utf-8-sig"))["data"]
        named: Any = {"class_path": section} if isinstance(section, str) else section
        return dict(named | (named.get("init_args") or {}))
    return {}


def _require_files(given: Paths) -> None:
    for name in expanded(given):
        _require_file(name)


def _require_file(name: str) -> None:
    path = Path(name).expanduser()
    if not path.exists():
        raise NicaError(f"There is no file {path}.{_guess(path) or ' Check the path.'}")


def _guess(path: Path) -> str:
    names = [each.name for each in path.parent.glob("*")]
    close = difflib.get_close_matches(path.name, names, n=1, cutoff=0.8)
    return f" Did you mean {path.with_name(close[0])}?" if close else ""
