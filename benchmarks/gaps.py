"""A tenth of the cells missing at random: what the sources lose, and how well gaps are filled."""

from functools import partial

import numpy as np
import pandas as pd
import wide
from cost import timed
from methods import flow
from mixtures import layers
from part import SHARED, Part, Task
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import StandardScaler

from nica_lightning.experiments.runner import markdown
from nica_lightning.metrics.mcc import mcc

MISSING = 0.1
MOST_ITERATED = 500
"""Columns. `IterativeImputer` fits a regression for each, and takes a quarter of an hour on 480."""


def with_gaps(x, seed):
    return np.where(np.random.default_rng([seed, 3]).random(x.shape) < MISSING, np.nan, x)


def error(filled, x, gappy):
    """The root mean square over the gaps, in deviations of each column."""
    deviations = np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)
    return float(np.sqrt(np.mean(((filled - x) / deviations)[np.isnan(gappy)] ** 2)))


def imputed(imputer, gappy):
    scaler = StandardScaler().fit(gappy)
    return scaler.inverse_transform(imputer.fit_transform(scaler.transform(gappy)))


def measure(x, sources, k, method, seed):
    gappy = with_gaps(x, seed)
    seconds, ica = timed(flow, gappy, k, seed)
    found = ica.transform(gappy)
    known = np.isfinite(found).all(1)
    imputers = {"`KNNImputer`": KNNImputer()}
    if x.shape[1] <= MOST_ITERATED:
        imputers["`IterativeImputer`"] = IterativeImputer(random_state=seed)
    errors = {name: error(imputed(each, gappy), x, gappy) for name, each in imputers.items()}
    row = {
        "MCC, complete": mcc(flow(x, k, seed).transform(x), sources, method),
        "With gaps": mcc(found[known], sources[known], method),
        "Error of `reconstruct`": error(ica.reconstruct(gappy), x, gappy),
    }
    return [row | errors | {"CPU seconds": seconds}]


def generated(data, seed):
    found = data(seed=seed).read()
    x, s = found.values, found.sources
    return measure(x, s, s.shape[1] if s.shape != x.shape else None, "pearson", seed)


def hydraulic(seed):
    x = pd.read_parquet(SHARED / "hydraulic" / "cycles.parquet").to_numpy(float)
    truth = pd.read_csv(SHARED / "hydraulic" / "truth.csv").to_numpy(float)
    return measure(x, truth, 8, "spearman", seed)


def table(results):
    means = results.drop(columns=["seed", "data"]).groupby("task", sort=False).mean()
    means.insert(2, "Change", means["With gaps"] - means["MCC, complete"])
    errors = ["Error of `reconstruct`", "`IterativeImputer`", "`KNNImputer`"]
    shown = means[["MCC, complete", "With gaps", "Change", *errors]].map("{:z.3f}".format)
    lowest = means[errors].eq(means[errors].min(axis=1), axis=0)
    shown[errors] = shown[errors].mask(lowest, "**" + shown[errors] + "**").replace("nan", "")
    shown["CPU seconds"] = means["CPU seconds"].map("{:.0f}".format)
    return markdown(shown.reset_index(names="Task"))


SQUARE = {f"{m}, k = m = {k}": partial(layers, m, k) for m, k in (("A", 5), ("A", 25), ("AA", 5))}
TASKS = {
    name: Task(partial(generated, lambda seed, data=data: data(seed)), sets=1)
    for name, data in (wide.MAIN | wide.OTHERS).items()
}
TASKS |= {name: Task(partial(generated, data), sets=1) for name, data in SQUARE.items()}
GAPS = Part(TASKS | {"`hydraulic`": Task(hydraulic, 1, SHARED / "hydraulic")}, table)
