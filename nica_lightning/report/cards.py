"""What the report shows of each source: its course, a zoom, its spectrum and its loadings."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from scipy.signal import welch

from nica_lightning.report import charts

_ZOOM_SECONDS, _ZOOM_ROWS, _ZOOM_SHARE = 5.0, 500, 1 / 4
"""The zoom spans those seconds, or those rows without a rate, and at most that share of all."""
_FEWEST_ZOOMED, _FEWEST_FOR_SPECTRUM = 400, 64
_LIVELY = 0.9
"""The zoom shows the stretch whose peak is at this quantile: an event, but not the worst glitch."""
_LONGEST_SEGMENT = 8192
MOST_BARS, _STRONGEST, _AT_A_GLANCE = 40, 12, 4


class Bar(NamedTuple):
    """`length` is from −1 to 1."""

    length: float
    text: str


@dataclass
class Timeline:
    """The rows' `labels`, and the `rate` in Hz if the rows are samples."""

    labels: pd.Index
    rate: float | None

    def ticks(self, start: int, end: int) -> list[tuple[float, str]]:
        """Labels for the rows from `start` up to `end`, each after its distance from `start`."""
        if self.rate:
            first = pd.to_numeric(str(self.labels[0]), errors="coerce")
            origin = (np.nan_to_num(first) if self.labels.name == "time" else 0) + start / self.rate
            length = (end - 1 - start) / self.rate
            times = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(origin, origin + length)
            inside = [t for t in times if origin <= t <= origin + length]
            return [((t - origin) * self.rate, f"{t + 0.0:.8g} s") for t in inside]
        rows = np.unique(np.linspace(start, end - 1, 4).astype(int))
        if self.labels.name is None and pd.api.types.is_integer_dtype(self.labels):
            return [(row - start, f"row {row + 1:,}") for row in rows.tolist()]
        levels = self.labels[rows].to_frame().astype(str).fillna("")
        texts = [" ".join(parts) for parts in levels.itertuples(index=False)]
        return list(zip((rows - start).tolist(), texts, strict=True))


def course(values: np.ndarray, timeline: Timeline) -> tuple[charts.Chart, charts.Chart | None]:
    """One source over all rows and, if they are too many to follow, over a few of them."""
    n = len(values)
    whole = charts.trace_chart(values, timeline.ticks(0, len(values)))
    if n < _FEWEST_ZOOMED:
        return whole, None
    wanted = _ZOOM_SECONDS * timeline.rate if timeline.rate else _ZOOM_ROWS
    length = int(np.clip(wanted, _FEWEST_ZOOMED * _ZOOM_SHARE, n * _ZOOM_SHARE))
    sizes = np.nan_to_num(np.abs(values - np.nanmedian(values)))
    stretches = sizes[: n // length * length].reshape(-1, length)
    filled = np.flatnonzero(stretches.max(1) > 0)
    if not len(filled):
        return whole, None
    chosen = filled[
        np.argsort(stretches.max(1)[filled], kind="stable")[int(_LIVELY * (len(filled) - 1))]
    ]
    peak = chosen * length + stretches[chosen].argmax()
    start = int(np.clip(peak - length // 2, 0, n - length))
    left, right = (round(charts.SIZE * row / n) for row in (start, start + length))
    whole.paths = {
        "window": f"M{left} 0H{max(right, left + 2)}V{charts.SIZE}H{left}z"
    } | whole.paths
    ticks = timeline.ticks(start, start + length)
    return whole, charts.trace_chart(values[start : start + length], ticks)


def spectrum(
    values: np.ndarray, rate: float | None, highpass: float | None = None
) -> charts.Chart | None:
    """Welch's power spectrum in decibels below its peak, from the cut-off of any `highpass`."""
    known = values[np.isfinite(values)]
    if len(known) < _FEWEST_FOR_SPECTRUM or not np.ptp(known):
        return None
    segment = min(max(round(4 * (rate or 0)), 256), _LONGEST_SEGMENT, len(known) // 4)
    known = charts.without_far(known)
    frequencies, power = welch(known - known.mean(), rate or 1, nperseg=segment, detrend=False)
    first = int(np.searchsorted(frequencies, highpass or 0).clip(1, len(frequencies) // 2))
    power = power[first:-1].clip(1e-12 * power.max() or 1)  # The two ends count half.
    return charts.log_chart(frequencies[first:-1], 10 * np.log10(power / power.max()))


def bar_rows(columns: list[str], *series: tuple[np.ndarray, str]) -> list[tuple[str, list[Bar]]]:
    """For each column, a bar of each series of values, which comes with its format.

    Of more than `MOST_BARS` columns, only the strongest of the first series are given.
    """
    shown = range(len(columns)) if len(columns) <= MOST_BARS else strongest(series[0][0])
    tops = [float(np.abs(values).max()) or 1.0 for values, _ in series]
    return [
        (
            columns[j],
            [
                Bar(x[j] / top, format(x[j], form))
                for (x, form), top in zip(series, tops, strict=True)
            ],
        )
        for j in shown
    ]


def strongest_bars(columns: list[str], values: np.ndarray) -> list[tuple[str, float]]:
    """The few columns that a source moves most, each with a bar's length from −1 to 1."""
    top = float(np.abs(values).max()) or 1.0
    return [(columns[j], values[j] / top) for j in strongest(values)[:_AT_A_GLANCE]]


def growth(log_returns: np.ndarray, timeline: Timeline) -> charts.Chart:
    """A portfolio's cumulative log return, in percent."""
    ticks = timeline.ticks(0, len(log_returns))
    chart = charts.trace_chart(100 * log_returns, ticks, clip=False)
    return replace(chart, paths={"spectrum": chart.paths["trace"]})


def strongest(values: np.ndarray) -> list[int]:
    return np.argsort(-np.abs(values), kind="stable")[:_STRONGEST].tolist()


def across_columns(values: np.ndarray, columns: list[str]) -> charts.Chart:
    """One value for each of many columns, as a line."""
    return charts.trace_chart(
        values, [(0, columns[0]), (len(columns) - 1, columns[-1])], clip=False
    )
