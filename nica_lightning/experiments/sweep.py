"""Running the grid of a Weights & Biases sweep file on this machine."""

import hashlib
import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.packaged import FOLDER, find_config
from nica_lightning.fitted import folder
from nica_lightning.report.gathering import REPORT

MOST_RUNS = 10_000
_LONGEST_NAME = 120
"""In characters. File systems allow 255 bytes, and the command adds a digest."""
_PROGRAMS = ("nica", "nica_lightning", "${program}")
_OWN_FLAGS = ("--run_dir", "--ckpt_path")
_STOPS = (signal.SIGINT, signal.SIGTERM)


class Point(NamedTuple):
    """One run of a grid: the name of its folder, and its arguments for `nica fit`."""

    name: str
    args: list[str]


class Sweep:
    """The `points` of a sweep file, or of the packaged one of that name."""

    def __init__(self, file: str) -> None:
        path = Path(file).expanduser()
        if not path.exists() and file.removeprefix("configs/") == "sweep.yml":
            path = FOLDER / "sweep.yml"
        try:
            spec = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise NicaError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        require(
            isinstance(spec, dict) and isinstance(spec.get("parameters"), dict),
            f"{path} is not a sweep file: it needs `parameters` and a `command`, as in sweep.yml.",
        )
        method = spec.get("method", "grid")
        require(method == "grid", f"Only a grid runs here. For `{method}`, use `wandb sweep`.")
        self.name = str(spec.get("name") or path.stem)
        command = _fit_arguments(spec.get("command"))
        axes = _axes(spec["parameters"])
        count = math.prod(map(len, axes.values()))
        require(
            count <= MOST_RUNS, f"The grid has {count:,} runs, past the limit of {MOST_RUNS:,}."
        )
        self.points = [
            _point(command, axes, values) for values in itertools.product(*axes.values())
        ]

    def run(self, point: Point, parent: Path) -> bool:
        """Fit, resume or pass over one point, in a process of its own. Whether it ended well."""
        run = parent / point.name
        if is_finished(run):
            return True
        args = [*point.args, f"--run_dir={run}"]
        if (run / folder.LAST).exists():
            args = [f"--config={run / folder.CONFIG}", f"--ckpt_path={run}"]
        variables = {"WANDB_MODE": "offline", "WANDB_RUN_GROUP": self.name, **os.environ}
        command = [sys.executable, "-m", "nica_lightning", "fit", *args]
        return _status(command, variables) == 0


def is_finished(run: Path) -> bool:
    """The report is the last file that a fit makes."""
    return (run / folder.SUMMARY).exists() and (run / REPORT).exists()


def _status(command: list[str], variables: dict[str, str]) -> int:
    """A signal reaches the fit, which saves and ends, and only then ends the sweep."""
    received = []

    def hand_on(number: int, _: Any) -> None:
        received.append(number)
        fit.send_signal(signal.SIGTERM)  # A terminal's Ctrl-C has reached it too, and counts once.

    fit = subprocess.Popen(command, env=variables)
    earlier = {number: signal.signal(number, hand_on) for number in _STOPS}
    status = fit.wait()
    for number, handler in earlier.items():
        signal.signal(number, handler)
    if received:
        print("The same command goes on with the sweep.", file=sys.stderr)
        sys.exit(128 + received[0])
    return status


def _fit_arguments(command: Any) -> list[str]:
    """What follows `nica fit`. No other program is ever started, whatever the file names."""
    words = list(map(str, command)) if isinstance(command, list) else []
    start = words.index("fit") if "fit" in words else 0
    require(
        start > 0 and Path(words[start - 1]).name in _PROGRAMS and "${args}" in words,
        "The sweep's `command` must be a list of `nica`, `fit`, any fixed options and `${args}`.",
    )
    return words[start + 1 :]


def _axes(parameters: dict[Any, Any], prefix: str = "") -> dict[str, list[str]]:
    """Each dotted name's values, as they are typed on a command line."""
    axes: dict[str, list[str]] = {}
    for key, given in parameters.items():
        name = f"{prefix}{key}"
        given = given if isinstance(given, dict) else {}
        if isinstance(given.get("parameters"), dict):
            axes |= _axes(given["parameters"], f"{name}.")
            continue
        values: Any = [given["value"]] if "value" in given else given.get("values")
        require(
            isinstance(values, list) and bool(values),
            f"The sweep's parameter {name} needs a `value`, or a list of `values`.",
        )
        typed = (
            json.dumps(v) if isinstance(v, list | dict | bool | None) else str(v) for v in values
        )
        axes[name] = list(dict.fromkeys(typed))
    return axes


def _point(command: list[str], axes: dict[str, list[str]], values: tuple[str, ...]) -> Point:
    """Named by what varies, and by a digest of all, so that an edited file mistakes no old run."""
    chosen = dict(zip(axes, values, strict=True))
    at = command.index("${args}")
    args = [*command[:at], *(f"--{k}={v}" for k, v in chosen.items()), *command[at + 1 :]]
    for flag in _OWN_FLAGS:
        require(
            not any(arg.partition("=")[0] == flag for arg in args),
            f"A sweep gives each run its own folder. Take {flag} out of the file.",
        )
    varied = [value for name, value in chosen.items() if len(axes[name]) > 1]
    words = re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(varied))[:_LONGEST_NAME].strip(".-")
    configs = re.findall(r"(?:^|\n)(?:--config|-c)[=\n](.*)", "\n".join(args))
    contents = [find_config(name).read_bytes() for name in configs]
    digest = hashlib.sha256(repr([args, contents]).encode()).hexdigest()[:8]
    return Point(f"{words or 'run'}-{digest}", args)
