"""Logging a run to Weights & Biases. The run folder is complete without it."""

import secrets
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import wandb
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from nica_lightning._support.errors import NicaError, warn
from nica_lightning.data.base import DataModule
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.models.base import Model
from nica_lightning.report.verdict import choices
from nica_lightning.training.outputs import source_figures
from nica_lightning.training.recorder import Recorder

_SECONDS_TO_CONNECT = 30
_SECONDS_TO_FINISH = 60
"""For the last uploads. It is half of what Docker and the SLURM script allow after their signal."""

_UNFINISHED = ".unfinished"
"""Lies in a folder of W&B's until its service has written all of it."""


def logged_in() -> bool:
    """Whether there is a key to use. It neither prompts nor contacts the server."""
    return wandb.setup().settings.mode == "online" and wandb.login(prompt=False, verify=False)


def log_verdict(path: Path, config: dict[str, Any], verdict: pd.DataFrame) -> None:
    """Add the table of `nica stability` to the W&B run of the run folder `path`, if it has one."""
    last = path / folder.LAST
    saved = checkpoint.read(last).get("callbacks", {}) if last.exists() else {}
    with Tracker(Recorder(path, None, False), config["wandb_project"], config, False) as tracker:
        if saved.get(tracker.state_key, {}).get("id"):
            tracker.load_state_dict(saved[tracker.state_key])
            tracker.add_verdict(verdict)


def _kind(config: dict[str, Any]) -> str:
    """The default group, such as `flow on synthetic`."""
    return " on ".join(
        str((config.get(part) or {}).get("class_path")) for part in ("model", "data")
    )


