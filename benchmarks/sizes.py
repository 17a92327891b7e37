"""Large tables: whole fits beside a rival's, and how time and memory grow with the rows."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd
from accuracy import recovery
from cost import peak_megabytes, timed
from methods import one_thread
from part import Part, Task

from nica_lightning.data.synthetic import Synthetic
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import markdown
from nica_lightning.training.fit import fit

# (rows, sources, sets, our method and its rival)
RACES = [
    (30_000, 32, 3, ["Default", "`max_depth=0`"]),
    (100_000, 64, 3, ["`max_depth=0`", "FastICA"]),
    (6_000, 300, 1, ["Default", "FastICA"]),
    (20_000, 1_000, 1, ["`max_depth=0`"]),
]
LONG = [(10_000, "none"), (100_000, "none"), (1_000_000, "none"), (1_000_000, "oscillators")]


def long_fit(rows, dynamics, seed):
    one_thread()
    imports, data = peak_megabytes(), Synthetic("A", 25, rows, seed=seed, dynamics=dynamics)
    seconds, result = timed(fit, Recipe("table.yaml").model(), data, seed=seed)
    row = {"method": "Default", "score": result.summary["mcc"], "seconds": seconds}
    return [row | {"megabytes": peak_megabytes() - imports}]


def in_new_process(function, *arguments):
    """A process's peak memory never falls, and a spawned child would inherit this one's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def table(results):
    lines = []
    for task, rows in results.groupby("task", sort=False):
        fits = rows.groupby("method", sort=False)[["seconds", "score"]].mean()
        ours, *rival = (f"{m}: {t:.1f} s, MCC {r:.3f}" for m, t, r in fits.itertuples())
        peak = rows["megabytes"].max()
        memory = f"{peak:,.0f} MB" if pd.notna(peak) else ""
        lines.append({"Data": task, "Ours": ours, "Beside": "".join(rival), "Peak memory": memory})
    return markdown(pd.DataFrame(lines))


SIZES = Part(
    {
        f"L, {rows:,} × {k:,}": Task(
            partial(recovery, partial(Synthetic, "L", k, rows), methods=methods), sets
        )
        for rows, k, sets, methods in RACES
    }
    | {
        f"A, {rows:,} × 25{', oscillators' * (dynamics != 'none')}": Task(
            partial(in_new_process, long_fit, rows, dynamics), sets=1
        )
        for rows, dynamics in LONG
    },
    table,
)
