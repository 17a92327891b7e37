"""The callback that keeps a run's record: its folder, history, checkpoints and best weights."""

import math
import shlex
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from torch.optim import Optimizer

from nica_lightning._support.errors import NicaError
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.io.tables import write_table
from nica_lightning.models.base import Model
from nica_lightning.observations import Fingerprint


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
        seconds: The time spent training, before and after any resume.
        saves: How often `last.ckpt` has been written since the start or the resume.
    """

    def __init__(self, path: Path | None, config: dict[str, Any] | None, numbered: bool) -> None:
        """`config` is what to claim `path` with, or `None` if the run already owns it."""
        self.folder = path
        self._config = config
        self._numbered = numbered
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Any] | None = None
        self.seconds = 0.0
        self.saves = 0
        self._fingerprint: Fingerprint | None = None
        self._validated_step: int | None = None
        self._rate: dict[str, float] = {}
        self._held = ExitStack()

    @property
    def last(self) -> Path | None:
        """This run's `last.ckpt`, if it has one."""
        path = self.folder / folder.LAST if self.folder and self._config is None else None
        return path if path and path.exists() else None

    def advice(self) -> str:
        """How to go on with this run if it stops now; empty if it has no folder yet."""
        if self.last is not None:
            return f"Resume with:\n  {self._resume_command()}"
        if self.folder is None or self._config is not None:
            return ""
        return "There is no checkpoint yet, so the same command starts the run again."

    def release(self) -> None:
        """Let another process write the run folder."""
        self._held.close()

    def _resume_command(self) -> str:
        assert self.folder is not None
        config, last = (str(self.folder / name) for name in (folder.CONFIG, folder.LAST))
        return shlex.join(["nica", "fit", "--config", config, "--ckpt_path", last])

    def state_dict(self) -> dict[str, Any]:
        record = {"history": self.history, "best": self.best, "seconds": self.seconds}
        return record | {"data": self._fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
        self.best = state_dict["best"]
        self.seconds = state_dict["seconds"]
        self._fingerprint = state_dict.get("data")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.folder is None:
            return
        data = trainer.datamodule  # type: ignore[attr-defined]
        if self._fingerprint and (difference := data.difference(self._fingerprint)):
            raise NicaError(
                f"This is not the data that the run was started on ({difference}), so it cannot "
                "resume. Start a new run from it with --init_from."
            )
        if not isinstance(self._fingerprint, dict):
            self._fingerprint = data.observations.fingerprint()
        # Only now, so that data or settings that are refused leave no folder behind.
        outcome: Path | Exception = self.folder
        if trainer.is_global_zero:
            try:
                outcome = path = folder.new_inside(self.folder) if self._numbered else self.folder
                self._held.enter_context(folder.locked(path))
                if self._config is not None:
                    folder.claim(path, self._config, restart=True)
                folder.remove_partial_files(path)
            except (NicaError, OSError) as error:
                outcome = error
        outcome = trainer.strategy.broadcast(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        self.folder = outcome
        self._config = None
        if trainer.world_size > 1 and trainer.is_global_zero:
            # A launcher may kill every rank at once when one dies, and leave none to say it.
            print(f"After a crash, resume with: {self._resume_command()}", flush=True)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epoch_start = time.perf_counter()

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        if pl_module.automatic_optimization:  # A solver has no rate.
            self._rate = {"lr": float(optimizer.param_groups[0]["lr"])}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated_step = trainer.global_step

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Model)
        figures = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if self._validated_step != trainer.global_step:  # Lightning keeps those of older weights.
            figures = {name: x for name, x in figures.items() if not name.startswith("val_")}
        self._pause(trainer, figures.get("train_loss", 0.0))
        counts = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        self.history.append({**counts, "seconds": round(self.seconds, 3), **figures, **self._rate})

        loss = figures.get(pl_module.monitor or "", math.nan)
        improved = loss < (self.best["loss"] if self.best else math.inf)
        if improved:
            weights = {name: value.cpu().clone() for name, value in pl_module.state_dict().items()}
            self.best = {"loss": loss, "structure": pl_module.structure(), "weights": weights}
        if self.folder is None:
            return
        # `last.ckpt` comes last: after a kill, whatever is newer than it is written again.
        if trainer.is_global_zero:
            if improved or self.best is None:
                best = checkpoint.finished(pl_module, *_described(trainer))
                checkpoint.write(best, self.folder / folder.BEST)
            write_table(pd.DataFrame(self.history), self.folder / folder.METRICS)
        self._save(trainer)

    def save_inside_epoch(self, trainer: Trainer) -> None:
        """Write `last.ckpt` between two batches. Every rank must call it."""
        self._pause(trainer, 0.0)
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, contents: dict[str, Any]
    ) -> None:
        assert isinstance(pl_module, Model)
        contents["nica"] = checkpoint.header(pl_module, *_described(trainer))
        contents["batch_scale"] = trainer.datamodule.batch_scale  # type: ignore[attr-defined]

    def _save(self, trainer: Trainer) -> None:
        assert self.folder is not None
        trainer.save_checkpoint(self.folder / folder.LAST, weights_only=False)
        self.saves += 1

    def _pause(self, trainer: Trainer, loss: float) -> None:
        """Stop the clock, and the fit too if its state is not worth saving."""
        self.seconds += time.perf_counter() - self._epoch_start
        weights = trainer.lightning_module.parameters()
        finite = math.isfinite(loss) and all(bool(weight.isfinite().all()) for weight in weights)
        if trainer.strategy.reduce_boolean_decision(finite):
            return
        kept = "No checkpoint had been written."
        if self.last:
            kept = f"The last good checkpoint is {self.last}; --init_from starts from it."
        raise NicaError(
            f"The loss turned NaN or infinite in epoch {trainer.current_epoch}. Lower --model.lr, "
            f"or check the prior and the data's scale.\n{kept}"
        )


def _described(trainer: Trainer) -> tuple[dict[str, Any] | None, list[str]]:
    data = trainer.datamodule  # type: ignore[attr-defined]
    return checkpoint.data_spec(data), data.observations.columns
