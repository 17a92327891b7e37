"""Keeps `--output` off the files that a command reads, and off a run's own."""

from pathlib import Path
from typing import Any

from nica_lightning.errors import require
from nica_lightning.runs import checkpoint, folder

_OWN = (folder.SOURCES, folder.METRICS, "stability.csv", "attributes.csv", "figures")


def require_safe(output: str, run: str, data: dict[str, Any] | None, source: str = "") -> None:
    """`data` is the spec of the run's datamodule, and `source` the command's input."""
    target, home = Path(output).expanduser().resolve(), folder.folder_of(checkpoint.locate(run))
    settings = data["init_args"] if data else {}
    guarded = [
        ("the input", source),
        *(("the run's data", settings.get(key)) for key in ("path", "root")),
        *(("a file of the run", home / name) for name in _OWN),
    ]
    for what, path in guarded:
        require(
            not (
                path
                and target.exists()
                and target.is_relative_to(Path(path).expanduser().resolve())
            ),
            f"--output {output} would overwrite {what}. Choose another name.",
        )
