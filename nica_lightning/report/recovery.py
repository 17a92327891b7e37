"""True against recovered sources."""

import numpy as np
from matplotlib.figure import Figure

from nica_lightning.metrics.mcc import match

_MOST_PANELS, _MOST_POINTS = 10, 2000


def recovery_figure(found: np.ndarray, true: np.ndarray) -> Figure:
    """One scatter for each matched pair of columns. A perfect recovery is a line."""
    rows, columns, correlation = match(found, true)
    shown = np.argsort(columns)[:_MOST_PANELS]
    across = min(len(shown), 5)
    down = -(-len(shown) // across)
    figure = Figure(figsize=(max(2.3 * across, 4.5), 2.3 * down + 0.5), layout="constrained")
    some = slice(None, None, len(true) // _MOST_POINTS + 1)
    for panel, i in enumerate(shown):
        axes = figure.add_subplot(down, across, panel + 1)
        recovered = found[some, columns[i]] * np.sign(correlation[i])
        axes.scatter(true[some, rows[i]], recovered, s=3, alpha=0.5, linewidths=0)
        axes.set(xlabel=f"true source {rows[i] + 1}", title=f"|r| = {abs(correlation[i]):.3f}")
        axes.set_ylabel(f"{'−' if correlation[i] < 0 else ''}s{columns[i] + 1}")
    part = f" (the first {len(shown)} of {len(rows)})" if len(shown) < len(rows) else ""
    figure.suptitle(f"Recovered against true sources{part}: MCC {np.abs(correlation).mean():.3f}")
    return figure
