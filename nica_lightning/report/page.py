"""The report page, from plain arrays."""

import base64
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from nica_lightning.report import cards, charts
from nica_lightning.report.reduction import RULE, evidence_charts, reduction_words
from nica_lightning.report.sources import Histogram
from nica_lightning.report.verdict import Facts, choices, findings, prior_role

_MOST_MAPS, _MOST_EPOCHS = 48, 500
_CURVES = {
    "loss": "Loss (lower is better)",
    "depth": "Nonlinear layers",
    "mcc": "Correlation with the true sources",
    "c_oct": "Distance from orthogonality (C_OCT)",
    "reconstruction": "Reconstruction error",
    "kl": "KL divergence (nats)",
    "active_latents": "Latents in use",
}
PICTURES = {
    "extremes": (
        "The images at both ends of each source",
        "A row is a source: the real images with its lowest values on the left, and its highest on "
        "the right.",
    ),
    "traversals": (
        "What each source does to an image",
        "Each row sweeps one source from low to high in a few images, and holds the others still.",
    ),
    "attributes": (
        "The best source for each known attribute",
        "AUC is how well that source alone tells the attribute on held-out images: 0.5 is chance.",
    ),
    "reconstructions": ("Reconstructions", "Each image stands to the left of its reconstruction."),
    "samples": ("Samples", "New images, made from sources that were drawn at random."),
    "coordinates": (
        "The rows in their sources",
        "Each point is a row, coloured by its rank in one column. With two sources the colours "
        "should change smoothly: where unlike ones overlap, the surface is folded. With three, "
        "each panel looks along the third source, which mixes the colours too.",
    ),
    "recovery": ("Against the true sources", "A perfect recovery is a straight line."),
}
"""The PNG files that a report shows, by stem, each with its heading and caption."""


@dataclass
class Contents:
    """What a report shows. Whatever is left empty is left out.

    Attributes:
        sources: Every row's sources, with NaN in gaps, indexed by the rows' labels.
        histograms: One for each source.
        loadings: `(k, m)`: how far a column moves for one standard deviation of a source. It
            is in the column's own standard deviations, unless there are maps or portfolios.
        portfolios: `(k, m)`: for returns, the weight of each stock in a source.
        growth: `(n, k)`: each portfolio's log return up to each row.
        scalp_maps: PNG files, one for each source.
        scores: A table of ready texts, with a row for each method.
        maps: For a column's index, values in its units and what its learned map makes of them.
        history: The contents of `metrics.csv`.
        pictures: PNG files, under names from `PICTURES`.
    """

    title: str
    summary: Facts
    columns: list[str]
    images: bool = False
    linear_only: bool = False
    highpass: float | None = None
    trust: Facts | None = None
    sources: pd.DataFrame | None = None
    histograms: list[Histogram] = field(default_factory=list)
    loadings: np.ndarray | None = None
    portfolios: np.ndarray | None = None
    growth: np.ndarray | None = None
    scalp_maps: list[bytes] = field(default_factory=list)
    scores: pd.DataFrame | None = None
    maps: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    pictures: dict[str, bytes] = field(default_factory=dict)


def render(contents: Contents) -> str:
    """One HTML page that loads nothing and runs nothing."""
    c = contents
    maps = [
        (
            c.columns[j],
            charts.line_chart(x, {"chord": np.linspace(y[0], y[-1], len(y)), "first": y}),
        )
        for j, (x, y) in list(c.maps.items())[:_MOST_MAPS]
    ]
    pictures = [
        (name, *PICTURES[name], base64.b64encode(png).decode()) for name, png in c.pictures.items()
    ]
    page = template("report").render(
        c=c,
        findings=[]
        if "collapsed" in c.summary
        else findings(c.summary, c.trust, c.linear_only, c.images),
        choices=choices(c.summary),
        reduction=reduction_words(c.summary),
        evidence=evidence_charts(c.summary),
        rule=RULE,
        prior_role=prior_role(c.summary),
        gaps=0 if c.sources is None else int(c.sources.iloc[:, 0].isna().sum()),
        cards=[_card(c, i) for i in range(c.summary["n_sources"])],
        maps=maps,
        curves=_curves(c.history),
        pictures=pictures,
        size=charts.SIZE,
    )
    # A file name that is not valid Unicode reaches Python with surrogates, which cannot be saved.
    return re.sub("[\ud800-\udfff]", "\ufffd", page)


@cache
def template(name: str) -> Template:
    loader = PackageLoader("nica_lightning", "report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template(f"{name}.html.jinja")


def _card(c: Contents, i: int) -> dict[str, Any]:
    parts = ["trace", "zoom", "spectrum", "growth", "scalp", "line", "bars", "strongest"]
    card: dict[str, Any] = dict.fromkeys(parts)
    shares = c.summary.get("standardised_variance_ratio") or c.summary.get(
        "explained_variance_ratio"
    )
    rate = c.summary.get("rate")
    card |= {"name": f"s{i + 1}", "share": shares[i] if shares else None}
    card["trust"] = c.trust["sources"][i] if c.trust else None
    card["histogram"] = charts.histogram_chart(c.histograms[i]) if c.histograms else None
    if c.sources is not None and not c.images:
        values = c.sources.iloc[:, i].to_numpy(float)
        timeline = cards.Timeline(c.sources.index, rate)
        card["trace"], card["zoom"] = cards.course(values, timeline)
        if c.growth is not None:
            card["growth"] = cards.growth(c.growth[:, i], timeline)
        card["spectrum"] = cards.spectrum(values, rate, c.highpass)
    if c.loadings is None:
        return card
    card["strongest"] = cards.strongest_bars(c.columns, c.loadings[i])
    if c.scalp_maps:
        card["scalp"] = base64.b64encode(c.scalp_maps[i]).decode()
    elif c.portfolios is not None:
        card["bars"] = cards.bar_rows(
            c.columns, (c.loadings[i], "+z.2%"), (c.portfolios[i], "+z.0%")
        )
    else:
        card["bars"] = cards.bar_rows(c.columns, (c.loadings[i], "+z.2f"))
    if card["bars"] and len(c.columns) > cards.MOST_BARS and c.portfolios is None:
        card["line"] = cards.across_columns(c.loadings[i], c.columns)
    return card


def _curves(history: pd.DataFrame) -> list[tuple[str, charts.Chart]]:
    history = history.iloc[:: len(history) // _MOST_EPOCHS + 1]
    curves = []
    for name, title in _CURVES.items():
        styles = {name: "first", f"train_{name}": "first", f"val_{name}": "second"}
        lines = {
            style: history[key].to_numpy(float) for key, style in styles.items() if key in history
        }
        if lines:
            epochs = history["epoch"].to_numpy(float) + 1
            curves.append((title, charts.line_chart(epochs, lines, whole=True)))
    return curves
