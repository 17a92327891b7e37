"""The rows in their two or three sources, coloured by column, so that a fold can be seen."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import rankdata

MOST_POINTS = 3000
_ACROSS, _LONGEST_NAME = 4, 24
_SHOWN = (0.002, 0.998)
"""The quantiles of a source between which its axis runs, with a margin."""


def coordinates_figure(sources: np.ndarray, values: np.ndarray, columns: Sequence[str]) -> Figure:
    """For finite `sources`, `(n, 2 or 3)`, of the rows `values`. The columns are evenly picked."""
    pairs = list(itertools.combinations(range(sources.shape[1]), 2))
    count = min(len(columns), _ACROSS * (2 if len(pairs) == 1 else 1))
    picked = np.linspace(0, len(columns) - 1, count).round().astype(int)
    across = min(count, _ACROSS)
    down = -(-count * len(pairs) // across)
    figure = Figure(figsize=(2.2 * across + 0.7, 2.2 * down), layout="constrained")
    low, high = np.quantile(sources, _SHOWN, axis=0)
    limits = np.column_stack([low, high]) + np.outer(high - low, [-0.06, 0.06])
    for panel, ((i, j), column) in enumerate(itertools.product(pairs, picked), 1):
        axes = figure.add_subplot(down, across, panel, xlim=limits[i], ylim=limits[j])
        shade = rankdata(values[:, column]) / len(values)
        points = axes.scatter(
            sources[:, i], sources[:, j], c=shade, s=7, linewidths=0, vmin=0, vmax=1
        )
        axes.set(xlabel=f"s{i + 1}", ylabel=f"s{j + 1}", xticks=[], yticks=[])
        # A name with dollar signs in it is not a formula.
        axes.set_title(columns[column][:_LONGEST_NAME], parse_math=False, fontsize="medium")
    bar = figure.colorbar(points, ax=figure.axes, aspect=15 * down, label="The column's value")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return figure
