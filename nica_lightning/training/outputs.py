"""What a finished fit reports and writes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nica_lightning._support.atomic import replacing
from nica_lightning.data.base import DataModule
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.fitted.gaps import filled
from nica_lightning.fitted.inspection import prior_density
from nica_lightning.fitted.loadings import loadings_of
from nica_lightning.fitted.profile import Profile
from nica_lightning.fitted.run import Fitted
from nica_lightning.fitted.sources import source_names
from nica_lightning.flow.gaps.pieces import with_cells
from nica_lightning.io.tables import write_table
from nica_lightning.metrics.mcc import correlations, mcc
from nica_lightning.models.base import Model
from nica_lightning.observations import Observations, probe_rows, thinned
from nica_lightning.report.coordinates import MOST_POINTS, coordinates_figure
from nica_lightning.report.gathering import SCALP_MAP, describe, write_report
from nica_lightning.report.recovery import recovery_figure
from nica_lightning.report.scalp import scalp_maps
from nica_lightning.report.sources import correlation_figure, histogram_figure

RECOVERY, COORDINATES = "figures/recovery.png", "figures/coordinates.png"
_MOST_SCORED_ROWS, _MOST_DRAWN_VALUES = 100_000, 20_000_000


def summarise(model: Model, data: DataModule, times: dict[str, Any]) -> dict[str, Any]:
    """The contents of `summary.json`."""
    observations = data.observations
    summary = {**times, "n_rows": len(observations.values), **describe(model)}
    summary["solver"] = model.solver_name()
    if observations.sources is not None:
        estimated, true = _estimated_and_true(model, data)
        summary |= {"mcc": mcc(estimated, true), "mcc_spearman": mcc(estimated, true, "spearman")}
    return summary | {"data_fingerprint": observations.fingerprint()}


def write_outputs(path: Path, model: Model, data: DataModule, summary: dict[str, Any]) -> None:
    """Write the finished model, its sources, its summary and its report into the run folder.

    For a table, `summary` gains the loadings' figures in place.
    """
    observations = data.observations
    spec = checkpoint.data_spec(data)
    profile = None if observations.are_images else Profile.of_training(data)
    fitted = Fitted(model, spec, observations.columns, profile)
    finished = fitted.as_checkpoint()
    checkpoint.write(finished, path / folder.BEST)
    if model.epochs < 0 and (path / folder.LAST).exists():
        # Its last weights are its best, so both checkpoints should give the same sources.
        checkpoint.write(checkpoint.read(path / folder.LAST) | finished, path / folder.LAST)
    if observations.are_images:  # The model knows them already.
        found = model.sources_of(observations.values)
        sources = pd.DataFrame(found, observations.labels, source_names(found.shape[1]))
    else:
        sources = fitted.transform(observations)
    write_table(sources, path / folder.SOURCES)
    if not observations.are_images:
        loadings = loadings_of(model, probe_rows(data), observations.one_unit)
        write_loadings(path, loadings.mixing, loadings.unmixing, observations.columns)
        summary |= loadings.figures() | ({"rate": fitted.rate} if fitted.rate else {})
        write_coordinates(path, sources, data.filled)
        if places := getattr(observations, "places", None):
            write_scalp_maps(path, loadings.mixing, observations.columns, places)
    folder.write_summary(path, summary)
    if observations.sources is not None:
        with replacing(path / RECOVERY) as draft:
            recovery_figure(*_estimated_and_true(model, data)).savefig(draft)
    # After a resumed fit these would judge another model.
    for name in (folder.STABILITY, folder.TRUST):
        (path / name).unlink(missing_ok=True)
    write_report(path, fitted, sources)


def write_loadings(
    path: Path, mixing: np.ndarray, unmixing: np.ndarray, columns: list[str]
) -> None:
    """Write the `(m, k)` and `(k, m)` matrices, each with a row for each column of the data."""
    index = pd.Index(columns, name="column")
    names = source_names(len(unmixing))
    write_table(pd.DataFrame(mixing, index, names), path / folder.LOADINGS)
    write_table(pd.DataFrame(unmixing.T, index, names), path / folder.UNMIXING)


def write_coordinates(path: Path, sources: pd.DataFrame, rows: Observations) -> None:
    """Draw the rows in their sources, if those are two or three and fewer than the columns."""
    k = sources.shape[1]
    if k in (2, 3) and k < len(rows.columns):
        most = min(MOST_POINTS, max(_MOST_DRAWN_VALUES // len(rows.columns), 100))
        known = thinned(
            np.flatnonzero(sources.notna().all(axis=1) & np.isfinite(rows.values).all(1)), most
        )
        figure = coordinates_figure(
            sources.to_numpy(float)[known], rows.values[known], rows.columns
        )
        with replacing(path / COORDINATES) as draft:
            figure.savefig(draft)


def write_scalp_maps(
    path: Path, mixing: np.ndarray, columns: list[str], places: dict[str, np.ndarray]
) -> None:
    """Draw each source's loadings at the `places` of their columns."""
    placed = mixing[[columns.index(name) for name in places]]
    for j, png in enumerate(scalp_maps(placed, np.array(list(places.values())))):
        with replacing(path / SCALP_MAP.format(j + 1)) as draft:
            draft.write_bytes(png)


def source_figures(model: Model, data: DataModule) -> dict[str, Figure]:
    """`histograms` of the sources, and their `correlations` with the best reference there is."""
    observations = data.filled
    rows = thinned(data.rows["train"], 2048 if observations.are_images else 20_000)
    estimated = np.nan_to_num(model.sources_of(observations.values, rows))
    names = source_names(estimated.shape[1])
    if observations.sources is not None:
        title = "true sources"
        reference = observations.sources[rows]
        labels = [f"true {i + 1}" for i in range(reference.shape[1])]
    elif observations.are_images:
        title = "each other"
        reference = estimated
        labels = names
    else:
        title = "the columns"
        reference = observations.values[rows]
        labels = observations.columns
    table = correlations(estimated, reference)
    title = f"Correlation of the sources with {title}"
    return {
        "correlations": correlation_figure(table, labels, names, title),
        "histograms": histogram_figure(estimated, partial(prior_density, model)),
    }


def _estimated_and_true(model: Model, data: DataModule) -> tuple[Any, Any]:
    observations = filled(model, data.observations)
    rows = np.arange(len(observations.values))
    rows = thinned(
        rows if observations.are_images else with_cells(observations.values), _MOST_SCORED_ROWS
    )
    assert observations.sources is not None
    return model.sources_of(observations.values, rows), observations.sources[rows]
