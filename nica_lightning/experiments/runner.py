"""Runs an experiment's units of work, so that an interrupted run loses at most one."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import require

Row = dict[str, Any]


def run_units(
    output: Path, title: str, units: Sequence[Row], work: Callable[..., list[Row]]
) -> pd.DataFrame:
    """Call `work(**unit)` for each unit that `output/results.csv` lacks; give all their rows.

    A unit is a dictionary of plain settings. Its rows are saved with those settings in front. A
    unit counts as done only if every setting is equal, so a quick run never passes for a full one.
    """
    output.mkdir(parents=True, exist_ok=True)
    path = output / "results.csv"
    saved: list[Any] = pd.read_csv(path).to_dict("records") if path.exists() else []
    require(
        not path.exists() or (bool(saved) and "unit" in saved[0]),
        f"{path} was not written by an experiment. Choose another --output.",
    )
    done = {row["unit"] for row in saved}
    by_key = {json.dumps(unit, sort_keys=True): unit for unit in units}
    left = [key for key in by_key if key not in done]
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=3600) as progress:
        task = progress.add_task(title, total=len(by_key), completed=len(by_key) - len(left))
        for key in left:
            saved += [{**by_key[key], **row, "unit": key} for row in work(**by_key[key])]
            with replacing(path) as partial:
                pd.DataFrame(saved).to_csv(partial, index=False)
            progress.advance(task)
    return pd.DataFrame([row for row in saved if row["unit"] in by_key]).drop(columns="unit")


def markdown(table: pd.DataFrame) -> str:
    """A table's columns, without its index, as Markdown."""
    lines: list[Any] = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
