"""Logging a run to Weights & Biases. The run folder is complete without it."""

import shlex
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import wandb
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from nica_lightning.data.base import DataModule
from nica_lightning.errors import NicaError, warn
from nica_lightning.models.base import Model
from nica_lightning.runs import folder
from nica_lightning.training.outputs import source_figures
from nica_lightning.training.recorder import Recorder

_SECONDS_TO_CONNECT = 30


def logged_in() -> bool:
    """Whether there is a key to use. It neither prompts nor contacts the server."""
    return wandb.setup().settings.mode == "online" and wandb.login(prompt=False, verify=False)


class Tracker(Checkpoint):
    """Sends the recorder's history, and the pictures and tables that appear in its folder.

    As a context manager it closes the W&B run, as failed if the fit raised.

    Args:
        config: The run's full configuration.
        with_checkpoint: Upload `best.ckpt` as an artifact at the end.
    """

    def __init__(
        self, recorder: Recorder, project: str, config: dict[str, Any], with_checkpoint: bool
    ) -> None:
        try:
            self.settings = wandb.Settings(
                project=project, silent=True, console="off", init_timeout=_SECONDS_TO_CONNECT
            )
        except (wandb.Error, ValueError) as error:
            raise NicaError(f"{error}. Change --wandb_project.") from error
        self.recorder, self.config, self.with_checkpoint = recorder, config, with_checkpoint
        self.run: wandb.Run | None = None
        self.id: str | None = None
        self._sent: dict[Path, int] = {}

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        if self.run is not None:
            self.run.finish(exit_code=int(kind is not None))

    def state_dict(self) -> dict[str, Any]:
        return {"id": self.id}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.id = state_dict["id"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A run that is resumed with W&B newly switched on sends its earlier epochs too.
        self._rows = len(self.recorder.history) if self.id else 0
        if trainer.is_global_zero:
            self._start()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run is not None:
            self._send_history()

    def conclude(self, model: Model, data: DataModule, summary: dict[str, Any]) -> None:
        """Send what the finished run has written, and its summary."""
        assert self.run is not None
        self._send_history()
        drawn = {f"figures/{k}": wandb.Image(f) for k, f in source_figures(model, data).items()}
        self.run.log(self._new_files() | drawn, step=2 * self._rows, commit=True)
        self.run.summary.update(summary)
        if self.with_checkpoint:
            self.run.log_artifact(self._folder / folder.BEST, f"model-{self.id}", "model")

    @property
    def _folder(self) -> Path:
        assert self.recorder.folder is not None
        return self.recorder.folder

    def _start(self) -> None:
        def start(mode: Any) -> wandb.Run:
            # With no id of ours, a sweep's agent supplies one.
            resume = {"id": self.id, "resume": "allow"} if self.id else {}
            given: dict[str, Any] = {"name": self._folder.resolve().name, **resume}
            return wandb.init(
                dir=self._folder, config=self.config, mode=mode, settings=self.settings, **given
            )

        try:
            asked = wandb.setup().settings.mode
            self.run = start("offline" if asked == "online" and not logged_in() else asked)
        except wandb.Error as error:
            warn(f"W&B is not available, so this run logs offline: {' '.join(str(error).split())}")
            self.run = start("offline")
        self.id = self.run.id
        self.run.define_metric("*", step_metric="epoch")
        if self.run.offline:
            sittings = f"{shlex.quote(str(self._folder / 'wandb'))}/offline-run-*"
            print(f"W&B is offline. Upload the run with: wandb sync {sittings}", file=sys.stderr)
        elif not self.run.disabled:
            print(f"W&B run: {self.run.url}", file=sys.stderr)

    def _send_history(self) -> None:
        """Epochs take the odd steps and conclusions the even, so a finished run can be extended."""
        assert self.run is not None
        history = self.recorder.history
        for i in range(self._rows, len(history)):
            self.run.log(history[i] | self._new_files(), step=2 * i + 1, commit=True)
        self._rows = len(history)

    def _new_files(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for path in [*self._folder.glob("figures/[!.]*.png"), *self._folder.glob("attributes.csv")]:
            changed = path.stat().st_mtime_ns
            if self._sent.get(path) == changed:
                continue
            self._sent[path] = changed
            if path.suffix == ".png":
                found[f"figures/{path.stem}"] = wandb.Image(str(path))
            else:
                found[path.stem] = wandb.Table(dataframe=pd.read_csv(path))
        return found
