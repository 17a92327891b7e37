"""MCC of the default flow beside three baselines.

    python benchmarks/accuracy.py [--short] [--output DIR]

It resumes from DIR/results.csv. The short form takes one data set of four tasks.
"""

import argparse
import time
import warnings
from pathlib import Path

import torch
from picard import picard
from tasks import TASKS
from threadpoolctl import threadpool_limits

from nica_lightning.analysis.baselines import BASELINES
from nica_lightning.experiments.recipes import Recipe, sources_of
from nica_lightning.experiments.runner import markdown, run_units
from nica_lightning.metrics.mcc import mcc
from nica_lightning.training.fit import fit

SHORT = ("A, k = 10", "AA, k = 5", "BBB, k = 5", "A, k = 15, gamma")


def picard_sources(x, n_components=None, seed=0):
    with warnings.catch_warnings(action="ignore"):
        options = {"ortho": False, "extended": True, "max_iter": 200, "random_state": seed}
        return picard(x.T, n_components=n_components, **options)[2].T


LINEAR_METHODS = BASELINES | {"Picard": picard_sources}


def score(task, seed):
    data, k = TASKS[task].data(seed=seed), TASKS[task].n_components
    data.setup()
    x, true = data.observations.values, data.observations.sources
    model, began = Recipe("table.yaml").model(n_components=k), time.process_time()
    summary = fit(model, data, seed=seed).summary
    row = {"seconds": time.process_time() - began, "depth": summary["depth"]}
    row |= {"prior": summary["prior"], "default": mcc(sources_of(model, data), true)}
    return [row | {name: mcc(method(x, k), true) for name, method in LINEAR_METHODS.items()}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("results/accuracy"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    units = [
        {"task": task, "seed": seed}
        for task in (SHORT if args.short else TASKS)
        for seed in range(1 if args.short else TASKS[task].sets)
    ]
    groups = run_units(args.output, "accuracy", units, score).groupby("task", sort=False)
    table = groups[["default", *LINEAR_METHODS]].mean().map("{:.4f}".format)
    table.insert(1, "its lowest", groups["default"].min().map("{:.4f}".format))
    table["depth"] = groups["depth"].agg(
        lambda d: " to ".join(map(str, sorted({*d.agg(["min", "max"])})))
    )
    table["CPU s"] = groups["seconds"].mean().map("{:.1f}".format)
    print(markdown(table.reset_index()))


if __name__ == "__main__":
    main()