class Tracker(Checkpoint):
    """Sends the recorder's history, and the pictures and tables that appear in its folder.

    As a context manager it closes the W&B run, as failed if the fit raised. No fault of W&B's
    reaches the fit: the run is then logged again, offline and from its first epoch.

    Args:
        config: The run's full configuration.
        with_checkpoint: Upload `best.ckpt` as an artifact at the end.
    """

    def __init__(
        self, recorder: Recorder, project: str, config: dict[str, Any], with_checkpoint: bool
    ) -> None:
        try:
            self.settings = wandb.Settings(
                project=project,
                silent=True,
                console="off",
                init_timeout=_SECONDS_TO_CONNECT,
                finish_timeout=_SECONDS_TO_FINISH,
                finish_timeout_raises=True,
            )
        except (wandb.Error, ValueError) as error:
            raise NicaError(f"{error}. Change --wandb_project.") from error
        self.recorder = recorder
        self.config = config
        self.with_checkpoint = with_checkpoint
        self.run: wandb.Run | None = None
        self.id: str | None = None
        self._sent: dict[Path, int] = {}
        self._rows = 0
        self._logging = False
        self._conclusion: tuple[dict[str, Any], dict[str, Any]] | None = None

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        self._safely(lambda run: self._finish(run, exit_code=int(kind is not None)))

    def state_dict(self) -> dict[str, Any]:
        return {"id": self.id}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.id = state_dict["id"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A run that is resumed with W&B newly switched on sends its earlier epochs too.
        self._rows = len(self.recorder.history) if self.id else 0
        self._logging = trainer.is_global_zero
        self._safely(self._send_history)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._safely(self._send_history)

    def conclude(self, model: Model, data: DataModule, summary: dict[str, Any]) -> None:
        """Keep the finished run's figures and summary, which are sent as the W&B run closes."""
        words = {f"{name}_in_words": text for name, text in choices(summary).items()}
        self._conclusion = source_figures(model, data), summary | words

    def add_verdict(self, verdict: pd.DataFrame) -> None:
        """To a finished run, whose id this tracker has been given."""
        shown = verdict[["source", "stability", "reliable"]]

        def send(run: wandb.Run) -> None:
            table = wandb.Table(dataframe=shown)
            run.summary.update({"reliable_sources": int(shown["reliable"].sum()), "verdict": table})

        self._logging = True
        # A run that never reached the server must not do so now.
        self._safely(send, stays_offline=not any(self._folder.glob("wandb/run-*")))

    @property
    def _folder(self) -> Path:
        assert self.recorder.folder is not None
        return self.recorder.folder

    def _safely(self, send: Callable[[wandb.Run], None], stays_offline: bool = False) -> None:
        """Call `send` on the run; if that fails, on a new offline one; if that fails too, never."""
        if not self._logging:
            return
        for offline in (False, True):
            try:
                send(self.run or self._start(offline or stays_offline))
                return
            except Exception as error:  # The client, its socket and its service have many kinds.
                outcome = "goes on without it" if offline else "logs offline"
                reason = " ".join(str(error).split())[:200] or type(error).__name__
                warn(f"W&B is not available, so this run {outcome}: {reason}")
            self.run = None
            # Or its exit hook would fail too. `teardown` exits with the dead service's status.
            with suppress(Exception, SystemExit):
                wandb.teardown(exit_code=1)
        self._logging = False

    def _start(self, offline: bool) -> wandb.Run:
        self._abandon_unfinished()
        asked = wandb.setup().settings.mode
        mode: Any = "offline" if offline or (asked == "online" and not logged_in()) else asked
        # With no id of ours, a sweep's agent supplies one.
        given: dict[str, Any] = {"id": self.id, "resume": "allow"} if self.id else {}
        self.run = run = wandb.init(
            dir=self._folder,
            name=self._folder.resolve().name,
            config=self.config,
            group=wandb.setup().settings.run_group or _kind(self.config),
            mode=mode,
            settings=self.settings,
            **given,
        )
        self.id = run.id
        if run.disabled:  # By WANDB_MODE. Such a run has no folder of its own.
            self._logging = False
            return run
        Path(run.dir).with_name(_UNFINISHED).touch()
        run.define_metric("*", step_metric="epoch")
        if run.offline:
            folders = f"{shlex.quote(str(self._folder / 'wandb'))}/offline-run-*"
            print(f"W&B is offline. Upload the run with: wandb sync {folders}", file=sys.stderr)
        else:
            print(f"W&B run: {run.url}", file=sys.stderr)
        return run

    def _abandon_unfinished(self) -> None:
        """Set aside what a killed service has left, and have all of the run sent again.

        Its last records are lost, and one such folder can make `wandb sync` refuse the others.
        """
        for mark in list(self._folder.glob(f"wandb/*run-*-*/{_UNFINISHED}")):
            mark.unlink()
            # A new name each time: W&B names its folders by the second.
            aside = f"abandoned-{mark.parent.name}-{secrets.token_hex(2)}"
            mark.parent.rename(mark.parent.with_name(aside))
            self._rows = 0
            self._sent = {}

    def _finish(self, run: wandb.Run, exit_code: int) -> None:
        self._send_history(run)
        if self._conclusion is not None:
            figures, summary = self._conclusion
            drawn = {f"figures/{name}": wandb.Image(figure) for name, figure in figures.items()}
            run.log(self._new_files() | drawn, step=2 * self._rows, commit=True)
            run.summary.update(summary)
            if self.with_checkpoint:
                run.log_artifact(self._folder / folder.BEST, f"model-{self.id}", "model")
        files = Path(run.dir).parent
        try:
            run.finish(exit_code=exit_code)
        except TimeoutError:
            warn(
                f"W&B did not take the whole run within {_SECONDS_TO_FINISH} s. "
                f"Upload the rest with: wandb sync {shlex.quote(str(files))}"
            )
        (files / _UNFINISHED).unlink()

    def _send_history(self, run: wandb.Run) -> None:
        """Epochs take the odd steps and conclusions the even, so a finished run can be extended."""
        history = self.recorder.history
        for i in range(self._rows, len(history)):
            run.log(history[i] | self._new_files(), step=2 * i + 1, commit=True)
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
