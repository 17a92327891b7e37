"""Gathers a run folder into its `report.html`. The data that was fitted is not needed."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import NicaError
from nica_lightning.fitted import folder, inspection
from nica_lightning.fitted.loadings import loadings_of
from nica_lightning.fitted.model import FittedModel
from nica_lightning.fitted.run import Fitted
from nica_lightning.fitted.sources import source_names
from nica_lightning.io.tables.cells import unescape
from nica_lightning.observations import thinned
from nica_lightning.report.charts import without_far
from nica_lightning.report.images import score_table
from nica_lightning.report.page import PICTURES, Contents, render
from nica_lightning.report.sources import histograms

REPORT = "report.html"
SCALP_MAP = "figures/scalp_s{}.png"
_BINNED_ROWS, _DECODED_ROWS, _PROBED_ROWS = 100_000, 4096, 512


def describe(model: FittedModel) -> dict[str, Any]:
    """The part of `summary.json` that the model alone determines."""
    theory = model.theory()
    return {
        "n_sources": len(model.order),
        "theory": theory.promise,
        "theory_reason": theory.reason,
        **model.summary(),
    }


def asks_for_linear(model: FittedModel) -> bool:
    """Whether the model's settings rule out nonlinear layers."""
    settings = model.arguments
    return model.summary().get("depth") == 0 and (
        settings.get("network") == "linear"
        or 0 in (settings.get("max_depth"), settings.get("depth"))
    )


def read_summary(path: Path) -> dict[str, Any]:
    """A run folder's `summary.json`; empty if it has none."""
    return _read(path / folder.SUMMARY, _json) or {}


def write_report(path: Path, fitted: Fitted, sources: pd.DataFrame | None = None) -> Path:
    """Write the report of the run in `path`. Giving `sources` saves reading them from there."""
    model = fitted.core
    contents = Contents(
        title=_title(fitted, path),
        summary=read_summary(path) | describe(model),
        columns=fitted.columns,
        images=len(model.structure()["shape"]) > 1,
        linear_only=asks_for_linear(model),
        highpass=(fitted.data or {}).get("init_args", {}).get("highpass"),
        trust=_read(path / folder.TRUST, partial(_trust, k=len(model.order))),
        sources=sources,
    )
    if "scores" in contents.summary:
        contents.scores = score_table(contents.summary["scores"])
    if sources is None:
        reader = partial(_sources, names=source_names(len(model.order)))
        contents.sources = _read(path / folder.SOURCES, reader)
    if (history := _read(path / folder.METRICS, pd.read_csv)) is not None:
        contents.history = history
    for name in PICTURES:
        if png := _read(path / "figures" / f"{name}.png", Path.read_bytes):
            contents.pictures[name] = png

    if contents.sources is None:
        values = inspection.prior_draws(model, _PROBED_ROWS)
    else:
        values = contents.sources.to_numpy(float)
        values = thinned(values[np.isfinite(values).all(1)], _BINNED_ROWS)
        contents.histograms = histograms(values, partial(inspection.prior_density, model))
    if values is not None and not contents.images:
        probes = _typical(thinned(values, _PROBED_ROWS))
        _add_loadings(contents, path, fitted, values)
        contents.maps = inspection.channel_maps(model, probes)
    with replacing(path / REPORT) as draft:
        draft.write_text(render(contents), encoding="utf-8")
    return path / REPORT


def _add_loadings(contents: Contents, path: Path, fitted: Fitted, sources: np.ndarray) -> None:
    """From the run's files, or for a run without them from rows that have these `sources`."""
    model = fitted.core
    reader = partial(_matrix, names=source_names(len(model.order)), rows=len(fitted.columns))
    mixing, unmixing = (_read(path / name, reader) for name in (folder.LOADINGS, folder.UNMIXING))
    if mixing is None or unmixing is None:
        rows = model.in_chunks(model.to_data, without_far(thinned(sources, _DECODED_ROWS)))
        loadings = loadings_of(model, rows[np.isfinite(rows).all(1)])
        mixing = loadings.mixing.T
        unmixing = loadings.unmixing
        contents.summary = loadings.figures() | contents.summary
    moves = mixing * without_far(sources).std(0)[:, None]
    pictures = [_read(path / SCALP_MAP.format(j + 1), Path.read_bytes) for j in range(len(moves))]
    contents.scalp_maps = pictures if all(pictures) else []
    if contents.scalp_maps:
        contents.loadings = moves
    elif fitted.data and fitted.data["class_path"] == "stocks":
        contents.loadings = moves
        contents.portfolios = unmixing / np.abs(unmixing).sum(1, keepdims=True)
        if contents.sources is not None:
            returns = model.in_chunks(
                model.to_data, np.nan_to_num(contents.sources.to_numpy(float))
            )
            traded = contents.sources.notna().all(axis=1).to_numpy()[:, None]
            contents.growth = np.nancumsum(returns @ contents.portfolios.T * traded, axis=0)
    elif fitted.profile is not None:
        contents.loadings = moves / np.where(
            fitted.profile.constant, np.inf, fitted.profile.deviation
        )


def _typical(sources: np.ndarray) -> np.ndarray:
    """With wild rows, which have sources too, brought back to where the others end."""
    centre = np.median(sources, axis=0)
    reach = 3 * np.quantile(np.abs(sources - centre), 0.99, axis=0, method="lower")
    return sources.clip(centre - reach, centre + reach)


def _title(fitted: Fitted, path: Path) -> str:
    if fitted.data is None:
        return path.absolute().name
    settings = fitted.data.get("init_args", {})
    origin = settings.get("path") or settings.get("root")
    first, *others = origin if isinstance(origin, list) else [origin or ""]
    name = os.fsencode(Path(first).name).decode("utf-8", "backslashreplace")
    name += f" and {len(others):,} more" if others else ""
    return name or f"the {fitted.data['class_path']} data"


def _read(path: Path, reader: Any) -> Any:
    try:
        return reader(path) if path.is_file() else None
    except (ValueError, KeyError, TypeError) as error:
        raise NicaError(f"{path} is damaged, or from another run. Restore or delete it.") from error


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text(encoding="utf-8")))


def _trust(path: Path, k: int) -> dict[str, Any]:
    trust = _json(path)
    if [row["source"] for row in trust["sources"]] != source_names(k):
        raise ValueError("It judges other sources.")
    return trust


def _matrix(path: Path, names: list[str], rows: int) -> np.ndarray:
    return pd.read_csv(path)[names].to_numpy(float).T.reshape(len(names), rows)


def _sources(path: Path, names: list[str]) -> pd.DataFrame:
    labels = list(pd.read_csv(path, nrows=0).columns[: -len(names)])
    if not labels:
        return pd.read_csv(path, skip_blank_lines=False)[names].astype(float)
    table = pd.read_csv(path, converters=dict.fromkeys(labels, unescape))
    return table.set_index(labels)[names].astype(float)
