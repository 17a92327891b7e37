"""An estimator's fit, written as the run folder that `nica fit` would leave."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nica_lightning import registry
from nica_lightning._support.errors import require, warn
from nica_lightning.data.conditions import named_labels
from nica_lightning.data.table import Table
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.fitted.run import Fitted
from nica_lightning.io.tables import write_table
from nica_lightning.models.base import Model
from nica_lightning.observations import Observations
from nica_lightning.report.gathering import write_report
from nica_lightning.training.outputs import write_coordinates, write_loadings


class GivenRows(NamedTuple):
    """The data that was fitted, and its sources."""

    rows: Observations
    sources: pd.DataFrame


def write_run(
    path: Path,
    fitted: Fitted,
    summary: dict[str, Any],
    history: pd.DataFrame,
    *,
    mixing: np.ndarray,
    unmixing: np.ndarray,
    given: GivenRows | None,
    na_values: float | Sequence[float] | None,
    seed: int | None,
) -> None:
    """Write the folder. `fitted` gets the datamodule that reads its copy of the `given` rows."""
    codes = None if na_values is None else np.ravel(na_values).astype(float).tolist()
    table = Table(na_values=codes)
    copy = path / folder.ROWS
    if given is not None:
        rows, name = _as_frame(given.rows)
        table = Table(
            str(copy.absolute()), fitted.columns, condition=name, na_values=codes, rate=fitted.rate
        )
        if name is None and "labels" in summary.get("dynamics", []):
            warn("Without the condition that was fitted, `nica stability` cannot judge this run.")
        require(not copy.exists(), f"{copy} exists. Choose another folder.")
    fitted.data = registry.spec_of(table)
    config: dict[str, Any] = {"model": registry.spec_of(fitted.model), "data": fitted.data}
    folder.claim(path, config | ({} if seed is None else {"seed_everything": seed}))
    checkpoint.write(fitted.as_checkpoint(), path / folder.BEST)
    write_loadings(path, mixing, unmixing, fitted.columns)
    folder.write_summary(path, summary | ({"rate": fitted.rate} if fitted.rate else {}))
    write_table(history, path / folder.METRICS)
    if given is not None:
        write_table(rows, copy)
        write_table(given.sources, path / folder.SOURCES)
        write_coordinates(path, given.sources, given.rows)
    write_report(path, fitted, None if given is None else given.sources)


def packed(model: Model) -> dict[str, Any]:
    """A checkpoint for a pickle, which unlike a file can hold parts that have no name."""
    name = registry.name_of("models", type(model))
    header = {
        "model": {"class_path": name, "init_args": model.arguments},
        "structure": model.structure(),
        "continued": model.continued,
    }
    return {"nica": header, "state_dict": model.state_dict()}


def _as_frame(found: Observations) -> tuple[pd.DataFrame, str | None]:
    """The rows to save, and the name of their column of labels if they have a condition."""
    rows = pd.DataFrame(found.values, found.labels, found.columns)
    name = "condition"
    if found.marked_bad is not None:  # A table has no marks, and leaves out gaps instead.
        rows = rows.where(np.broadcast_to(~found.marked_bad[:, None], rows.shape))
    if found.condition is None:
        return rows, None
    while name in (*rows.columns, rows.index.name):
        name += "_"
    return rows.assign(**{name: named_labels(found.condition).astype(object)}), name
