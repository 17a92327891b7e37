"""Keeps `--output` off the files that a command reads, and off a run's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nica_lightning._support.errors import require
from nica_lightning.fitted import checkpoint, folder

_OWN = (
    *(folder.ROWS, folder.SOURCES, folder.METRICS, folder.LOADINGS, folder.UNMIXING),
    *(folder.STABILITY, "attributes.csv", "figures", "checkpoints"),
)


def require_safe(
    output: str, run: str, data: dict[str, Any] | None, sources: Sequence[str] = ()
) -> None:
    """`data` is the spec of the run's datamodule, and `sources` the command's inputs."""
    home = folder.folder_of(checkpoint.locate(run))
    settings = data["init_args"] if data else {}
    named = [path for key in ("path", "root") if (path := settings.get(key))]
    own_data = [
        Path(each) for path in named for each in ([path] if isinstance(path, str) else path)
    ]
    guarded = [
        *(("the input", Path(source)) for source in sources),
        # Data that lay in the run folder, or beside it, may have moved with it.
        *(
            ("the run's data", place / path.name)
            for path in own_data
            if path.suffix
            for place in (home, home.parent)
        ),
        *(("the run's data", path) for path in own_data),
        *(("a file of the run", home / name) for name in _OWN),
    ]
    _require_apart(output, guarded)


def require_outside(output: str, runs: list[Path]) -> None:
    """For a command that reads several run folders."""
    names = (*_OWN, "report.html")
    _require_apart(output, [("a file of the run", run / name) for run in runs for name in names])


def _require_apart(output: str, guarded: list[tuple[str, Path]]) -> None:
    target = Path(output).expanduser().resolve()
    if not target.exists():
        return
    for what, path in guarded:
        # Not by name: a disk may ignore letter case.
        path = path.expanduser()
        require(
            not (path.exists() and any(map(path.samefile, [target, *target.parents]))),
            f"--output {output} would overwrite {what}. Choose another name.",
        )
