"""What a finished fit reports and writes."""

from pathlib import Path
from typing import Any

from nica_lightning.atomic import replacing
from nica_lightning.data.base import DataModule
from nica_lightning.data.files import write_table
from nica_lightning.figures.recovery import recovery_figure
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.base import Model
from nica_lightning.runs import checkpoint, folder
from nica_lightning.runs.fitted import Fitted

RECOVERY = "figures/recovery.png"
_MOST_SCORED_ROWS = 100_000


def summarise(model: Model, data: DataModule, seconds: float) -> dict[str, Any]:
    """The contents of `summary.json`."""
    observations, theory = data.observations, model.theory()
    summary = {
        "fit_seconds": seconds,
        "n_rows": len(observations.values),
        "n_sources": len(model.order),
        "theory": theory.promise,
        "theory_reason": theory.reason,
        **model.summary(),
    }
    if observations.sources is not None:
        found, true = _found_and_true(model, data)
        summary |= {"mcc": mcc(found, true), "mcc_spearman": mcc(found, true, "spearman")}
    return summary


def write_outputs(path: Path, model: Model, data: DataModule, summary: dict[str, Any]) -> None:
    """Write the finished model, its sources and its summary into the run folder."""
    observations, spec = data.observations, checkpoint.data_spec(data)
    finished = checkpoint.finished(model, spec, observations.columns)
    checkpoint.write(finished, path / folder.BEST)
    if model.epochs < 0 and (path / folder.LAST).exists():
        # Its last weights are its best, so both checkpoints should give the same sources.
        checkpoint.write(checkpoint.read(path / folder.LAST) | finished, path / folder.LAST)
    sources = Fitted(model, spec, observations.columns).transform(observations)
    write_table(sources, path / folder.SOURCES)
    folder.write_summary(path, summary)
    if observations.sources is not None:
        with replacing(path / RECOVERY) as partial:
            recovery_figure(*_found_and_true(model, data)).savefig(partial)


def _found_and_true(model: Model, data: DataModule) -> tuple[Any, Any]:
    observations = data.observations
    rows = slice(None, None, len(observations.values) // _MOST_SCORED_ROWS + 1)
    assert observations.sources is not None
    return model.in_chunks(model.to_sources, observations.values[rows]), observations.sources[rows]
