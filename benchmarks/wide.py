"""Fewer sources than channels: accuracy, the choice of their number, and real tables.

    python benchmarks/wide.py [PART ...] [--output DIR]

It resumes from DIR/results.csv. The parts are accuracy, others, counts, tails and tables.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cost import timed
from recordings import stocks
from sklearn.decomposition import PCA, FastICA
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale
from tasks import FIRST_SEED, SHARED, wide
from threadpoolctl import threadpool_limits

from nica_lightning import NonlinearICA
from nica_lightning.analysis.baselines import BASELINES
from nica_lightning.experiments.runner import markdown, run_units
from nica_lightning.metrics.mcc import mcc

MAIN = {"A, 30%": ("A", 0.3), "AA, 2%": ("AA", 0.02), "AA, 20%": ("AA", 0.2)}
MAIN |= {"AAA, 10%": ("AAA", 0.1), "RRR, 2%": ("RRR", 0.02)}
TASKS = {name: partial(wide, *task) for name, task in MAIN.items()} | {
    "BB, 10%": partial(wide, "BB", 0.1),
    "CS, 10%": partial(wide, "CS", 0.1),
    "AA, 10% with 3 degrees of freedom": partial(wide, "AA", 0.1, tails=3),
    "AA, 10%, uniform sources": partial(wide, "AA", 0.1, prior="uniform"),
    "AA, 10%, oscillators": partial(wide, "AA", 0.1, prior="gaussian", dynamics="oscillators"),
    "AA, 10%, 1,000 rows": partial(wide, "AA", 0.1, rows=1000),
    "AA, 10%, 200 channels": partial(wide, "AA", 0.1, channels=200),
    "Linear, 30%, 400 x 4,096": partial(wide, "L", 0.3, channels=4096, rows=400),
    "Linear, 30%, 60 x 100,000": partial(wide, "L", 0.3, k=3, channels=100_000, rows=60),
}
COUNTED = {name: TASKS[name] for name in MAIN} | {
    f"{name}, {k} sources": partial(TASKS[name], k=k)
    for k in (3, 8)
    for name in ("AA, 20%", "RRR, 2%")
}


def fitted(x, n_components, seed):
    return timed(NonlinearICA(n_components, random_state=seed, device="cpu").fit, x)


def supervised(x, sources, seed):
    """The ceiling: a network that is shown the sources of four rows in five, on the others."""
    x, n = scale(x), len(x) * 4 // 5
    network = MLPRegressor(hidden_layer_sizes=(64, 64), activation="tanh", random_state=seed)
    network.set_params(solver="lbfgs", max_iter=300, alpha=1.0).fit(x[:n], sources[:n])
    return mcc(network.predict(x[n:]), sources[n:])


def accuracy(task, seed):
    found = TASKS[task](seed).read()
    x, s = found.values, found.sources
    seconds, ica = fitted(x, s.shape[1], seed)
    scores = {"Default": mcc(ica.transform(x), s)}
    scores |= {name: mcc(method(x, s.shape[1]), s) for name, method in BASELINES.items()}
    scores["Lead"] = scores["Default"] - scores["Gaussianise + FastICA"]
    # With more channels than rows a network can only memorise, and regression is the ceiling.
    few = x if x.shape[1] < len(x) else PCA(s.shape[1]).fit_transform(x)
    scores["Supervised"] = supervised(few, s, seed)
    return [scores | {"Surface": ica.summary_["surface"], "CPU seconds": seconds}]


def count(task, seed):
    found = COUNTED[task](seed).read()
    seconds, ica = fitted(found.values, "auto", seed)
    return [{"Right": float(ica.n_components_ == found.sources.shape[1]), "CPU seconds": seconds}]


def tails(task, seed):
    x = wide("L", float(task), seed, k=3, channels=10, tails=3).read().values
    return [{"Called nonlinear": float(fitted(x, 3, seed)[1].summary_["depth"] > 0)}]


def table(task, seed):
    if task == "hydraulic":
        x, k = pd.read_parquet(SHARED / "hydraulic" / "cycles.parquet").to_numpy(float), 8
        truth = pd.read_csv(SHARED / "hydraulic" / "truth.csv").to_numpy(float)
    else:
        x, k, truth = stocks(), 5, None

    def score(ica):
        if truth is not None:
            return mcc(ica.transform(x), truth, "spearman")
        return 1 - np.square(x - ica.inverse_transform(ica.transform(x))).mean() / x.var(0).mean()

    (seconds, ours), theirs = fitted(x, k, seed), FastICA(k, max_iter=500, random_state=seed)
    return [{"Default": score(ours), "FastICA": score(theirs.fit(x)), "CPU seconds": seconds}]


# name: (what to measure, on which tasks, on how many sets of each)
PARTS = {
    "accuracy": (accuracy, MAIN, 5),
    "others": (accuracy, [name for name in TASKS if name not in MAIN], 1),
    "counts": (count, COUNTED, 2),
    "tails": (tails, ["0.05", "0.1", "0.3", "0.6"], 10),
    "tables": (table, ["hydraulic", "stocks15"], 5),
}


def summary(results):
    groups = results.drop(columns="seed").dropna(axis=1, how="all").groupby("task", sort=False)
    means = groups.mean(numeric_only=True).map("{:.3f}".format)
    if "Lead" in means:
        means["Lead"] = groups["Lead"].min().map("{:+.3f}".format)
        means["Surface"] = groups["Surface"].agg(lambda kinds: ", ".join(sorted(set(kinds))))
    if "CPU seconds" in means:
        del means["CPU seconds"]
        means["Longest, CPU seconds"] = groups["CPU seconds"].max().map("{:.0f}".format)
    return markdown(means.rename(columns={"Lead": "Least lead"}).reset_index(names="Task"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--output", type=Path, default=Path("results/wide"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    for part in args.parts:
        measure, tasks, sets = PARTS[part]
        units = [{"task": task, "seed": FIRST_SEED + i} for task in tasks for i in range(sets)]
        print(summary(run_units(args.output / part, part, units, measure)))


if __name__ == "__main__":
    main()
