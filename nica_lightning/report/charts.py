"""The report's small charts, as paths for inline SVG.

Every fit draws dozens of them, which would take matplotlib seconds. In SVG, users' names also
stay text, in whatever script they are written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.ticker import MaxNLocator

from nica_lightning.report.sources import Histogram

SIZE = 1000
"""Paths run from 0 to this in both directions, and the page stretches them."""

_STRIPS = 400
_FAR = 10.0
_CROWDED = 16
"""Rows in a strip, from which its range alone would paint a solid band."""
_LEAST_DECIBELS = 20
"""A spectrum's axis spans at least this, so that a flat one looks flat."""

Ticks = list[tuple[float, str]]
"""Labels, each after its place along the axis in percent."""


@dataclass
class Chart:
    """`paths` holds the `d` attribute of an SVG path under its CSS class."""

    paths: dict[str, str]
    across: Ticks
    up: Ticks = field(default_factory=list)
    clipped: int = 0


def line_chart(x: np.ndarray, lines: dict[str, np.ndarray], whole: bool = False) -> Chart:
    """Lines over `x`, which break where a value is not finite. `whole`: `x` is a count."""
    across = _span(x)
    up = _span(np.concatenate(list(lines.values())), 0.05)
    paths = {name: _path(x, y, across, up) for name, y in lines.items()}
    return Chart(paths, _ticks(across, whole), _ticks(up))


def symlog_chart(x: np.ndarray, y: np.ndarray, unit: float, marked: float) -> Chart:
    """Values of 0 or less over counts, on an axis that is logarithmic beyond `unit`."""
    heights = -np.log10(1 - np.minimum(y, 0) / unit)
    across = _span(np.append(x, marked), 0.03)
    up = _span(np.append(heights, -1.0), 0.05)
    paths = {"first": _path(x, heights, across, up)}
    paths["second"] = _path(np.full(2, marked), np.array(up), across, up)
    powers = np.arange(1, -up[0], max(1, round(-up[0] / 4)))
    ticks = [(_percent(-np.log10(1 + 10**p), up), f"{-unit * 10**p:g}") for p in powers]
    return Chart(paths, _ticks(across, whole=True), [(_percent(0, up), "0"), *ticks])


def log_chart(x: np.ndarray, y: np.ndarray) -> Chart:
    """A line over positive `x`, on a logarithmic axis."""
    logs = np.log10(x)
    starts = np.unique(np.searchsorted(logs, np.linspace(logs[0], logs[-1], _STRIPS)))
    across = _span(logs)
    up = _span(np.append(y, y.max() - _LEAST_DECIBELS), 0.05)
    path = _path(logs[starts], np.maximum.reduceat(y, starts), across, up)
    steps = (1,) if across[1] - across[0] > 2.5 else (1, 3)
    marks = [step * 10.0**power for power in range(-6, 9) for step in steps]
    ticks = [(_percent(np.log10(v), across), f"{v:g}") for v in marks if x[0] <= v <= x[-1]]
    return Chart({"spectrum": path}, ticks, _ticks(up))


def trace_chart(
    values: np.ndarray, labels: Sequence[tuple[float, str]], clip: bool = True
) -> Chart:
    """One source in row order, with `labels` at some of the rows.

    Each narrow strip shows its lowest and highest value, so that no spike is thinned away. Where a
    strip has many rows, a darker band holds the middle half of them. With `clip`, a few values that
    would flatten all the others run off the chart instead.
    """
    far = (without_far(values) != values) & np.isfinite(values) & clip
    across = _span(np.array([0, len(values) - 1]))
    up = _span(values[~far], 0.03)
    starts = np.unique(np.arange(_STRIPS) * len(values) // _STRIPS)
    ends = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], axis=1)
    paths = {"trace": _path(starts.repeat(2), ends.ravel(), across, up)}
    if (rows := len(values) // _STRIPS) >= _CROWDED:
        quartiles = np.quantile(values[starts[:, None] + np.arange(rows)], [0.25, 0.75], axis=1)
        paths["middle"] = _path(starts.repeat(2), quartiles.T.ravel(), across, up)
    ticks = [(_percent(row, across), label) for row, label in labels]
    return Chart(paths, ticks, _ticks(up), int(far.sum()))


def without_far(values: np.ndarray) -> np.ndarray:
    """With the few values that lie `_FAR` times beyond the rest brought back to there."""
    centre = np.nanmedian(values, axis=0)
    reach = _FAR * np.nanquantile(np.abs(values - centre), 0.99, axis=0)
    return values.clip(centre - reach, centre + reach)


def histogram_chart(histogram: Histogram) -> Chart:
    """Bars, under the line of the prior if it is known."""
    heights = histogram.heights
    prior = histogram.prior
    top = heights.max() if prior is None else np.clip(prior.max(), heights.max(), 2 * heights.max())
    across = _span(histogram.edges)
    up = _span(np.array([0, 1.05 * top]))
    paths = {"bars": _path(histogram.edges.repeat(2), np.pad(heights.repeat(2), 1), across, up)}
    if prior is not None:
        paths["second"] = _path(histogram.grid, prior, across, up)
    return Chart(paths, _ticks(across))


def _span(values: np.ndarray, margin: float = 0.0) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    extra = margin * (high - low) if high > low else max(1.0, abs(high) / 100)
    return low - extra, high + extra


def _percent(value: float, span: tuple[float, float]) -> float:
    return round(100 * (value - span[0]) / (span[1] - span[0]), 1)


def _ticks(span: tuple[float, float], whole: bool = False) -> Ticks:
    values = MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole).tick_values(*span)
    return [(_percent(v, span), f"{v + 0.0:.8g}") for v in values if span[0] <= v <= span[1]]


def _path(
    x: np.ndarray, y: np.ndarray, across: tuple[float, float], up: tuple[float, float]
) -> str:
    left = np.interp(x, across, (0, SIZE)).round()
    top = np.interp(y, up, (SIZE, 0)).round()
    steps = []
    drawing = False
    for a, b, finite in zip(left.tolist(), top.tolist(), np.isfinite(y).tolist(), strict=True):
        if finite:  # A point on its own is a line of no length, which shows as a dot.
            steps.append(f"L{a:.0f} {b:.0f}" if drawing else f"M{a:.0f} {b:.0f}h0")
        drawing = finite
    return "".join(steps)
