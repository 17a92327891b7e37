"""The callback that keeps a run's record: its folder, history, checkpoints and best weights."""

import math
import time
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from nica_lightning import registry
from nica_lightning.data.files import write_table
from nica_lightning.errors import NicaError
from nica_lightning.models.base import Model
from nica_lightning.runs import checkpoint, folder


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes beside the target and renames; reads weights and plain values only."""

    def save_checkpoint(self, contents: dict[str, Any], path: Any, **_: Any) -> None:  # type: ignore[override]
        checkpoint.write(contents, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoint.read(path)


class Recorder(Checkpoint):
    """After each epoch, stops a fit that has turned NaN, or else records it.

    Attributes:
        folder: The run folder, or `None` to write nothing. It is final once the fit has started.
        history: One row of logged figures for each epoch.
        best: The structure and weights at the lowest value of the model's `monitor`.
        seconds: The time spent training, over all sittings.
    """

    def __init__(self, path: Path | None, config: dict[str, Any] | None, numbered: bool) -> None:
        """`config` is what to claim `path` with, or `None` if the run already owns it."""
        self.folder, self._config, self._numbered = path, config, numbered
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Any] | None = None
        self.seconds = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]
        self.seconds = state_dict["seconds"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Only now, so that data or settings that are refused leave no folder behind.
        if self.folder is None or self._config is None:
            return
        outcome: Path | Exception | None = None
        if trainer.is_global_zero:
            try:
                outcome = folder.claim(self.folder, self._config, self._numbered)
            except (NicaError, OSError) as error:
                outcome = error
        outcome = trainer.strategy.broadcast(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        self.folder = outcome

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epoch_start = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Model)
        self.seconds += time.perf_counter() - self._epoch_start
        figures = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self._stop_if_diverged(trainer, pl_module, figures)
        counts = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        self.history.append({**counts, "seconds": round(self.seconds, 3), **figures})

        loss = figures.get(pl_module.monitor or "", math.nan)
        if loss < (self.best["loss"] if self.best else math.inf):
            weights = {name: value.cpu().clone() for name, value in pl_module.state_dict().items()}
            self.best = {"loss": loss, "structure": pl_module.structure(), "weights": weights}
        if self.folder is None:
            return
        trainer.save_checkpoint(self.folder / folder.LAST)
        if trainer.is_global_zero:
            write_table(pd.DataFrame(self.history), self.folder / folder.METRICS)
        if self.best is None or self.best["loss"] == loss:
            trainer.save_checkpoint(self.folder / folder.BEST)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, contents: dict[str, Any]
    ) -> None:
        assert isinstance(pl_module, Model)
        data = trainer.datamodule  # type: ignore[attr-defined]
        columns = data.observations.columns
        contents["nica"] = checkpoint.header(pl_module, checkpoint.data_spec(data), columns)
        if self.best is not None:
            self.best["structure"] = registry.plain(self.best["structure"])

    def _stop_if_diverged(self, trainer: Trainer, model: Model, figures: dict[str, float]) -> None:
        weights: list[Tensor] = list(model.parameters())
        finite = all(bool(weight.isfinite().all()) for weight in weights)
        finite = finite and math.isfinite(figures.get("train_loss", 0.0))
        if trainer.strategy.reduce_boolean_decision(finite):
            return
        kept = "No checkpoint had been written."
        if self.folder and self.history:
            kept = f"The last good checkpoint is {self.folder / folder.LAST}."
        raise NicaError(
            f"The loss turned NaN or infinite in epoch {trainer.current_epoch}. Lower --model.lr, "
            f"or check the prior and the data's scale.\n{kept}"
        )
