"""What the scoreboard is made of: parts, each of which measures its tasks and gives one table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
FIRST_SEED = 1000
"""Figures are reported from here on. Develop on lower seeds."""


@dataclass
class Task:
    """`measure(seed)` gives rows of results. It runs for `sets` seeds, if `needs` exists."""

    measure: Callable[[int], list[dict]]
    sets: int = 5
    needs: Path | None = None
    first_seed: int = FIRST_SEED


@dataclass
class Part:
    """`table(results)` gives Markdown, from the tasks' rows with their `task` and `seed`.

    `short` are the tasks of a short run. `figure(results)` gives a picture for the `page`.
    """

    tasks: dict[str, Task]
    table: Callable[[pd.DataFrame], str]
    short: dict[str, Task] = field(default_factory=dict)
    figure: Callable | None = None
    page: str = "benchmarks.md"


def means(results, digits, lowest_wins=()):
    """Each task's mean score by method. The best of a line is bold, with those that round to it."""
    scores = results.pivot_table("score", "task", "method", sort=False)
    table = scores.map(f"{{:.{digits}f}}".format)
    shown = table.astype(float)
    best = shown.max(axis=1).mask(shown.index.isin(lowest_wins), shown.min(axis=1))
    return table.mask(shown.eq(best, axis=0), "**" + table + "**").mask(scores.isna(), "")


def span(values):
    return " to ".join(str(int(value)) for value in sorted({values.min(), values.max()}))
