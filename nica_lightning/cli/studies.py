"""`nica sweep` and `nica compare`."""

from pathlib import Path

from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import require
from nica_lightning.cli.overwriting import require_outside
from nica_lightning.experiments.sweep import Sweep, is_finished
from nica_lightning.io.tables import write_table
from nica_lightning.report.comparison import Comparison

PAGE = "comparison.html"


def sweep(file: str, run_dir: str) -> None:
    grid = Sweep(file)
    parent = Path(run_dir).expanduser()
    failed = []
    for number, point in enumerate(grid.points, 1):
        done = ", done already" if is_finished(parent / point.name) else ""
        print(f"Run {number} of {len(grid.points)}: {point.name}{done}", flush=True)
        if not grid.run(point, parent):
            failed.append(point.name)
    if finished := [str(parent / point.name) for point in grid.points if point.name not in failed]:
        compare(finished, str(parent / PAGE))
    require(
        not failed,
        f"{len(failed)} of {len(grid.points)} runs failed, as shown above: {', '.join(failed)}. "
        "The same command tries those again.",
    )


def compare(runs: list[str], output: str | None) -> None:
    comparison = Comparison.of([Path(run).expanduser() for run in runs])
    print(comparison.brief().reset_index().to_string(index=False))
    if output is None:
        return
    require_outside(output, comparison.runs)
    path = Path(output).expanduser()
    if path.suffix.lower() in (".html", ".htm"):
        with replacing(path) as draft:
            draft.write_text(comparison.page(), encoding="utf-8")
    else:
        write_table(comparison.whole(), path)
    print(f"Wrote {path}")
