"""Resuming at the very batch at which a checkpoint was written."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from nica_lightning._support.randomness import generator
from nica_lightning.data.batches import Batches


class Position(Checkpoint):
    """Keeps a run's place in its data and its random numbers, which Lightning does not.

    Left to itself, Lightning restarts the loader of an interrupted epoch from its first batch,
    drops a step of a plateau scheduler, and with `max_steps` ends the last epoch a second time.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.batches = 0
        self._resumed = False
        self._metrics: dict[str, float] = {}

    def state_dict(self) -> dict[str, Any]:
        place = {"epoch": self.epoch, "batches": self.batches}
        return place | {"generator": generator().get_state(), "metrics": self._metrics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epoch = state_dict["epoch"]
        self.batches = state_dict["batches"]
        self._resumed = True
        self._metrics = state_dict["metrics"]
        # This brings back the seed too, from which the batches and a VAE's noise follow.
        generator().set_state(state_dict["generator"])

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Ranks with different seeds would shuffle differently, and their shares would overlap.
        seed = trainer.strategy.broadcast(generator().initial_seed())
        if seed != generator().initial_seed():
            generator().manual_seed(seed)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._resumed:
            return
        if self.batches >= trainer.num_training_batches:
            self.epoch = self.epoch + 1
            self.batches = 0
        loop = trainer.fit_loop
        for count in (loop.epoch_progress.total, loop.epoch_progress.current):
            count.ready = count.started = count.processed = count.completed = self.epoch  # type: ignore[attr-defined]
        loop.on_iteration_done()
        if not self.batches:
            loop.epoch_loop.on_iteration_done()
            loop.epoch_loop.val_loop.on_iteration_done()
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and config.monitor in self._metrics:
                pl_module.lr_scheduler_step(config.scheduler, self._metrics[config.monitor])

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._metrics = {}
        if isinstance(trainer.train_dataloader, Batches):
            trainer.train_dataloader.first = self.batches

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.batches += 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.epoch = trainer.current_epoch + 1
        self.batches = 0
        # Lightning gives these to plateau schedulers only after the checkpoint has been written.
        self._metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
