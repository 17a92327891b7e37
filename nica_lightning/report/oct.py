"""The figures of the OCT experiments."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def drift_figure(
    sources: Mapping[str, np.ndarray],
    times: np.ndarray,
    scores: Mapping[str, Mapping[str, np.ndarray]],
) -> Figure:
    """Three scatter plots above three curves.

    Args:
        sources: `(n, 2)` points by title. The first are the truth, which colours them all.
        times: `(t,)`.
        scores: By score and then by model, `(runs, t)`. A band spans the runs around their mean.
    """
    figure = Figure(figsize=(9, 5.8), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    hue = np.arctan2(*next(iter(sources.values())).T)
    for axis, (title, points) in zip(top, sources.items(), strict=True):
        axis.scatter(*points.T, c=hue, cmap="hsv", s=4, linewidths=0)
        axis.set(title=title, xlim=(-4, 4), ylim=(-4, 4), aspect=1, xlabel="$s_1$", ylabel="$s_2$")
    for axis, (title, models) in zip(bottom, scores.items(), strict=True):
        for label, runs in models.items():
            axis.plot(times, runs.mean(0), label=label)
            axis.fill_between(times, runs.min(0), runs.max(0), alpha=0.2)
        axis.set(title=title, xlabel="time")
    bottom[0].legend(frameon=False)
    return figure


def amari_figure(results: pd.DataFrame) -> Figure:
    """Each data set's Amari distance, from the columns `mixing`, `d`, `method` and `amari`."""
    results = results.dropna(subset="amari")
    cells = results["mixing"] + "\nd = " + results["d"].astype(str)
    places, labels = pd.factorize(cells)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axis = figure.subplots()
    for i, method in enumerate(results["method"].unique()):
        chosen = (results["method"] == method).to_numpy()
        axis.scatter(places[chosen] + 0.16 * (i - 1.5), results["amari"][chosen], 12, label=method)
    axis.set_xticks(range(len(labels)), labels)
    axis.set(yscale="log", ylabel="Amari distance", xlim=(-0.6, len(labels) - 0.4))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
