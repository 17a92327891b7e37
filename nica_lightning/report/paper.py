"""The figures that go with Manring and Huang's tables."""

import numpy as np
from matplotlib.figure import Figure


def activations_figure(x: np.ndarray, curves: dict[str, tuple[np.ndarray, bool]]) -> Figure:
    """Each activation's values at `x`, in one panel if it is analytic and in another if not."""
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for name, (y, analytic) in curves.items():
        panels[0 if analytic else 1].plot(x, y, label=name)
    for axes, title in zip(panels, ("Real analytic", "Not real analytic"), strict=True):
        axes.set(title=title, xlabel="x")
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def correlations_figure(tables: dict[str, np.ndarray]) -> Figure:
    """A heat map for each table of absolute correlations, true against matched sources."""
    figure = Figure(figsize=(4 * len(tables), 3.6), layout="constrained")
    for axes, (name, table) in zip(figure.subplots(1, len(tables)), tables.items(), strict=True):
        edges = (0.5, len(table) + 0.5)
        image = axes.imshow(table, vmin=0, vmax=1, extent=(*edges, *edges[::-1]))
        axes.set(xlabel="recovered source", ylabel="true source")
        axes.set_title(f"{name}: MCC {table.diagonal().mean():.3f}")
        axes.locator_params(integer=True)
    figure.colorbar(image, label="absolute correlation")
    return figure


def agreement_figure(pairs: dict[str, np.ndarray]) -> Figure:
    """One line of dots for each fit: the MCC of each pair of its seeds."""
    figure = Figure(figsize=(7, 0.35 * len(pairs) + 1), layout="constrained")
    axes = figure.add_subplot()
    for name, values in pairs.items():
        axes.scatter(values, [name] * len(values), s=14, alpha=0.4, color="C0")
    axes.set(xlabel="MCC between two seeds", xlim=(0, 1.02))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    return figure
