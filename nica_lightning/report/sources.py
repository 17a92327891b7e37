"""Histograms of sources against their prior, and heat maps of correlations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

_BINS, _POINTS_PER_BIN = 40, 4
_MOST_PANELS, _MOST_LABELS = 20, 30

PriorDensity = Callable[[np.ndarray], np.ndarray | None]
"""Values `(n, k)` of the sources to the prior's density there, or `None` if it is unknown."""


@dataclass
class Histogram:
    """One source's density between `edges`, and its prior's at the points of `grid`."""

    edges: np.ndarray
    heights: np.ndarray
    grid: np.ndarray
    prior: np.ndarray | None


def histograms(sources: np.ndarray, prior: PriorDensity | None = None) -> list[Histogram]:
    """One for each column of finite `(n, k)` sources, over the central 99% of its values."""
    low, high = np.quantile(sources, [0.005, 0.995], axis=0)
    margin = np.maximum(0.05 * (high - low), 1e-6 * (1 + np.abs(high)))
    grid = np.linspace(low - margin, high + margin, _BINS * _POINTS_PER_BIN + 1, dtype=float)
    density = prior(grid) if prior else None
    found = []
    for i, column in enumerate(sources.T):
        edges = grid[::_POINTS_PER_BIN, i]
        heights = np.histogram(column, edges)[0] / len(column) / np.diff(edges)
        found.append(
            Histogram(edges, heights, grid[:, i], None if density is None else density[:, i])
        )
    return found


def histogram_figure(sources: np.ndarray, prior: PriorDensity | None = None) -> Figure:
    """The first columns of `(n, k)` sources, each as bars under the line of its prior."""
    shown = histograms(sources, prior)[:_MOST_PANELS]
    across = min(len(shown), 5)
    down = -(-len(shown) // across)
    figure = Figure(figsize=(max(2.2 * across, 4.5), 1.6 * down + 0.5), layout="constrained")
    for i, histogram in enumerate(shown):
        axes = figure.add_subplot(down, across, i + 1, title=f"s{i + 1}", yticks=[])
        axes.stairs(histogram.heights, histogram.edges, fill=True, alpha=0.6)
        if histogram.prior is not None:
            axes.plot(histogram.grid, histogram.prior, color="C1")
    figure.suptitle("Sources (bars) and their modelled density (line)")
    return figure


def correlation_figure(
    table: np.ndarray, rows: Sequence[str], columns: Sequence[str], title: str
) -> Figure:
    """A heat map of correlations, `(len(rows), len(columns))`, from -1 to 1."""
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.add_subplot(title=title)
    figure.colorbar(axes.imshow(table, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto"))
    for axis, names, turn in ((axes.yaxis, rows, 0), (axes.xaxis, columns, 90)):
        some = range(0, len(names), -(-len(names) // _MOST_LABELS))
        # A name with dollar signs in it is not a formula.
        axis.set_ticks(some, [names[i][:30] for i in some], rotation=turn, parse_math=False)
    return figure
