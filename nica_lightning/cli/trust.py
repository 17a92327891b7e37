"""The commands that judge a run."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch import distributed as dist

from nica_lightning import registry
from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import require, warn
from nica_lightning.cli.arguments import read_config
from nica_lightning.data.base import DataModule
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.fitted.run import Fitted, from_checkpoint
from nica_lightning.io.tables import write_table
from nica_lightning.report.gathering import read_summary, write_report
from nica_lightning.report.verdict import agreement, independence, nonlinearity, reliability
from nica_lightning.training.optimizers import require_torchs_own, use_optimizers
from nica_lightning.trust.stability import assess

# What a refit takes from its run's Trainer: the effort, but not the loggers or callbacks.
_EFFORT = (
    "max_epochs",
    "max_steps",
    "max_time",
    "precision",
    "limit_train_batches",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
)


def stability(run: str, refits: int, devices: int | None) -> None:
    path, fitted = _open(run)
    config = read_config(str(path / folder.CONFIG)) if (path / folder.CONFIG).is_file() else {}
    trainer = config.get("trainer") or {}
    options: dict[str, Any] = {name: trainer[name] for name in _EFFORT if name in trainer}
    options |= _placement(trainer, devices)
    require_torchs_own(config)
    use_optimizers(fitted.model, config)
    torch.manual_seed(0)  # For a plug-in model that draws while it trains, as dropout does.
    first = os.environ.get("LOCAL_RANK", "0") == "0"
    trust = assess(fitted.model, _data(path, fitted), refits, seed=0, progress=first, **options)
    if dist.is_initialized():
        first = dist.get_rank() == 0
        dist.destroy_process_group()
    if not first:
        return
    write_table(_as_table(trust), path / folder.STABILITY)
    with replacing(path / folder.TRUST) as draft:
        draft.write_text(json.dumps(trust, indent=2) + "\n", encoding="utf-8")

    print("source  stability  group  reliable")
    for row in trust["sources"]:
        print(f"{row['source']:8}{row['stability']:<11.3f}{row['group'] or '':7}{_answer(row)}")
    for group in trust["groups"]:
        print(f"{'':8}{group['stability']:<11.3f}{group['name']:7}{_answer(group)}")
    print(reliability(trust), independence(trust), agreement(trust), sep="\n")
    if trust["linear_comparison"]:
        print(nonlinearity(fitted.model.summary() | trust["linear_comparison"]))
    print(f"Wrote {path / folder.STABILITY} and {write_report(path, fitted)}")
    if config.get("wandb_project"):
        from nica_lightning.training.tracking import log_verdict

        log_verdict(path, config, _as_table(trust))


def _answer(verdict: dict[str, Any]) -> str:
    return f"{'yes' if verdict['reliable'] else 'no'}: {verdict['reason']}"


def _as_table(trust: dict[str, Any]) -> pd.DataFrame:
    """The contents of `stability.csv`. The last two cells are empty for a source in no group."""
    table = pd.DataFrame(trust["sources"])[["source", "stability", "reliable", "group"]]
    verdicts = {group["name"]: group["reliable"] for group in trust["groups"]}
    return table.assign(group_reliable=table["group"].map(verdicts).astype("boolean"))


def _placement(trainer: dict[str, Any], devices: int | None) -> dict[str, Any]:
    """Refits keep to the CPU if the run did, and take its devices if this machine has them."""
    require(devices is None or devices > 0, f"--devices must be 1 or more, not {devices}.")
    on_cpu = trainer.get("accelerator") == "cpu"
    kind = {"accelerator": "cpu"} if on_cpu else {}
    named = trainer.get("devices") or 1
    gpus = None
    if not on_cpu and named != 1:
        with suppress(MisconfigurationException):  # This machine has other GPUs, or none.
            gpus = CUDAAccelerator.parse_devices(-1 if named == "auto" else named)
    if gpus and (devices or 0) <= len(gpus):
        return {"devices": gpus[:devices]}
    has_cores = on_cpu and isinstance(named, int) and 0 < named <= (os.cpu_count() or 1)
    return kind | {"devices": devices or (named if has_cores else 1)}


def report(run: str) -> None:
    print(f"Wrote {write_report(*_open(run))}")


def _open(run: str) -> tuple[Path, Fitted]:
    fitted = from_checkpoint(checkpoint.read(run))
    require(
        len(fitted.core.order) > 0,
        f"{run} was saved during training. Give a finished run's folder, or resume this one.",
    )
    return folder.folder_of(checkpoint.locate(run)), fitted


def _data(path: Path, fitted: Fitted) -> DataModule:
    spec = fitted.data or {"class_path": "table", "init_args": {}}
    require(
        spec["class_path"] != "table" or bool(spec["init_args"].get("path")),
        f"{path} was saved without its data. In Python, call ica.stability(X), or save it with "
        "ica.save(FOLDER, X).",
    )
    if (path / folder.ROWS).is_file():  # The run's own copy moves with its folder.
        spec = spec | {"init_args": spec["init_args"] | {"path": str(path / folder.ROWS)}}
    data: DataModule = registry.build("datamodules", spec)
    data.fitted_columns = fitted.columns
    data.reduced = fitted.model.reduces
    data.settled = True
    data.prepare_data()
    data.setup()
    then = read_summary(path).get("data_fingerprint")
    # Data that has lost its labels is refused by `assess`, with its reason.
    labelled = "labels" in fitted.model.summary().get("dynamics", [])
    unlabelled = labelled and data.observations.condition is None
    if then and not unlabelled and (difference := data.difference(then)):
        warn(
            f"The data has changed since it was fitted: {difference}. The model is judged on it "
            "as it is now."
        )
    return data
