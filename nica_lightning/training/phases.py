"""How long each phase of a run takes."""

import time
from typing import Any

from lightning import Callback, LightningModule, Trainer

from nica_lightning.training.recorder import Recorder

PHASES = ("reading", "training", "validation", "encoding", "second_step", "scoring", "writing")
_FITTING = ("training", "validation", "encoding", "second_step")


class Phases(Callback):
    """A clock that is always in one of `PHASES`. It goes on from a checkpoint's times."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._resumed = False
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._phase = PHASES[0]
        self._since = time.perf_counter()

    def begin(self, phase: str) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] += now - self._since
        self._phase = phase
        self._since = now

    def figures(self) -> dict[str, Any]:
        """The summary's `fit_seconds` and `phase_seconds`, up to now."""
        self.begin(self._phase)
        return {
            "fit_seconds": sum(self._seconds[phase] for phase in _FITTING),
            "phase_seconds": {phase: round(spent, 3) for phase, spent in self._seconds.items()},
        }

    def state_dict(self) -> dict[str, Any]:
        return self.figures()["phase_seconds"]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed = True
        for phase, spent in state_dict.items():
            self._seconds[phase] += spent

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._resumed:  # A checkpoint of format 3 has only the time of its epochs.
            self._seconds["training"] += self._recorder.seconds

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.begin("training")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.begin("validation")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.begin("training")
