"""One progress bar for the whole fit."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from rich import progress
from rich.console import Console

_SHOWN = ("depth", "val_loss", "val_mcc")


class ProgressBar(Callback):
    """Shows epochs and the time left or, for a solver that stops by itself, what it is trying."""

    bar: progress.Progress | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(14),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[figures]}"),
            console=Console(stderr=True),
            refresh_per_second=4,
        )
        counted = getattr(pl_module, "activity", None) is None
        total = trainer.estimated_stepping_batches if counted else -1
        total = total if 0 < total < float("inf") else None  # type: ignore[assignment]
        self.task = self.bar.add_task("", total=total, completed=trainer.global_step, figures="")
        self.bar.start()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        activity = getattr(pl_module, "activity", None)
        self._show(trainer, activity or f"epoch {trainer.current_epoch + 1}")

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.bar:
            self.bar.update(self.task, completed=trainer.global_step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.bar:
            self.bar.update(self.task, total=1, completed=1)
            self._show(trainer, "trained")
            self.bar.stop()

    def on_exception(self, *_: Any, **__: Any) -> None:
        if self.bar:
            self.bar.stop()

    def _show(self, trainer: Trainer, description: str) -> None:
        if self.bar:
            logged = trainer.callback_metrics
            names = [name for name in _SHOWN if name in logged] or logged.keys() & {"train_loss"}
            figures = "  ".join(f"{name} {float(logged[name]):.4g}" for name in names)
            self.bar.update(self.task, description=description, figures=figures)
