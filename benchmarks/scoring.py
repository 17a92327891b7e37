"""`nica score`: false alarms on new rows, and planted faults found, beside two usual detectors."""

from functools import partial

import numpy as np
import pandas as pd
import recordings
from methods import flow
from mixtures import wide
from part import SHARED, Part, Task
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import IsolationForest

from nica_lightning.data.synthetic import Synthetic
from nica_lightning.experiments.runner import markdown

LEVEL, NEW_ROWS, SPACING, SHIFT = 0.01, 20_000, 40, 2.0
"""Every 40th new row gets a fault in one column, such as a shift by two of its deviations."""


def rivals(x, seed):
    """Each detector's score, as a function of rows."""
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)
    gaussian = EmpiricalCovariance().fit(x / scale)
    forest = IsolationForest(random_state=seed).fit(x)
    return {
        "Mahalanobis": lambda rows: gaussian.mahalanobis(rows / scale),
        "`IsolationForest`": lambda rows: -forest.score_samples(rows),
    }


def planted(x, seed):
    """Half of the faults shift a cell, and half give it its value from another row."""
    rng = np.random.default_rng([seed, 4])
    rows = np.arange(SPACING, len(x), SPACING)
    columns = rng.integers(x.shape[1], size=len(rows))
    shifted = x[rows, columns] + SHIFT * x.std(0)[columns] * rng.choice([-1, 1], len(rows))
    swapped = x[rng.integers(len(x), size=len(rows)), columns]
    faulty = x.copy()
    faulty[rows, columns] = np.where(np.arange(len(rows)) % 2, shifted, swapped)
    return faulty, rows, columns


def generated(data, fitted, k, seed):
    """The rivals get the threshold that gives exactly 1% of false alarms on the new rows."""
    x, new = np.split(data(seed, fitted + NEW_ROWS).read().values, [fitted])
    faulty, rows, columns = planted(new, seed)
    ica = flow(x, k, seed)
    scores = ica.score_rows(faulty).iloc[rows]
    found = (scores["p_value"] < LEVEL).to_numpy()
    blamed = (scores["blame"] == [f"x{j + 1}" for j in columns]).to_numpy()
    row = {"alarms": (ica.score_rows(new)["p_value"] < LEVEL).mean(), "Found": found.mean()}
    for name, score in rivals(x, seed).items():
        row[name] = np.mean(score(faulty[rows]) > np.quantile(score(new), 1 - LEVEL))
    return [row | {"Blamed rightly": blamed[found].mean()}]


def later(read, k, seed):
    """Fitted to the first half. The rivals' thresholds give 1% there."""
    x, new = np.array_split(read(), 2)
    row = {"later": (flow(x, k, seed).score_rows(new)["p_value"] < LEVEL).mean()}
    for name, score in rivals(x, seed).items():
        row[name] = np.mean(score(new) > np.quantile(score(x), 1 - LEVEL))
    return [row]


def table(results):
    percent = "{:.1%}".format
    others = ["Mahalanobis", "`IsolationForest`"]
    made = results.dropna(subset="alarms").groupby("task", sort=False)
    first = made[["Found", *others, "Blamed rightly"]].mean().map(percent)
    extremes = (made["alarms"].agg(end).map(percent) for end in ("min", "max"))
    first.insert(0, "False alarms", pd.concat(extremes, axis=1).agg(" to ".join, axis=1))
    real = results.dropna(subset="later").set_index("task")[["later", *others]].map(percent)
    real = real.rename(columns={"later": "Alarms in the later half"})
    return "\n".join(
        markdown(each.reset_index(names=name))
        for name, each in (("Task", first), ("Recording", real))
    )


def square(mixing, k=5, **options):
    return lambda seed, rows: Synthetic(mixing, k, rows, seed=seed, **options)


def sensors():
    table = pd.read_csv(SHARED / "light_tunnel" / "sensors.csv")
    return table.drop(columns="regime").to_numpy(float)


def cycles():
    return pd.read_parquet(SHARED / "hydraulic" / "cycles.parquet").to_numpy(float)


OSCILLATORS = {"prior": "gaussian", "dynamics": "oscillators"}
MADE = {
    "L, k = 5": (square("L"), 10_000, None, 3),
    "A, k = 5": (square("A"), 10_000, None, 3),
    "A, k = 5, 2,000 rows": (square("A"), 2000, None, 3),
    "A, k = 15": (square("A", 15), 5000, None, 3),
    "AA, k = 5": (square("AA"), 10_000, None, 3),
    "`products`": (square("products", 4), 10_000, None, 2),
    "Oscillators, A": (square("A", **OSCILLATORS), 10_000, None, 3),
    "Wide AA, 10%": (lambda seed, rows: wide("AA", 0.1, seed, rows=rows), 10_000, 5, 2),
}
REAL = {
    "`foetal_scalp`, r01": (lambda: recordings.foetal("r01")[0], None, "foetal_scalp"),
    "`eeglab_sample`": (recordings.eeglab, None, "eeglab_sample"),
    "`eeg_eye_state`": (recordings.eye_state, None, "eeg_eye_state"),
    "`stocks15`": (recordings.stocks, None, "stocks15"),
    "`light_tunnel`": (sensors, None, "light_tunnel"),
    "`hydraulic`": (cycles, 8, "hydraulic"),
}
SCORING = Part(
    {name: Task(partial(generated, *task), sets) for name, (*task, sets) in MADE.items()}
    | {name: Task(partial(later, *task), 1, SHARED / at) for name, (*task, at) in REAL.items()},
    table,
)
